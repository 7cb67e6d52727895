"""Classifiers that are solved from sums over embeddings, so that order cannot matter."""
