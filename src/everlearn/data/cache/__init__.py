"""The cache of decoded images."""

from everlearn.data.cache.builder import DEFAULT_SIZE
from everlearn.data.cache.dataset import load_dataset
from everlearn.data.cache.splits import Dataset, Split

__all__ = ["DEFAULT_SIZE", "Dataset", "Split", "load_dataset"]
