"""Images in: decoding, sources, the cache, augmentation and streams."""
