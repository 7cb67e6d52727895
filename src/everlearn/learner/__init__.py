"""The base class of every method, and the tools they share."""
