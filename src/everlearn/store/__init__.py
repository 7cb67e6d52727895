"""The model file, one SQLite database with images, labels and history, and the files near it."""
