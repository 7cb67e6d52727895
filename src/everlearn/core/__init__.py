"""Small types that every other layer shares."""
