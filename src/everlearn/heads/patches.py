"""Finding defects from good images alone: each patch is compared with patches of good images.

A good image keeps a few of its patches, chosen from that image alone. So the memory is the same in
whatever order it was taught, and taking an image out of it is exact.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from everlearn.heads.solution import unit_length

KEPT = 64
"""Patches of each good image."""
COMPARED = 64
"""An image is compared with this many good images, those most like it. That bounds its cost."""
NEIGHBOURS, RIDGE = 8, 0.05
WORST = 3
"""An image's score is the mean of this many of its patches' scores."""
KEY_WIDTH = 700


def keep(patches: np.ndarray) -> np.ndarray:
    """The int8 (KEPT, width) that a good image keeps of its (patches, width).

    They are spread out by farthest-point sampling, which starts at the most ordinary patch.
    """
    chosen = [int((patches @ patches.mean(0)).argmax())]
    nearness = patches @ patches[chosen[0]]
    while len(chosen) < KEPT:
        chosen.append(int(nearness.argmin()))
        nearness = np.maximum(nearness, patches @ patches[chosen[-1]])
    kept = patches[chosen]
    return np.rint(127 * kept / np.abs(kept).max(1, keepdims=True).clip(1e-12)).astype(np.int8)


def key_step(width: int) -> int:
    return max(1, width // KEY_WIDTH)


def keys_of(embeddings: np.ndarray) -> np.ndarray:
    """Enough of each embedding to tell which images are alike."""
    return unit_length(embeddings[..., :: key_step(embeddings.shape[-1])].astype(np.float32))


def patch_scores(patches: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """How much of each patch q cannot be mixed from its nearest kept patches, the rows of N.

    That is q·q − qᵀNᵀ(NNᵀ + λI)⁻¹Nq. A good patch that lies between known ones so scores low,
    though it is near none of them.
    """
    memory = unit_length(kept.reshape(-1, kept.shape[-1]).astype(np.float32))
    similarities, rows = patches @ memory.T, np.arange(len(patches))
    nearest, overlaps = [], []
    for _ in range(NEIGHBOURS):
        nearest.append(similarities.argmax(1))
        overlaps.append(similarities[rows, nearest[-1]])
        similarities[rows, nearest[-1]] = -np.inf
    neighbours, overlap = memory[np.stack(nearest, 1)], np.stack(overlaps, 1)
    gram = neighbours @ neighbours.transpose(0, 2, 1) + RIDGE * np.eye(NEIGHBOURS)
    return 1 - (overlap * np.linalg.solve(gram, overlap[..., None])[..., 0]).sum(1)


def image_score(scores: np.ndarray) -> float:
    return float(np.sort(scores, axis=None)[-WORST:].mean())
