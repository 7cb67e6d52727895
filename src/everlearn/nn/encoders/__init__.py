"""Pre-trained networks."""
