"""Learning from good parts alone, and showing where a part is defective."""
