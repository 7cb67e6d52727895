"""Classifiers that are solved from sums over embeddings, so that order cannot matter.

NumPy only. Read `sums`, `methods` and `solution` for the heads, and `calibration` for the rest.
"""
