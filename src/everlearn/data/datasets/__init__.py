"""The layouts in which the named data sets are published. Each reader knows its own files."""

from everlearn.core.errors import InputError
from everlearn.data.datasets import arrays, core50, imagenet
from everlearn.data.items import Source
from everlearn.data.readers.files import Tree

_READERS = {
    "CIFAR-10": arrays.read_cifar10,
    "CIFAR-100": arrays.read_cifar100,
    "SVHN": arrays.read_svhn,
    "MNIST": arrays.read_idx,
    "CORe50": core50.read_core50,
    "miniImageNet": imagenet.read_mini_imagenet,
    "Tiny-ImageNet": imagenet.read_tiny_imagenet,
}


def read_official(tree: Tree) -> Source | None:
    found = {name: source for name, read in _READERS.items() if (source := read(tree))}
    if len(found) > 1:
        raise InputError(f"{tree.path} holds {' and '.join(found)}. Give the folder of one.")
    return next(iter(found.values()), None)
