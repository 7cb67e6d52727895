"""Pham et al., "DualNet: continual learning, fast and slow", 2021."""

from everlearn.methods.dualnet.method import DualNet

__all__ = ["DualNet"]
