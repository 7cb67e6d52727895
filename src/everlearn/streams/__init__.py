"""Streams: which images arrive when, and what a learner is told about them."""
