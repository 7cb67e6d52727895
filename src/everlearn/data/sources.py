"""Open whatever the user points at. Its kind is told from its content, and nothing is decoded."""

import difflib
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from everlearn.core.errors import InputError
from everlearn.core.extras import require_extra
from everlearn.core.folders import user_path
from everlearn.core.text import printable
from everlearn.data.datasets import named, read_official
from everlearn.data.datasets.imagenet import read_with_split_lists
from everlearn.data.folder_names import class_of_folder, means_no_label
from everlearn.data.frames import expand_frames, named_frame, video
from everlearn.data.frames.video import is_media_name
from everlearn.data.images import FORMATS, is_image_name
from everlearn.data.items import Item, Source, file_item, gather, some
from everlearn.data.readers import archives, in_memory, lists
from everlearn.data.readers.class_folders import read_class_folders, report_other_files
from everlearn.data.readers.columns import Columns, check_roles
from everlearn.data.readers.files import DiskFile, File, MemoryFile, Tree, list_folder
from everlearn.data.readers.masks import without_masks

_KINDS = f"Give class folders of {FORMATS} files, a zip or tar of them, parquet, or a CSV list."
_PARQUET = (".parquet", ".pq")


@dataclass(frozen=True)
class _Options:
    columns: Columns
    domains: bool = False
    frames: bool = True
    split_lists: str | Path | None = None


def open_source(
    source: Any,
    labels: Any = None,
    *,
    fps: float | None = None,
    columns: Columns | None = None,
    domains: bool = False,
    frames: bool = True,
    split_lists: str | Path | None = None,
) -> Source:
    """Labelled images from a data set's name, a path or Python data; see docs/data.md.

    `labels` is one label for each image, or a single one for them all. `columns` names the
    columns of a list. With `domains`, the folders above the classes are domains. Without
    `frames`, every file is one image and videos are left out.
    """
    if isinstance(source, Source):
        return source
    options = _Options(columns or {}, domains, frames, split_lists)
    check_roles(options.columns)
    if isinstance(labels, str | int | float) or getattr(labels, "ndim", None) == 0:
        label = in_memory.label_text(labels)
        warnings: list[str] = []
        items = [replace(item, label=label) for item in _find(source, options, warnings)]
        opened = gather(items, warnings=warnings)
    elif labels is not None:
        opened = in_memory.read_labelled(source, labels)
    elif hasattr(source, "read"):
        opened = _read_tree(_list_upload(in_memory.memory_file(source)), options)
    elif not in_memory.is_path(source):
        opened = in_memory.read_dataset(source)
    elif isinstance(place := locate(source), Path):
        opened = _read_tree(_list(place), options)
    elif split_lists:
        raise InputError("Split lists apply to miniImageNet only.")
    else:
        opened = named.read_digits()
    if not opened.train:
        where = source if in_memory.is_path(source) else "the data"
        raise InputError(" ".join([f"There are no labelled images in {where}.", *opened.warnings]))
    if not frames:
        return opened
    notes: list[str] = []
    train, test = (expand_frames(part or (), fps, notes) for part in (opened.train, opened.test))
    return Source(
        opened.class_names, train, test or None, [*opened.warnings, *map(printable, notes)]
    )


def find_images(
    paths_or_images: Any,
    warnings: list[str] | None = None,
    *,
    fps: float | None = None,
    columns: Columns | None = None,
) -> list[Item]:
    """Unlabelled items from files, folders at any depth, archives, lists and Python data."""
    warnings = [] if warnings is None else warnings
    check_roles(columns or {})
    return expand_frames(_find(paths_or_images, _Options(columns or {}), warnings), fps, warnings)


def locate(source: str | Path) -> Path | str:
    """The path to read, after any download, or "digits". An existing path wins over a name."""
    if isinstance(source, str) and (name := named.find(source)) and not Path(source).exists():
        require_extra("research", f"The data set {name}")
        return name if name == named.DIGITS else named.fetch(name)
    return _existing(source, named.NAMES)


