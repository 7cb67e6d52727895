"""The methods. Each one's class can be imported from here, to build on: `DerPlusPlus`, `Mufan`."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name[:1].isupper():  # a module's name is left to the import system, and loads no torch
        from everlearn.methods.papers import references
        from everlearn.methods.registry import get_method

        for method in map(get_method, references()):
            if method.__name__ == name:
                return method
    raise AttributeError(f"module 'everlearn.methods' has no attribute {name!r}")
