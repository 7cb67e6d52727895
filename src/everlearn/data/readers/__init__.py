"""Readers of the layouts that images come in."""
