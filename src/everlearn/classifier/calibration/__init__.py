"""Scores to confidence and familiarity, fitted on images that the heads had not seen."""