def list_source(source: str | Path) -> Tree:
    """The files of a folder or an archive, or else that one file."""
    return _list(_existing(source))


def files_read(place: Path | str, split_lists: Path | None, columns: Columns) -> list[str]:
    """Every file whose change would change the source. It costs a listing, and no decoding."""
    paths = [str(path) for path in split_lists.glob("*.csv")] if split_lists else []
    if isinstance(place, str):
        return sorted(paths)
    if place.is_file() and archives.is_archive(DiskFile.at(place)):
        return sorted([*paths, str(place)])
    tree = _list(place)
    files: list[Any] = list(tree.files.values())
    with suppress(InputError):  # opening the source will report it, if the list matters
        if not _parquet_files(tree) and (listed := _read_lists(tree, columns, [])):
            files += [getattr(item, "file", None) for item in (*listed.train, *(listed.test or ()))]
    found = (getattr(file, "path", None) or getattr(file, "archive", None) for file in files)
    return sorted([*paths, *filter(None, found)])


def _existing(source: str | Path, names: tuple[str, ...] = ()) -> Path:
    try:
        path = user_path(source)
        if str(source) and (path.is_dir() or path.is_file()):
            return path
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"Cannot read {source}: {getattr(error, 'strerror', error)}.") from error
    message = f"There is no file or folder {str(source)!r}."
    if names and len(path.parts) < 2:
        nearest = difflib.get_close_matches(str(source).lower(), names, n=1)
        message += f" Did you mean {nearest[0]!r}?" if nearest else f" Names: {some(names, 20)}."
    raise InputError(message)


def _list(path: Path) -> Tree:
    if path.is_dir():
        return list_folder(path)
    if path.name.endswith(("-ubyte", "-ubyte.gz", "_32x32.mat")):
        raise InputError(f"{path} is one part of a data set. Give the folder that holds it.")
    if path.suffix.lower() in lists.SPREADSHEETS:
        raise InputError(f"{path} is a spreadsheet. Save it as CSV and give that file.")
    file = DiskFile.at(path)
    return (
        archives.list_archive(file)
        if archives.is_archive(file)
        else Tree(path, {path.name: file}, [], is_one_file=True)
    )


def _list_upload(file: MemoryFile) -> Tree:
    if not archives.is_archive(file):
        raise InputError(f"{file.name} has no label. Give one, or an archive of class folders.")
    return archives.list_archive(file)


def _find(images: Any, options: _Options, warnings: list[str]) -> list[Item]:
    items: list[Item] = []
    clips: dict[File, Any] = {}
    for index, entry in enumerate(in_memory.as_images(images)):
        image = entry[0] if isinstance(entry, tuple) and entry else entry  # (image, label)
        if hasattr(image, "read"):
            file = in_memory.memory_file(image, index)
            is_archive = archives.is_archive(file)
            items += (
                _images_in(archives.list_archive(file), options, warnings)
                if is_archive
                else [file_item(file)]
            )
        elif not in_memory.is_path(entry):
            items.append(in_memory.image_item(image, index))
        elif not _file_at(str(entry)) and (frame := named_frame(str(entry), _file_at, clips)):
            items.append(frame)
        else:
            items += _images_in(list_source(entry), options, warnings)
    return items


def _file_at(text: str) -> File | None:
    return DiskFile.at(path) if os.path.isfile(path := user_path(text)) else None  # noqa: PTH113


def _images_in(tree: Tree, options: _Options, warnings: list[str]) -> list[Item]:
    if tree.is_one_file and tree.path.suffix.lower() not in _PARQUET:
        if tree.path.suffix.lower() in lists.SUFFIXES:
            return lists.read_paths(tree, tree.path.name, options.columns, warnings)
        return [file_item(file) for file in tree.files.values()]
    warnings += tree.warnings
    tree = without_masks(_without_unused_videos(tree, options, warnings), warnings)
    images: list[Item] = [file_item(file) for file in tree.media.values()]
    if images:
        report_other_files(tree, warnings)
    elif keys := _parquet_files(tree):
        from everlearn.data.readers.parquet import image_rows

        images = [row for key in keys for row in image_rows(tree.files[key], options.columns)]
    if not images and tree.is_one_file:
        return lists.read_paths(tree, tree.path.name, options.columns, warnings)
    if not images:
        raise InputError(f"There are no {FORMATS} images in {tree.path}.")
    return images


