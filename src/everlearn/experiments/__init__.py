"""Runs on benchmark streams."""
