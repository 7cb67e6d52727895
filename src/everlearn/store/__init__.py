"""Files that are replaced atomically and load without running code."""
