"""Open whatever the user points at. Its kind is told from its content, and nothing is decoded."""

import difflib
from dataclasses import replace
from pathlib import Path
from typing import Any

from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.core.text import printable
from everlearn.data.datasets import named, read_official
from everlearn.data.datasets.imagenet import read_with_split_lists
from everlearn.data.images import FORMATS, is_image_name
from everlearn.data.items import FileItem, Item, Source, class_name, file_item, gather, some
from everlearn.data.readers import archives, in_memory, tables
from everlearn.data.readers.class_folders import read_class_folders, report_other_files
from everlearn.data.readers.files import DiskFile, Tree, list_folder, unreadable

__all__ = ["Item", "Source", "find_images", "open_source"]

_KINDS = f"Give class folders of {FORMATS} files, a zip or tar of them, parquet, or a CSV list."


def open_source(
    source: Any, labels: Any = None, *, split_lists: str | Path | None = None
) -> Source:
    """Labelled images from a data set's name, a path or Python data; see docs/data.md.

    `labels` is one label for each image, or a single one for them all.
    """
    if isinstance(labels, str | int | float) or getattr(labels, "ndim", None) == 0:
        label = in_memory.label_text(labels)
        warnings: list[str] = []
        items = [replace(item, label=label) for item in find_images(source, warnings)]
        opened = gather(items, warnings=warnings)
    elif labels is not None:
        opened = in_memory.read_labelled(source, labels)
    elif not in_memory.is_path(source):
        opened = in_memory.read_dataset(source)
    elif isinstance(place := locate(source), Path):
        opened = _read_tree(_list(place), split_lists)
    elif split_lists:
        raise InputError("Split lists apply to miniImageNet only.")
    else:
        opened = named.read_digits()
    if not opened.train:
        where = source if in_memory.is_path(source) else "the data"
        raise InputError(f"There are no labelled images in {where}.")
    return opened


def find_images(paths_or_images: Any, warnings: list[str] | None = None) -> list[Item]:
    """Unlabelled items from files, folders at any depth, archives, PIL images and arrays."""
    items: list[Item] = []
    for index, entry in enumerate(in_memory.as_images(paths_or_images)):
        if in_memory.is_path(entry):
            items += _images_at(_existing(entry), [] if warnings is None else warnings)
        else:
            image = entry[0] if isinstance(entry, tuple) and entry else entry  # (image, label)
            items.append(in_memory.image_item(image, index))
    return items


def locate(source: str | Path) -> Path | str:
    """The path to read, after any download, or "digits". An existing path wins over a name."""
    if isinstance(source, str) and (name := named.find(source)) and not Path(source).exists():
        return name if name == named.DIGITS else named.fetch(name)
    return _existing(source, named.NAMES)


def files_read(place: Path | str, split_lists: Path | None) -> list[str]:
    """Every file whose change would change the source. It costs a listing, and no decoding."""
    paths = [str(path) for path in split_lists.glob("*.csv")] if split_lists else []
    if isinstance(place, str):
        return sorted(paths)
    if place.is_file() and _is_archive(place):
        return sorted([*paths, str(place)])
    tree = _list(place)
    files = list(tree.files.values())
    if listed := _read_list(tree):
        items = [*listed.train, *(listed.test or ())]
        files += [item.file for item in items if isinstance(item, FileItem)]
    paths += [file.path for file in files if isinstance(file, DiskFile)]
    return sorted(paths)


def _existing(source: str | Path, names: tuple[str, ...] = ()) -> Path:
    try:
        path = user_path(source)
        if str(source) and (path.is_dir() or path.is_file()):
            return path
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot read {source}: {getattr(error, 'strerror', error)}.") from error
    message = f"There is no file or folder {str(source)!r}."
    if names and len(path.parts) < 2:
        nearest = difflib.get_close_matches(str(source).lower(), names, n=1)
        message += f" Did you mean {nearest[0]!r}?" if nearest else f" Names: {some(names, 20)}."
    raise InputError(message)


def _is_archive(path: Path) -> bool:
    try:
        return not is_image_name(path.name) and archives.is_archive(path)
    except OSError as error:
        raise unreadable(DiskFile.at(path), error) from error


def _list(path: Path) -> Tree:
    if path.is_dir():
        return list_folder(path)
    if path.name.endswith(("-ubyte", "-ubyte.gz", "_32x32.mat")):
        raise InputError(f"{path} is one part of a data set. Give the folder that holds it.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a spreadsheet. Save it as CSV and give that file.")
    if _is_archive(path):
        return archives.list_archive(path)
    return Tree(path, {path.name: DiskFile.at(path)}, [])


def _images_at(path: Path, warnings: list[str]) -> list[Item]:
    if path.is_file() and not _is_archive(path):
        return [file_item(DiskFile.at(path))]
    files = _list(path).files
    images = [file for key, file in files.items() if is_image_name(key)]
    report_other_files(files, warnings)
    if not images:
        raise InputError(f"There are no {FORMATS} images in {path}.")
    return [file_item(file) for file in images]


def _read_tree(tree: Tree, split_lists: str | Path | None) -> Source:
    has_images = any(map(is_image_name, tree.files))
    packed = [key for key in tree.files if key.lower().endswith(archives.SUFFIXES)]
    only_archive = tree.path / packed[0] if len(packed) == 1 and not tree.packed else None
    if split_lists:
        tree = archives.list_archive(only_archive) if only_archive and not has_images else tree
        return read_with_split_lists(tree, user_path(split_lists))
    if found := read_official(tree):
        return found
    if keys := _parquet_files(tree):
        from everlearn.data.readers.parquet import read_parquet

        if found := read_parquet(tree, keys):
            return found
        if not has_images:
            raise InputError(f"The parquet data in {tree.path} has no column of encoded images.")
    if found := _read_list(tree):
        return found
    if has_images and tree.is_one_file:
        label = class_name(tree.path.absolute().parent.name)
        note = f"{tree.path} takes its folder's name as its class: {label}."
        return gather([file_item(DiskFile.at(tree.path), label)], warnings=[note])
    if has_images:
        return read_class_folders(tree)
    if only_archive:
        return _read_tree(archives.list_archive(only_archive), None)
    hint = f"Give one of its archives: {some(packed, 3)}." if packed else _KINDS
    raise InputError(f"There are no images in {tree.path}. {hint}")


def _parquet_files(tree: Tree) -> list[str]:
    if tree.is_one_file:
        with tree.path.open("rb") as file:
            if file.read(4) == b"PAR1":
                return list(tree.files)
    return [key for key in tree.files if key.lower().endswith((".parquet", ".pq"))]


def _read_list(tree: Tree) -> Source | None:
    """A list given by itself, or the one list beside images that are not sorted into classes."""
    if tree.is_one_file:
        is_list = not is_image_name(tree.path.name) and not _parquet_files(tree)
        return tables.read_table(tree, tree.path.name) if is_list else None
    lists = [key for key in tree.files if key.lower().endswith(tables.SUFFIXES)]
    folders = {key.rpartition("/")[0] for key in tree.files if is_image_name(key)}
    if len(lists) != 1 or len(folders) != 1:
        return None
    try:
        listed = tables.read_table(tree, lists[0])
    except tables.NotAList:
        return None
    note = printable(f"The labels come from {tree.files[lists[0]].name}.")
    return replace(listed, warnings=[note, *listed.warnings])
