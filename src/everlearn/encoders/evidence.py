"""Where in an image a logit comes from: a class activation map over the maps that the views read.

Only the pooling lies between a map and the embedding, so its gradient is written by hand. Each
function below takes the gradient by a view, and gives the gradient by each of that view's maps.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from everlearn.encoders import views
from everlearn.encoders.encoding import Encoding

CELLS = 16
_BLUR = 5


def blank_like(pixels: np.ndarray) -> np.ndarray:
    """An image of one colour, which shows what the encoder does with a place whatever is there."""
    colour = _median(pixels.reshape(3, -1).T)
    return np.broadcast_to(colour[:, None, None], pixels.shape).copy()


def heat_map(layers: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """What each place adds to the logit, beyond a typical place.

    A layer is a map minus that of the blank image, and the logit's gradient by that map. Both
    are (rows, columns, channels).
    """
    heat = np.zeros((CELLS, CELLS), np.float32)
    for content, gradient in layers:
        places = content.reshape(-1, content.shape[-1])
        added = (gradient * (content - _median(places))).sum(-1).clip(min=0) * len(places)
        grid = Image.fromarray(added.astype(np.float32))
        heat += np.asarray(grid.resize((CELLS, CELLS), Image.Resampling.BILINEAR))
    # An object's outline gathers heat, so a narrow blur would leave the peak just outside it.
    heat = sliding_window_view(np.pad(heat, _BLUR // 2), (_BLUR, _BLUR)).mean((2, 3))
    return heat / max(heat.max(), np.float32(1e-12))


def gradients_by_maps(
    encoding: Encoding, blocks: int, maps: Mapping[int, np.ndarray], gradient: np.ndarray
) -> dict[int, np.ndarray]:
    """From the gradient by an embedding to that by each map, which is (patches, channels)."""
    totals = {depth: np.zeros(each.shape) for depth, each in maps.items()}
    read = views.depths_read(blocks, encoding.depths)
    by_views = np.split(gradient, np.cumsum(list(encoding.views.values()))[:-1])
    for view, by_view in zip(encoding.views, by_views, strict=True):
        if depths := read[view]:
            by_maps = _BACKWARD[view]([maps[depth] for depth in depths], by_view)
            for depth, by_map in zip(depths, by_maps, strict=True):
                totals[depth] += by_map
    return totals


def _summary(maps: list[np.ndarray], gradient: np.ndarray) -> list[np.ndarray]:
    by_means = np.split(gradient, 1 + len(maps))[1:]  # the class token has no place
    return [_unit(x.mean(0), by) / len(x) for x, by in zip(maps, by_means, strict=True)]


def _texture(maps: list[np.ndarray], gradient: np.ndarray) -> list[np.ndarray]:
    means = [x.mean(0) for x in maps]
    spreads = [np.sqrt(x.var(0) + views.LEAST_VARIANCE) for x in maps]
    by_parts = _joined([p for pair in zip(means, spreads, strict=True) for p in pair], gradient)
    return [
        (by_mean + by_spread * (x - mean) / spread) / len(x)
        for x, mean, spread, by_mean, by_spread in zip(
            maps, means, spreads, by_parts[::2], by_parts[1::2], strict=True
        )
    ]


def _peaks(maps: list[np.ndarray], gradient: np.ndarray) -> list[np.ndarray]:
    by_peaks = _joined([x.max(0) for x in maps], gradient)
    at_peaks = [x == x.max(0) for x in maps]
    return [at * by / at.sum(0) for at, by in zip(at_peaks, by_peaks, strict=True)]


def _layout(maps: list[np.ndarray], gradient: np.ndarray) -> list[np.ndarray]:
    patches, channels = maps[0].shape
    pool = views.cell_shares(round(patches**0.5))
    narrow = np.eye(channels)
    if channels > views.GRID_CHANNELS:
        narrow = views.projection(channels, views.GRID_CHANNELS)
    by_cells = _joined([(pool @ x @ narrow).ravel() for x in maps], gradient)
    return [pool.T @ by.reshape(len(pool), -1) @ narrow.T for by in by_cells]


_BACKWARD = {"summary": _summary, "texture": _texture, "peaks": _peaks, "layout": _layout}


def _joined(parts: list[np.ndarray], gradient: np.ndarray) -> list[np.ndarray]:
    """Back through a view's last steps: parts of length 1, joined, narrowed, and of length 1."""
    whole = np.concatenate([part / _length(part) for part in parts])
    if len(whole) > len(gradient):
        narrow = views.projection(len(whole), len(gradient))
        by_whole = narrow @ _unit(whole @ narrow, gradient)
    else:
        by_whole = _unit(whole, gradient)
    by_parts = np.split(by_whole, len(parts))
    return [_unit(part, by) for part, by in zip(parts, by_parts, strict=True)]


def _unit(x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Back through u = x / |x|, which gives (g − (g·u) u) / |x|."""
    direction = x / _length(x)
    return (gradient - (gradient @ direction) * direction) / _length(x)


def _length(x: np.ndarray) -> float:
    return max(float(np.linalg.norm(x)), 1e-12)


def _median(rows: np.ndarray) -> np.ndarray:
    return np.quantile(rows, 0.5, axis=0, method="lower")
