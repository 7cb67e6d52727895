"""Losses that any training loop can use."""
