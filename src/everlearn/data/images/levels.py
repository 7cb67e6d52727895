"""Images with more than 8 bits for each value, and which value stands for white."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from everlearn.data.images.limits import BadImage, TooBright

NEARLY_BLACK = "is nearly black"
_CAMERA_LEVELS = (255, 1023, 4095, 16383, 65535)


@dataclass(frozen=True)
class HighBitImage:
    values: np.ndarray  # (H, W) or (H, W, channels)
    declared: tuple[float, float] | None = None  # black and white, where the file states them
    inverted: bool = False
    orientation: int = 1
    info: dict[Any, Any] = field(default_factory=dict)  # as a PIL image's, for the colours

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The darkest and brightest values, apart from a few dead or hot pixels."""
        colours = self.values[..., :3] if self.values.ndim == 3 else self.values
        step = max(1, min(colours.shape[:2]) // 512)
        sample = colours[::step, ::step]
        if not (sample := sample[np.isfinite(sample)]).size:
            raise BadImage("none of its values is a number")
        low, high = np.quantile(sample, [0.001, 0.999], method="nearest")
        return float(low), float(high if high > 0 else sample.max())

    @property
    def usual_white(self) -> float:
        """White, where neither the file nor the model says which value that is."""
        if self.values.dtype.kind == "u" and self.values.itemsize == 2:
            return 65535
        level = self.fitting_white
        return max(level, 65535) if level > 255 and self.values.dtype.kind != "f" else level

    @property
    def fitting_white(self) -> float:
        """The smallest of the common ranges that holds the image."""
        high = self.extremes[1]
        if self.values.dtype.kind == "f" and high <= 1.5:
            return 1
        fitting = (level for level in _CAMERA_LEVELS if high <= level + 1)
        return next(fitting, 2 ** int(high).bit_length() - 1)

    def to_uint8(self, white: float | None, notes: list[str]) -> np.ndarray:
        black, white = self.declared or (0, white or self.usual_white)
        low, high = ((value - black) / (white - black) for value in self.extremes)
        span = f"its values run from {self.extremes[0]:g} to {self.extremes[1]:g}"
        # Resizing overshoots, so floats up to 1.5 still count as running to 1.
        if not self.declared and self.extremes[1] > white + min(1, white / 2):
            raise TooBright(
                f"{span}, and white is only {white:g}. Start a new model or run with "
                f"--set data.white_level={self.fitting_white:.0f}."
            )
        if low < -0.1 or high > 1.5:
            notes.append(f"is clipped to {black:g}–{white:g}, but {span}")
        elif 0 < high < 0.08 and not self.inverted:
            notes.append(f"{NEARLY_BLACK}: {span}, and white (data.white_level) is {white:g}")
        with np.errstate(all="ignore"):
            scaled = (self.values.astype(np.float32) - black) * (255 / (white - black))
            if self.values.shape[2:] == (4,):  # opacity has a range of its own
                opacity = HighBitImage(self.values[..., 3])
                scaled[..., 3] = opacity.values * (255 / opacity.fitting_white)
        pixels = np.rint(np.nan_to_num(scaled, copy=False)).clip(0, 255).astype(np.uint8)
        return 255 - pixels if self.inverted else pixels
