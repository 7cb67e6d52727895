"""The cache of decoded images."""

from everlearn.data.cache.dataset import DEFAULT_SIZE, Dataset, Split, load_dataset

__all__ = ["DEFAULT_SIZE", "Dataset", "Split", "load_dataset"]
