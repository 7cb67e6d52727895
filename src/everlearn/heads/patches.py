"""Finding defects from good images alone: each patch is compared with patches of good images.

A good image keeps a few of its patches, chosen from that image alone. So the memory is the same in
whatever order it was taught, and taking an image out of it is exact.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from everlearn.heads.solution import unit_length

KEPT = 64
"""Patches of each good image."""
COMPARED, VARIED = 64, 24
"""An image is compared with so many good images, which bounds its cost. They are the most varied
ones of the class, and then those most like it, which may all be frames of one recording."""
NEIGHBOURS, RIDGE = 8, 0.05
WORST = 3
"""An image's score is the mean of this many of its patches' scores."""

_KEY_WIDTH = 700
_HELD_OUT, _MOST_TRIED = 64, 96
# Measured on good images: a score from the kept patches, as a share of that from all patches.
_SHARE_SEEN = 0.9
# Two pictures of one part are nearer than half the class's usual distance, within these limits.
_TWIN_LIMITS = 0.02, 0.045


def keep(patches: np.ndarray) -> np.ndarray:
    """The int8 (KEPT, width) that a good image keeps of its (patches, width)."""
    kept = patches[_farthest_points(patches, KEPT)]
    return np.rint(127 * kept / np.abs(kept).max(1, keepdims=True).clip(1e-12)).astype(np.int8)


def key_step(width: int) -> int:
    return max(1, width // _KEY_WIDTH)


def key_of(embedding: np.ndarray) -> np.ndarray:
    """Enough of an embedding to tell which images are alike."""
    return unit_length(embedding[:: key_step(len(embedding))].astype(np.float32))


def patch_scores(patches: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """How much of each patch q cannot be mixed from its nearest rows of `memory`, N.

    That is 1 − qᵀNᵀ(NNᵀ + λI)⁻¹Nq, for rows of length 1. So a good patch that lies between known
    ones scores low, though it is near none of them.
    """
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


@dataclass(frozen=True, eq=False)
class PatchMemory:
    """The good images of one class. Give them in an order that does not depend on the lessons."""

    keys: np.ndarray
    kept: Sequence[np.ndarray]

    def scores(self, key: np.ndarray, patches: np.ndarray) -> np.ndarray:
        """A score for each of an image's (patches, width)."""
        return patch_scores(patches, self._patches(self._preferred(key)[:COMPARED]))

    @cached_property
    def bonus(self) -> np.ndarray:
        """Added to the images' similarities, it puts the most varied ones first."""
        bonus = np.zeros(len(self.keys), np.float32)
        bonus[_farthest_points(self.keys, VARIED)] = 2
        return bonus

    def held_out_scores(self) -> list[float]:
        """What different good images would score, had they not been taught. A bounded sample."""
        scores: list[float] = []
        is_counted = np.zeros(len(self.kept), bool)
        for image in [*range(len(self.kept))[:_MOST_TRIED], *np.flatnonzero(self.bonus).tolist()]:
            if not is_counted[image] and len(scores) < _HELD_OUT:
                score, twins = self.held_out(image)
                if score is not None and not is_counted[twins].any():
                    scores.append(score)
                is_counted[[image, *twins]] = True
        return scores

    def held_out(self, image: int) -> tuple[float | None, np.ndarray]:
        """An image's score without itself and its near-duplicates, and which those are.

        They would vouch for it, and the threshold would then reject new parts. The score is None
        if there are no other images.
        """
        others = self._preferred(self.keys[image])
        others = others[others != image][:COMPARED]
        if not len(others):
            return None, others
        own, memory = self._patches([image]), self._patches(others)
        is_twin = _distances(own, memory) < self._twin_distance
        if is_twin.all():
            return None, others
        scores = patch_scores(own, memory[~is_twin.repeat(KEPT)])
        return image_score(scores) / _SHARE_SEEN, others[is_twin]

    def _preferred(self, key: np.ndarray) -> np.ndarray:
        return np.argsort(-(self.keys @ key + self.bonus), kind="stable")

    @cached_property
    def _twin_distance(self) -> float:
        varied = np.flatnonzero(self.bonus)
        if len(varied) < 2:
            return _TWIN_LIMITS[0]
        memory = self._patches(varied)
        table = np.array([_distances(own, memory) for own in np.split(memory, len(varied))])
        usual = np.quantile(table[~np.eye(len(varied), dtype=bool)], 0.75)
        return float(np.clip(usual / 2, *_TWIN_LIMITS))

    def _patches(self, images: Iterable[int]) -> np.ndarray:
        patches = np.concatenate([self.kept[image] for image in images], dtype=np.float32)
        patches /= np.sqrt(np.einsum("ij,ij->i", patches, patches)).clip(1e-12)[:, None]
        return patches


def _distances(own: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """To each image in `memory`. Near-duplicates keep some of the very same patches."""
    nearness = (own @ memory.T).reshape(KEPT, -1, KEPT).max(2)
    return 1 - np.sort(nearness, axis=0)[-KEPT // 4 :].mean(0)


def _farthest_points(points: np.ndarray, count: int) -> list[int]:
    """The most ordinary point, and then each time the one farthest from those chosen."""
    chosen = [int((points @ points.mean(0)).argmax())]
    nearness = points @ points[chosen[0]]
    while len(chosen) < count:
        chosen.append(int(nearness.argmin()))
        nearness = np.maximum(nearness, points @ points[chosen[-1]])
    return chosen
