"""Where events go. No receiver ever holds up a camera."""
