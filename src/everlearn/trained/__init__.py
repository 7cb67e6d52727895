"""Classifiers by a method that trains a network. They need the extra `research`."""
