"""Any ordinary picture to upright 8-bit RGB: what the user sees is what the model sees."""

from everlearn.data.images.decoding import decode, to_pixels
from everlearn.data.images.formats import FORMATS, is_image_name
from everlearn.data.images.limits import BadImage, TooBright

__all__ = ["FORMATS", "BadImage", "TooBright", "decode", "is_image_name", "to_pixels"]
