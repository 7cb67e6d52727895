"""One folder for each class, on disk or in an archive, with or without splits and domains."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from everlearn.core.errors import InputError
from everlearn.data.folder_names import class_of_folder, means_no_label
from everlearn.data.images import FORMATS
from everlearn.data.items import FileItem, Item, Source, class_name, file_item, gather, some
from everlearn.data.readers.files import File, Tree, base_name
from everlearn.data.readers.splits import TRAIN, gather_splits, is_filler, parse_split, split_named

_TEACHABLE_MACHINE = re.compile(r"(.+)-!-\d+\.\w+")
_COPY = re.compile(r"recycle|trash|deleted|backup|snapshot|thumb", re.IGNORECASE)
_HOW_TO_LABEL = "Put each class in a folder of its own, give a list of labels, or use --label."


@dataclass(frozen=True)
class _Folder:
    name: str
    images: list[tuple[str, File]]  # by path below this folder
    subfolders: list[str]

    @cached_property
    def loose(self) -> list[File]:
        return [file for key, file in self.images if "/" not in key]

    @cached_property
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

    @cached_property
    def filled(self) -> list["_Folder"]:
        return [child for child in self.children if child.images]

    @property
    def holds_classes(self) -> bool:
        return len(self.images) > 2 * len(self.loose)


_Class = tuple[int, str, str, _Folder]  # split, domain, class name, and the folder of its images


def read_class_folders(tree: Tree, domains: bool) -> Source:
    """With `domains`, there is one more level of folders above the classes."""
    warnings: list[str] = []
    images = list(tree.media.items())
    if all(_TEACHABLE_MACHINE.fullmatch(base_name(key)) for key, _ in images):
        labels = [class_name(base_name(key).rpartition("-!-")[0]) for key, _ in images]
        return gather(
            [file_item(file, label) for (_, file), label in zip(images, labels, strict=True)]
        )
    root = _Folder(
        tree.path.stem if tree.packed else tree.path.resolve().name, images, tree.folders
    )
    one_class = not root.filled  # otherwise a loose file, such as a README, is in no class
    report_other_files(tree, warnings, also_loose=one_class)

    while inner := _wrapped(root, tree.packed):
        _report_loose(root, warnings)
        root = inner
    if not root.filled:
        if means_no_label(root.name):
            raise InputError(f"The images in {tree.path} have no class. {_HOW_TO_LABEL}")
        label = class_of_folder(root.name)
        warnings.append(f"{tree.path} has no class folders, so its images are the class {label}.")
        return gather([file_item(file, label) for file in root.loose], warnings=warnings)
    ranks = {split_named(child.name) for child in root.filled}
    if len(ranks) > 1 and TRAIN in ranks and None not in ranks and not _splits(root):
        raise InputError(
            f"The training images in {tree.path} are not in class folders. {_HOW_TO_LABEL}"
        )

    items: dict[int, list[Item]] = defaultdict(list)
    names: set[str] = set()
    found = sorted(_classes(root, domains, warnings), key=lambda each: each[0])
    for split, domain, name, folder in _without_tools_folders(found, warnings):
        label = class_of_folder(name)
        label = label if split == TRAIN else _spelt_as_in_training(label, names)
        names.add(label)
        items[split] += [FileItem(f.name, label, f, domain=domain) for _, f in folder.images]
    used = {item.label for split in items.values() for item in split}
    if used and all(is_filler(name) or split_named(name) is not None for name in used):
        if all(map(is_filler, used)):
            others = [key for key in tree.files if key not in tree.media]
            raise InputError(
                f"The folder {some(sorted(used))} is no class, and no labels were found in "
                f"{some(others, 3) or tree.path}. {_HOW_TO_LABEL}"
            )
        warnings.append(f"The folders {some(sorted(used))} were taken for classes.")
    parsed = [parse_split(name) for name in used]
    trained = {each[1] for each in parsed if each and each[0] == TRAIN}
    if any(each and each[0] != TRAIN and each[1] in trained - {""} for each in parsed):
        warnings.append(
            f"The folders {some(sorted(used))} were taken for classes. If their names state "
            "splits, arrange them as train/CLASS and test/CLASS."
        )
    return gather_splits(items, warnings, sorted(names))


def report_other_files(tree: Tree, warnings: list[str], also_loose: bool = True) -> None:
    keys = (key for key in tree.files if key not in tree.media and (also_loose or "/" in key))
    if others := [tree.files[key].name for key in keys]:
        warnings.append(f"Ignored files that are not named as {FORMATS}: {some(others, 3)}.")


def _without_tools_folders(found: list[_Class], warnings: list[str]) -> Iterator[_Class]:
    """Without the images that a tool could not label, and without copies of the class folders."""
    classes = {
        name: {_stem(key) for key, _ in folder.images}
        for split, _, name, folder in found
        if split == TRAIN and folder.loose and not name.isdecimal() and not is_filler(name)
    }
    for split, domain, name, folder in found:
        left_out = f"Left out the images in {name} ({len(folder.images):,})"
        if means_no_label(name):
            warnings.append(f"{left_out}, which have no label. To teach them, give one.")
        elif _is_copy(folder, classes):
            warnings.append(f"{left_out}, which is a backup or a recycle bin of the class folders.")
        else:
            yield split, domain, name, folder


def _is_copy(folder: _Folder, classes: Mapping[str, set[str]]) -> bool:
    """It holds the other classes' folders, and either its name or their files give it away."""
    is_named_so = bool(_COPY.search(folder.name))
    copies = 0
    for key, _ in folder.images:
        others = (part for part in key.split("/")[:-1] if part in classes and part != folder.name)
        copies += any(is_named_so or _stem(key) in classes[other] for other in others)
    return 2 * copies > len(folder.images)