def _without_unused_videos(tree: Tree, options: _Options, warnings: list[str]) -> Tree:
    """A video with a photo's name is the moving part of a phone's live photo."""
    videos = {key for key in tree.media if not is_image_name(key)}
    if not videos:
        return tree
    photos = {key.rpartition(".")[0] for key in tree.files if is_image_name(key)}
    if not options.frames:
        reason = "Runs read still images only"
    elif not video.is_available():
        reason = video.INSTALL
    else:
        reason = "Each has the name of a photo beside it"
        videos = {key for key in videos if key.rpartition(".")[0] in photos}
    if videos and not photos:
        raise InputError(f"{tree.path} has video and no images. {reason}.")
    if videos:
        warnings.append(f"Ignored videos: {some(sorted(videos), 3)}. {reason}.")
    return replace(tree, files={key: f for key, f in tree.files.items() if key not in videos})


def _read_tree(tree: Tree, options: _Options) -> Source:
    notes = list(tree.warnings)
    found = _read_layout(tree, options, notes)
    return replace(found, warnings=[*map(printable, notes), *found.warnings])


def _read_layout(tree: Tree, options: _Options, notes: list[str]) -> Source:
    """The first kind of layout that fits."""
    has_images = any(map(is_media_name, tree.files))  # by name alone, which opens nothing
    packed = [key for key in tree.files if key.lower().endswith(archives.SUFFIXES)]
    only_archive = tree.files[packed[0]] if len(packed) == 1 and not tree.packed else None
    if options.split_lists:
        tree = archives.list_archive(only_archive) if only_archive and not has_images else tree
        return read_with_split_lists(tree, user_path(options.split_lists))
    if found := read_official(tree):
        return found
    if keys := _parquet_files(tree):
        from everlearn.data.readers.parquet import read_parquet

        if found := read_parquet(tree, keys, options.columns, options.domains):
            return found
        if not has_images and not tree.is_one_file:
            raise InputError(f"The parquet data in {tree.path} has no column of encoded images.")
    tree = _without_unused_videos(tree, options, notes)
    has_images = bool(tree.media)
    if found := _read_lists(tree, options.columns, notes):
        return found
    tree = without_masks(tree, notes)
    if has_images and options.columns:
        notes.append(f"No list in {tree.path} gives labels, so the named columns are not used.")
    if has_images and tree.is_one_file:
        if means_no_label(folder := tree.path.absolute().parent.name):
            raise InputError(f"{tree.path} has no class. Give one with --label.")
        label = class_of_folder(folder)
        notes.append(f"{tree.path} takes its folder's name as its class: {label}.")
        return gather([file_item(DiskFile.at(tree.path), label)])
    if has_images:
        return read_class_folders(tree, options.domains)
    if only_archive:
        return _read_tree(archives.list_archive(only_archive), options)
    hint = f"Give one of its archives: {some(packed, 3)}." if packed else _KINDS
    raise InputError(f"There are no images in {tree.path}. {hint}")


def _parquet_files(tree: Tree) -> list[str]:
    if tree.is_one_file:
        with tree.path.open("rb") as file:
            if file.read(4) == b"PAR1":
                return list(tree.files)
    return [key for key in tree.files if key.lower().endswith(_PARQUET)]


def _read_lists(tree: Tree, columns: Columns, warnings: list[str]) -> Source | None:
    if not tree.is_one_file:
        return lists.read_lists_beside(tree, columns, warnings) if tree.media else None
    return None if tree.media else lists.read_list(tree, tree.path.name, columns)
