"""A classifier over HTTP, with a page that teaches and inspects it. Nothing here imports torch."""