def _stem(key: str) -> str:
    return base_name(key).rpartition(".")[0]


def _classes(root: _Folder, domains: bool, warnings: list[str]) -> Iterator[_Class]:
    _report_loose(root, warnings)
    if splits := _splits(root):  # SPLIT/CLASS, or SPLIT/DOMAIN/CLASS
        if unused := {child.name for child in root.filled} - {split.name for _, split in splits}:
            warnings.append(f"Ignored folders beside the training split: {some(sorted(unused))}.")
        for split, folder in splits:
            yield from _classes_in(_unwrapped(folder), split, domains, warnings)
    elif len(root.filled) > 1 and all(map(_splits, root.filled)):  # DOMAIN/SPLIT/CLASS
        if not domains:
            found = some([child.name for child in root.filled])
            warnings.append(f"Each of {found} has its own splits and classes, so they were pooled.")
        for domain in root.filled:
            for split, _, name, folder in _classes(domain, False, warnings):
                yield split, class_name(domain.name), name, folder
    elif len(root.filled) > 1 and all(map(_is_split_class, root.filled)):  # CLASS/SPLIT
        for each in root.filled:
            for folder in each.filled:
                yield split_named(folder.name) or TRAIN, "", each.name, folder
    else:  # CLASS, or DOMAIN/CLASS
        yield from _classes_in(root, TRAIN, domains, warnings)


def _classes_in(
    parent: _Folder, split: int, domains: bool, warnings: list[str]
) -> Iterator[_Class]:
    _report_loose(parent, warnings)
    if domains and all(child.holds_classes for child in parent.filled):
        for domain in parent.filled:
            _report_loose(domain, warnings)
            yield from ((split, class_name(domain.name), f.name, f) for f in domain.children)
        return
    for child in parent.filled if split == TRAIN else ():
        is_suspect = len(parent.filled) == 1 or split_named(child.name) is not None
        if is_suspect and len(child.filled) > 1:
            warnings.append(
                f"{child.name} is read as one class. If its subfolders are the classes "
                f"({some([each.name for each in child.filled], 3)}), give that folder."
            )
    below = [{each.name for each in child.filled} for child in parent.filled]
    if split == TRAIN and len(below) > 1 and len(shared := set.intersection(*below)) > 1:
        warnings.append(
            f"The classes are {some([child.name for child in parent.filled])}, and each holds the "
            f"same subfolders: {some(sorted(shared))}. If those are the classes, give the folders "
            "that hold them, or name these train and test."
        )
    yield from ((split, "", folder.name, folder) for folder in parent.children)


def _splits(root: _Folder) -> list[tuple[int, _Folder]]:
    """Training split first. Empty where "train" is a class, as beside "bus" and "car"."""
    named = [(*found, child) for child in root.filled if (found := parse_split(child.name))]
    named.sort(key=lambda each: (each[0], len(each[1])))
    if not named:
        return []
    _, first_rest, first = named[0]
    # The rest of the names must agree: seg_train and seg_test, not train_station and test_tube.
    # With the same classes inside, one name may have more words: train and public_test.
    splits = [
        (split, child)
        for split, rest, child in named
        if rest == first_rest
        or (split != TRAIN and "" in (rest, first_rest) and _inside(first) & _inside(child))
    ]
    is_pair = len({split for split, _ in splits}) > 1 and splits[0][0] == TRAIN
    is_all = len(splits) == len(root.filled) and (is_pair or not any(rest for _, rest, _ in named))
    return splits if first.holds_classes and (is_pair or is_all) else []


def _inside(split: _Folder) -> set[str]:
    return {child.name.casefold() for child in _unwrapped(split).filled}


def _is_split_class(folder: _Folder) -> bool:
    splits = {split_named(child.name) for child in folder.filled}
    return not folder.loose and TRAIN in splits and None not in splits


def _wrapped(root: _Folder, packed: bool) -> _Folder | None:
    """The one folder that holds everything, if it is packaging and not a class."""
    if len(root.filled) != 1 or not root.filled[0].holds_classes or _splits(root):
        return None
    inner = root.filled[0]
    if (
        _splits(inner)
        or inner.name == root.name
        or is_filler(inner.name)
        or _has_splits_below(inner)
    ):
        return inner
    return inner if packed and (not inner.loose or len(inner.filled) > 1) else None


def _has_splits_below(folder: _Folder) -> bool:
    return bool(folder.filled) and all(
        _splits(child) or _has_splits_below(child) or _is_split_class(child)
        for child in folder.filled
    )


def _unwrapped(split: _Folder) -> _Folder:
    """Without the extra level of `train/train/cat` or `train/images/cat`."""
    while len(split.filled) == 1 and not split.loose and (inner := split.filled[0]).holds_classes:
        if not (is_filler(inner.name) or parse_split(inner.name)):
            break
        split = inner
    return split


def _spelt_as_in_training(label: str, names: set[str]) -> str:
    if label in names:
        return label
    alike = [name for name in names if name.casefold() == label.casefold()]
    return alike[0] if len(alike) == 1 else label


def _report_loose(folder: _Folder, warnings: list[str]) -> None:
    note = f"Ignored images that are in no class folder: {some([f.name for f in folder.loose], 3)}."
    if folder.loose and note not in warnings:
        warnings.append(note)
