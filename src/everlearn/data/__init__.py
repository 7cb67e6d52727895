"""Images in: decoding, sources, the cache and augmentation."""
