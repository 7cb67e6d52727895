"""Looking after a classifier: how good it is, what is wrong in it, and what it lacks."""
