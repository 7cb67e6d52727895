"""Runs and sweeps on benchmark streams."""
