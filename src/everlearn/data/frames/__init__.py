"""Videos, animations and multi-page files, as one item for each frame."""

from everlearn.data.frames.clips import EVERY_FRAME, expand_frames, named_frame
from everlearn.data.frames.similar import drop_similar

__all__ = ["EVERY_FRAME", "drop_similar", "expand_frames", "named_frame"]
