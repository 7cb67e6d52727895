"""Whether a picture has changed, beyond noise, compression and the camera's own exposure."""

import numpy as np
from PIL import Image

_MOST_CELLS = 64  # along a side
_SMALLEST_CELL = 4  # pixels along a side, so that noise averages out
_MOST_NOISE = 16
_EXPOSURE = 1.4  # the most by which all of a picture may brighten without having changed
_PLAIN = 0.15  # with less contrast than this, brightness is all that a picture says


def cells_of(picture: Image.Image) -> np.ndarray:
    """The mean colours of a grid, from 0 to 255."""
    columns, rows = (min(_MOST_CELLS, max(1, side // _SMALLEST_CELL)) for side in picture.size)
    return np.asarray(picture.resize((columns, rows), Image.Resampling.BOX), np.float32)


def changed_share(before: np.ndarray | None, after: np.ndarray) -> float:
    """The share of the cells that differ."""
    if before is None or before.shape != after.shape:
        return 1.0
    darker, brighter = sorted((before, after), key=np.sum)
    gain = 1.0
    if darker.mean(axis=2).std() > _PLAIN * darker.mean():
        gain = np.clip(np.median((brighter + 1) / (darker + 1)), 1, _EXPOSURE)
    expected = darker * gain
    # Noise differs from one cell to the next, and a real change mostly does not.
    roughness = np.abs(np.diff((brighter - expected).reshape(-1, 3), axis=0, prepend=0))
    noise = min(6.3 * float(np.median(roughness)), _MOST_NOISE)  # six standard deviations
    # Tone curves and compression make no change of exposure exact.
    tolerance = np.maximum(noise, 4 + 0.02 * brighter) + (expected - darker) / 8
    # A light cell falls short of the gain by as many of its pixels as are white already.
    shortfall = (expected - darker) * np.minimum(expected / 255, 1)
    differs = (brighter > expected + tolerance) | (brighter < expected - shortfall - tolerance)
    return float(differs.any(axis=2).mean())
