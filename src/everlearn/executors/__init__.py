"""Jobs in local processes or on Ray."""
