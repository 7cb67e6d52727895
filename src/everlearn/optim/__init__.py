"""Optimisers and gradient tools."""
