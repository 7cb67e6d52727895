"""One folder a class, on disk or in an archive, with or without train/ and test/."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from everlearn.core.errors import InputError
from everlearn.data.images import FORMATS, is_image_name
from everlearn.data.items import (
    Item,
    Source,
    choose_held_out,
    class_name,
    file_item,
    gather,
    some,
    split_rank,
)
from everlearn.data.readers.files import File, Tree


@dataclass(frozen=True)
class _Folder:
    name: str
    images: list[tuple[str, File]]  # by path below this folder
    subfolders: list[str]

    def loose(self) -> list[File]:
        return [file for key, file in self.images if "/" not in key]

    def children(self) -> list["_Folder"]:
        found: dict[str, _Folder] = {}

        def child(name: str) -> _Folder:
            return found.get(name) or found.setdefault(name, _Folder(name, [], []))

        for key, file in self.images:
            name, _, below = key.partition("/")
            if below:
                child(name).images.append((below, file))
        for key in self.subfolders:
            name, _, below = key.partition("/")
            child(name).subfolders.extend([below] if below else [])
        return list(found.values())

    def filled(self) -> list["_Folder"]:
        return [child for child in self.children() if child.images]

    def holds_classes(self) -> bool:
        return len(self.images) > 2 * len(self.loose())


def read_class_folders(tree: Tree) -> Source:
    images = [(key, file) for key, file in tree.files.items() if is_image_name(key)]
    root = _Folder(
        tree.path.stem if tree.packed else tree.path.resolve().name, images, tree.folders
    )
    warnings: list[str] = []
    one_class = not root.filled()  # otherwise a loose file, such as a README, is in no class
    in_classes = {key: file for key, file in tree.files.items() if one_class or "/" in key}
    report_other_files(in_classes, warnings)

    while inner := _wrapped(root, tree.packed):
        _report_loose(root, warnings)
        root = inner
    if not root.filled():
        label = class_name(root.name)
        warnings.append(f"{tree.path} has no class folders, so its images are the class {label}.")
        return gather([file_item(file, label) for file in root.loose()], warnings=warnings)

    splits = _splits(root)
    if splits:
        _report_loose(root, warnings)
        if unused := [child.name for child in root.filled() if split_rank(child.name) is None]:
            warnings.append(f"Ignored folders beside the training split: {some(unused)}.")
    elif len(only := root.filled()) == 1 and len(only[0].filled()) > 1:
        warnings.append(
            f"All images are in the one class {only[0].name}. "
            f"If its subfolders are the classes, give {tree.path / only[0].name}."
        )

    items: dict[int, list[Item]] = defaultdict(list)
    names: set[str] = set()
    for rank, split in splits or [(0, root)]:
        _report_loose(split, warnings)
        for folder in split.children():
            label = class_name(folder.name) or repr(folder.name)
            label = _spelt_as_in_training(label, names) if rank else label
            names.add(label)
            items[rank] += [file_item(file, label) for _, file in folder.images]
    held_out = choose_held_out(items, warnings)
    return gather(items[0], held_out, sorted(names), warnings)


def report_other_files(files: Mapping[str, File], warnings: list[str]) -> None:
    if others := [file.name for key, file in files.items() if not is_image_name(key)]:
        warnings.append(f"Ignored files that are not named as {FORMATS}: {some(others, 3)}.")


def _splits(root: _Folder) -> list[tuple[int, _Folder]]:
    """Training split first. Empty where "train" is a class, as beside "bus" and "car"."""
    children = root.filled()
    splits = [(rank, child) for child in children if (rank := split_rank(child.name)) is not None]
    splits.sort(key=lambda split: split[0])
    is_pair = len(splits) > 1 and splits[0][0] == 0
    if not splits or not splits[0][1].holds_classes():
        if is_pair and len(splits) == len(children):
            raise InputError(
                f"The images in {root.name}/{splits[0][1].name} are not in class folders. "
                "Put each class in a folder of its own, or give a CSV list of path and label."
            )
        return []
    return splits if is_pair or len(splits) == len(children) else []


def _wrapped(root: _Folder, packed: bool) -> _Folder | None:
    """The one folder that holds everything, if it is packaging and not a class."""
    children = root.filled()
    if len(children) != 1 or not children[0].holds_classes() or _splits(root):
        return None
    inner = children[0]
    if _splits(inner) or inner.name == root.name:
        return inner
    return inner if packed and (not inner.loose() or len(inner.filled()) > 1) else None


def _spelt_as_in_training(label: str, names: set[str]) -> str:
    if label in names:
        return label
    alike = [name for name in names if name.casefold() == label.casefold()]
    return alike[0] if len(alike) == 1 else label


def _report_loose(folder: _Folder, warnings: list[str]) -> None:
    if loose := [file.name for file in folder.loose()]:
        warnings.append(f"Ignored images that are in no class folder: {some(loose, 3)}.")
