"""Segmentation masks lie among the photos of many data sets, and are not images to classify."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from everlearn.data.images import BadImage, is_image_name
from everlearn.data.items import file_item, some
from everlearn.data.readers.files import File, Tree, base_name, folder_name

_WORD = r"masks?|ground[ _-]?truths?|gt|labels?|annotations?|seg(mentations?)?(class|object)?"
_FOLDER = re.compile(rf"(.*?/)??([^/]*[ _-])?({_WORD})([ _-][^/]*)?/", re.IGNORECASE)
_ENDING = re.compile(rf"[ _-]({_WORD})([ _-]?\d+)?\.\w+$", re.IGNORECASE)
_MENTION = re.compile("mask|ground|gt|label|annotation|seg", re.IGNORECASE)
_LOOKED_AT = 5


def without_masks(tree: Tree, warnings: list[str]) -> Tree:
    """A name alone does not decide, because `mask` is also a class beside `no_mask`."""
    suspects: dict[str, list[str]] = defaultdict(list)
    images = [key for key in tree.files if is_image_name(key)]
    for key in filter(_MENTION.search, images):
        if folder := _FOLDER.match(key):
            suspects[folder[0]].append(key)
        elif ending := _ENDING.search(key):
            suspects[f"{folder_name(key)}/*{ending[1]}*".lstrip("/")].append(key)
    if not suspects:
        return tree
    folders, others = set(tree.folders), set(images).difference(*suspects.values())
    photos = {_photo_name(key) for key in others}
    masks = {
        place: keys
        for place, keys in suspects.items()
        if _is_mvtecs(place, folders) or _are_masks(tree, place, keys, photos)
    }
    dropped = {key for keys in masks.values() for key in keys}
    if not dropped or len(dropped) == len(images):
        return tree
    warnings.append(f"Left out {len(dropped):,} segmentation masks: {some([*masks], 3)}.")
    return replace(
        tree,
        files={key: file for key, file in tree.files.items() if key not in dropped},
        folders=[key for key in tree.folders if not f"{key}/".startswith(tuple(masks))],
    )


def _is_mvtecs(place: str, folders: set[str]) -> bool:
    return place.endswith("ground_truth/") and f"{place[: -len('ground_truth/')]}test" in folders


def _are_masks(tree: Tree, place: str, keys: list[str], photos: set[str]) -> bool:
    """Under a word as common as `label`, they must also be named after photos."""
    sample = keys[:: max(1, len(keys) // _LOOKED_AT)]
    is_plain = bool(re.search("mask|ground.?truth", place, re.IGNORECASE))
    if not is_plain and not photos.issuperset(map(_photo_name, sample)):
        return False
    return all(_is_mask(tree.files[key]) for key in sample)


def _photo_name(key: str) -> str:
    return _ENDING.sub(".", base_name(key)).rpartition(".")[0]


def _is_mask(file: File) -> bool:
    """Black and white, apart from blurred edges, or a few flat colours on black."""
    try:
        image = file_item(file).open(quiet=True)
    except BadImage:
        return False
    if colours := image.getcolors(32):
        return any(colour in ((0, 0, 0), (255, 255, 255)) for _, colour in colours)
    pixels = np.asarray(image)
    return bool(((pixels.max(2) < 32) | (pixels.min(2) > 223)).mean() > 0.97)
