"""A classifier that people teach from their own photos."""
