"""The two small cuts of ImageNet. Their class names are WordNet ids, such as n01532829."""

import re
from collections import defaultdict
from pathlib import Path

from everlearn.core.errors import InputError
from everlearn.data.datasets.arrays import array_items, parsing
from everlearn.data.datasets.pickles import read_pickle
from everlearn.data.images import is_image_name
from everlearn.data.items import Item, Source, class_name, file_item, gather
from everlearn.data.readers.files import DiskFile, File, Tree, base_name, read_bytes, unreadable
from everlearn.data.readers.lists.rows import clean, read_rows, whole_number

_MINI_IMAGE = re.compile(r"n\d{16}\.jpe?g", re.IGNORECASE)
_MINI_START = re.compile(r"n\d{8}")
_MINI_PICKLE = re.compile(r"mini-imagenet-cache-\w+\.pkl")
_TINY_IMAGE = re.compile(r"(?:^|/)train/(n\d{8})/(?:images/)?[^/]+$")
_ID_LENGTH = 9
# DualNet's copy of the split lists keeps the first 15 classes in the two "val" files.
_LISTS = ("mini_val_train.csv", "mini_cl_train.csv", "mini_val_test.csv", "mini_cl_test.csv")


def read_tiny_imagenet(tree: Tree) -> Source | None:
    """`val` is the test set, because `test` has no labels."""
    if not tree.named("wnids.txt") and not tree.named("val_annotations.txt"):
        return None
    images = {key: file for key, file in tree.files.items() if is_image_name(key)}
    train = [file_item(f, found[1]) for k, f in images.items() if (found := _TINY_IMAGE.search(k))]
    held_out = {base_name(key): file for key, file in images.items() if "/val/" in f"/{key}"}
    if not train or not tree.named("val_annotations.txt"):
        if any("/val/images/" in f"/{key}" for key in images):
            tree.needed("val_annotations.txt")
        return None  # someone has sorted it into ordinary class folders
    with parsing(annotations := tree.needed("val_annotations.txt")):
        rows = [line.split() for line in read_bytes(annotations).decode().splitlines()]
        labels = {row[0]: row[1] for row in rows if row}
    _check_present(tree, annotations, [name for name in labels if name not in held_out])
    return gather(train, [file_item(held_out[name], label) for name, label in labels.items()])


def read_mini_imagenet(tree: Tree) -> Source | None:
    """With the authors' lists if they lie among the files, otherwise with a split of our own."""
    if (first_list := tree.named("mini_cl_train.csv")) and any(map(is_image_name, tree.files)):
        lists = {name: file for name in _LISTS if (file := tree.named(name))}
        return _apply_lists(tree, lists, Path(first_list.name).parent)
    items = _pickled_images(tree) or _unsplit_images(tree)
    if not items:
        return None
    # The published train, val and test parts share no class: they serve few-shot learning.
    classes: dict[str, list[Item]] = defaultdict(list)
    for item in items:
        classes[item.label].append(item)
    train: list[Item] = []
    test: list[Item] = []
    for _, members in sorted(classes.items()):
        cut = len(members) - len(members) // 6
        train += members[:cut]
        test += members[cut:]
    note = (
        "Without split lists, the last sixth of each miniImageNet class is the test set. "
        "For the MuFAN paper's split and class order, set data.split_lists."
    )
    return gather(train, test, warnings=[note])


def _unsplit_images(tree: Tree) -> list[Item]:
    """Nothing where folders already split each class: those are read as class folders."""
    keys = [key for key in tree.files if is_image_name(key)]
    if not all(_MINI_IMAGE.fullmatch(base_name(key)) for key in keys):
        return []
    places = {(base_name(key)[:_ID_LENGTH], key.rpartition("/")[0]) for key in keys}
    if len(places) > len({label for label, _ in places}):
        return []
    return [file_item(tree.files[key], base_name(key)[:_ID_LENGTH]) for key in keys]


def _pickled_images(tree: Tree) -> list[Item]:
    items = []
    for key, file in tree.files.items():
        if _MINI_PICKLE.fullmatch(base_name(key)):
            with parsing(file):
                content = read_pickle(file)
                images, classes = content["image_data"], content["class_dict"]
                label_of = {row: k for k, rows in enumerate(classes.values()) for row in rows}
                labels = [label_of[row] for row in range(len(images))]
                items += array_items(file.name, images, labels, list(map(class_name, classes)))
    return items


def read_with_split_lists(tree: Tree, folder: Path) -> Source:
    lists = [name for name in _LISTS if (folder / name).is_file()]
    return _apply_lists(tree, {name: DiskFile.at(folder / name) for name in lists}, folder)


def _apply_lists(tree: Tree, lists: dict[str, File], folder: Path) -> Source:
    """Rows are matched by file name alone: the folders in them are the authors' own."""
    for name in ("mini_cl_train.csv", "mini_cl_test.csv"):
        if name not in lists:
            raise InputError(f"There is no {name} in {folder}. Give the folder of the split lists.")
    images = {base_name(key).lower(): file for key, file in tree.files.items()}
    numbers: dict[str, int] = {}
    train: dict[str, Item] = {}
    test: dict[str, Item] = {}
    for list_name, file in lists.items():
        rows = _listed(file)
        _check_present(tree, file, [name for _, name, _ in rows if name not in images])
        for line, name, number in rows:
            label = name[:_ID_LENGTH]
            if numbers.setdefault(label, number) != number:
                raise unreadable(file, f"line {line} gives {label} a second label, {number}")
            split = train if list_name.endswith("train.csv") else test
            split[name] = file_item(images[name], label)
    if shared := sorted(train.keys() & test.keys()):
        raise InputError(f"The lists in {folder} have {shared[0]} in both training and test.")
    return gather([*train.values()], [*test.values()], sorted(numbers, key=numbers.__getitem__))


def _listed(file: File) -> list[tuple[int, str, int]]:
    """Line, file name and label of each row."""
    rows = []
    for line, row in read_rows(file, warnings=[]):  # the names are ASCII in any encoding
        cells = [clean(cell) for cell in row]
        name = next(filter(is_image_name, cells), None)
        if name is None and not _MINI_START.search(" ".join(cells)):
            continue  # a header or a title
        name = name or cells[0]
        values = map(whole_number, cells[cells.index(name) :] + cells)
        numbers = [value for value in values if value is not None]
        name = base_name(name.replace("\\", "/")).lower()
        if not numbers or not _MINI_IMAGE.fullmatch(name):
            raise InputError(
                f"{file.name}, line {line}: expected a miniImageNet file and a label number, "
                "such as: images/n0153282900000005.jpg,46"
            )
        rows.append((line, name, numbers[0]))
    if not rows:
        raise InputError(f"{file.name} lists no miniImageNet files.")
    return rows


def _check_present(tree: Tree, listing: File, missing: list[str]) -> None:
    if missing:
        raise InputError(
            f"{tree.path} lacks {len(missing):,} of the images in {listing.name}, "
            f"such as {missing[0]}."
        )
