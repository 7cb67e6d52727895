"""Good images to learn from, and good and defective ones to be judged on."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from everlearn.classifier.reading import labelled, unlabelled
from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.core.log import warn
from everlearn.data.items import Item, Source, some
from everlearn.data.readers.files import is_hidden
from everlearn.data.readers.in_memory import is_path, label_text
from everlearn.data.readers.mvtec import GOOD, Example, Product, find_products


def lessons(source: Any, labels: Any, **options: Any) -> list[Source]:
    """As `labelled`, but MVTec's layout gives each product's good images under its name."""
    sources = []
    for part in _parts(source, labels):
        products = _products(part) if labels is None or is_path(labels) else []
        if not products:
            sources += labelled(_good_ones_if_sorted(part), labels, **options)
            continue
        train = [item for each in products for item in each.train]
        test = [example.item for each in products for example in each.test]
        if labels is not None:
            train, test = (_under(label_text(labels), items) for items in (train, test))
        sources.append(Source(list(dict.fromkeys(item.label for item in train)), train, test, []))
    if not all(map(is_path, _parts(source, labels))):
        return sources
    beside = _beside_good([item for each in sources for item in each.train])
    if beside:
        warn(
            f"Left out {some(sorted(set(beside.values())))}, beside the folder of good parts. "
            "If one of them holds good parts too, teach it by itself."
        )
    return [replace(s, train=[item for item in s.train if item not in beside]) for s in sources]


def examples(source: Any, labels: Any, classes: Collection[str], **options: Any) -> list[Example]:
    """Outside MVTec's layout, an image is good if its label says so or names a taught product."""
    found = []
    for part in _parts(source, labels):
        if labels is None and (products := _products(part)):
            found += [example for each in products for example in each.test]
            continue
        for opened in labelled(part, labels, **options):
            for item in opened.test or opened.train:
                is_good = item.label in classes or item.label.lower() in GOOD
                found.append(Example(replace(item, label=""), item.label, not is_good, None))
    return found


def defects(source: Any) -> list[Item]:
    """The defective images of MVTec's layout, or else all but those in a folder such as `good`."""
    if products := [product for part in _parts(source, None) for product in _products(part)]:
        return [each.item for product in products for each in product.test if each.defective]
    items = unlabelled(source)
    return list(_beside_good(items)) or items


def _good_ones_if_sorted(source: Any) -> Any:
    """`predict --sort-into` fills good/PRODUCT, defective/PRODUCT and unknown."""
    if not is_path(source) or not (root := user_path(source)).is_dir():
        return source
    names = {each.name for each in root.iterdir() if not is_hidden(each.name)}
    has_products = any(
        each.is_dir() for name in ("good", "defective") for each in root.glob(f"{name}/*")
    )
    if not has_products or not names <= {"good", "defective", "unknown"}:
        return source
    if "good" not in names:
        raise InputError(f"{root} holds no good parts. Move those that are good to good/PRODUCT.")
    if others := sorted(names - {"good"}):
        warn(f"Left out {some(others)} in {root}, as only good parts are taught.")
    return root / "good"


def _beside_good(items: list[Item]) -> dict[Item, str]:
    """The images in the siblings of a folder such as `good`, each with that sibling."""
    folders = {item: PurePath(item.name).parent.parts for item in items}
    shared = len(os.path.commonprefix(list(folders.values())))  # noqa: RUF071 (of tuples)
    good, parents = set(), set()
    for folder in set(folders.values()):
        # From the folder that holds them all: what lies above it says nothing about the parts.
        for depth in range(max(shared - 1, 0), len(folder)):
            if folder[depth].lower() in GOOD:
                good.add(folder)
                parents.add(folder[:depth])
                break
    return {
        item: str(PurePath(*folder[: depth + 1]))
        for item, folder in folders.items()
        for depth in range(len(folder))
        if folder not in good and folder[:depth] in parents
    }


def _parts(source: Any, labels: Any) -> list[Any]:
    """Paths are opened one by one, unless each has a label of its own."""
    are_paths = isinstance(source, list | tuple) and source and all(map(is_path, source))
    return list(source) if are_paths and (labels is None or is_path(labels)) else [source]


def _products(source: Any) -> list[Product]:
    return find_products(source) if is_path(source) and user_path(source).exists() else []


def _under(label: str, items: list[Item]) -> list[Item]:
    return [replace(item, label=label) for item in items]
