"""The figures of a report, drawn without pyplot, so that no window or global state is touched."""
