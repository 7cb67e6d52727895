"""Finding and decoding images, and the cache of decoded ones. It needs no torch."""
