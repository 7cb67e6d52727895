"""Parquet files with an image column and a label column, as Hugging Face writes them."""

import json
import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from everlearn.core.errors import InputError
from everlearn.data.images import BadImage
from everlearn.data.items import (
    Item,
    Source,
    class_name,
    distinct_names,
    file_item,
    label_order,
    some,
)
from everlearn.data.readers.columns import HOW_TO_NAME, Columns, find_column, splits_of
from everlearn.data.readers.files import (
    MAX_FILES,
    DiskFile,
    File,
    Tree,
    base_name,
    folder_name,
    stamp,
    unreadable,
)
from everlearn.data.readers.splits import (
    TRAIN,
    gather_splits,
    is_filler,
    split_in_path,
    split_named,
)

_lock = threading.Lock()


@dataclass(frozen=True)
class _Column:
    file: File
    name: str
    version: tuple[int, ...]  # keeps the rows of a rewritten file apart from those read before


@dataclass(frozen=True, slots=True, eq=False)
class _Row(Item):
    column: _Column
    group: int
    row: int

    def content(self) -> bytes:
        with _lock:
            cell = _row_group(self.column, self.group)[self.row].as_py()
        if not isinstance(cell, dict):
            cell = {"bytes": cell}
        if cell.get("bytes") is not None:
            return cell["bytes"]
        if cell.get("path") and isinstance(self.column.file, DiskFile):
            beside = Path(self.column.file.path).parent / cell["path"]
            if beside.is_file():
                return file_item(DiskFile.at(beside)).content()
        raise BadImage("the row holds no image")


@lru_cache(maxsize=2)
def _open(file: File, version: tuple[int, ...]) -> pq.ParquetFile:
    return pq.ParquetFile(file.path if isinstance(file, DiskFile) else file.open())


@lru_cache(maxsize=4)
def _row_group(column: _Column, group: int) -> pa.ChunkedArray:
    with _reading(column.file):
        table = _open(column.file, column.version)
        return table.read_row_group(group, [column.name], use_threads=False).column(0)


@contextmanager
def _reading(file: File) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, MemoryError) as error:
        raise unreadable(file, error) from error


def _version(file: File) -> tuple[int, ...]:
    on_disk = getattr(file, "path", None) or getattr(file, "archive", None)
    return stamp(on_disk) if on_disk else ()


def read_parquet(tree: Tree, keys: list[str], named: Columns, domains: bool) -> Source | None:
    """None if no file has an image column. With `domains`, each folder is one."""
    split_of = {key: split_in_path(key) for key in keys}
    warnings: list[str] = []
    if TRAIN in split_of.values() and (unused := [key for key in keys if split_of[key] is None]):
        warnings.append(f"Ignored files that belong to no known split: {some(unused, 3)}.")
        keys = [key for key in keys if split_of[key] is not None]
    _check_shards(tree, keys, domains)

    splits: dict[int, list[Item]] = defaultdict(list)
    declared: dict[str, None] = {}
    imageless = []
    for key in keys:
        file = tree.files[key]
        if not (rows := image_rows(file, named)):
            imageless.append(key)
            continue
        with _lock, _reading(file):
            table = _Table(file, rows[0].column.name, named)
            labels, names = table.labels()
            in_domain, in_split = table.texts("domain"), table.splits()
        declared |= dict.fromkeys(names)
        if unlabelled := labels.count(""):
            warnings.append(f"Ignored {unlabelled:,} rows without a label in {file.name}.")
        folder = base_name(_variant(key)) if domains else ""
        for row, label, domain, split in zip(rows, labels, in_domain, in_split, strict=True):
            if label:
                item = replace(row, label=label, domain=domain or folder)
                splits[(split_of[key] or TRAIN) if split is None else split].append(item)
    if len(imageless) == len(keys):
        return None
    if imageless:
        warnings.append(f"Ignored files that have no images: {some(imageless, 3)}.")
    found = label_order({item.label for items in splits.values() for item in items})
    return gather_splits(splits, warnings, [*declared, *found])


def image_rows(file: File, named: Columns) -> list[_Row]:
    """Without labels. Empty if the file has no column of images."""
    with _lock, _reading(file):
        table = _open(file, version := _version(file))
        images = [field.name for field in table.schema_arrow if _holds_images(field.type)]
        if not images:
            return []
        at = find_column("path", images, named, file.name) or 0
        column = _Column(file, images[min(at, len(images) - 1)], version)
        sizes = [table.metadata.row_group(group).num_rows for group in range(table.num_row_groups)]
    if sum(sizes) > MAX_FILES:
        raise InputError(f"{file.name} is over the limit of {MAX_FILES:,} rows.")
    places = ((group, row) for group, size in enumerate(sizes) for row in range(size))
    return [_Row(f"{file.name} row {n}", "", column, *place) for n, place in enumerate(places)]


def records_of(file: File) -> list[dict[str, Any]]:
    """The rows of a file that lists images and holds none, with names for label numbers."""
    with _lock, _reading(file):
        table = _Table(file, "", {})
        if table.table.metadata.num_rows > MAX_FILES:
            raise InputError(f"{file.name} is over the limit of {MAX_FILES:,} rows.")
        records = table.table.read(table.others, use_threads=False).to_pylist()
    for record in records:
        for column in record.keys() & table.names.keys():
            record[column] = _label(file, table.single(column, record[column]), table.names[column])
    return records


def _variant(key: str) -> str:
    """The folders that tell one data set from another: not splits, `data` or partitions."""
    parts = folder_name(key).split("/")
    return "/".join(
        p
        for p in parts
        if "=" not in p and not is_filler(p) and split_named(p.removeprefix("partial-")) is None
    )


def _check_shards(tree: Tree, keys: list[str], domains: bool) -> None:
    """A missing shard, or two variants of one data set, would silently change the result."""
    shards: dict[tuple[str, str], list[int]] = defaultdict(list)
    variants: dict[int | None, set[str]] = defaultdict(set)
    for key in keys:
        if match := re.match(r"(.*)-\d{5}-of-(\d{5})", base_name(key)):
            shards[folder_name(key), match[1]].append(int(match[2]))
        if match or split_in_path(key) is not None:
            variants[split_in_path(key)].add(_variant(key) or ".")
    several = next((sorted(found) for found in variants.values() if len(found) > 1), None)
    if several and not domains:
        raise InputError(
            f"{tree.path} holds several data sets: {some(several)}. "
            "Give one, or use them as domains in the domain-incremental scenario."
        )
    for (_, split), counts in shards.items():
        if len(counts) < counts[0] and not tree.is_one_file:
            raise InputError(
                f"{tree.path} is incomplete: it has {len(counts)} of the {counts[0]} {split} "
                "files. Fetch the rest, or rename these to use them alone."
            )


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


class _Table:
    """The columns of one file that are not its images."""

    def __init__(self, file: File, image: str, named: Columns) -> None:
        self.file, self.named, self.table = file, named, _open(file, _version(file))
        self.schema = self.table.schema_arrow
        self.others = [f.name for f in self.schema if f.name != image and not _holds_images(f.type)]
        try:
            features = json.loads(self.schema.metadata[b"huggingface"])["info"]["features"]
            features = {
                name: f.get("feature", f) for name, f in features.items() if isinstance(f, dict)
            }
            self.names = {
                column: distinct_names(feature["names"])
                for column, feature in features.items()
                if "names" in feature
            }
        except (TypeError, KeyError, ValueError, AttributeError):
            self.names = {}

    def column(self, role: str) -> str | None:
        header = self.schema.names
        at = find_column(role, header, self.named, self.file.name)
        if at is not None and at >= len(header):
            raise InputError(f"{self.file.name} has only {len(header)} columns.")
        return header[at] if at is not None and header[at] in self.others else None

    def texts(self, role: str, column: str | None = None) -> list[str]:
        if not (column := column or self.column(role)):
            return [""] * self.table.metadata.num_rows
        values = [
            self.single(column, value)
            for value in self.table.read([column], use_threads=False).column(0).to_pylist()
        ]
        texts = {
            value: _label(self.file, value, self.names.get(column, [])) for value in set(values)
        }
        return [texts[value] for value in values]

    def labels(self) -> tuple[list[str], list[str]]:
        """Each row's class, and the class names in the metadata."""
        if not (column := self.column("label")):
            taken = (self.column("domain"), self._split_column())
            others = [
                n
                for n in self.others
                if n not in taken and not pa.types.is_nested(self.schema.field(n).type)
            ]
            candidates = [
                name for name in self.others if name in self.names and name not in taken
            ] or others
            if len(candidates) > 1 or any(
                re.search(r"(^|_)(id|path|name)$", n.lower())
                and not re.search("class|label|categ", n.lower())
                for n in candidates
            ):
                raise InputError(
                    f"Cannot tell which column of {self.file.name} is the label: "
                    f"{some(self.others)}. {HOW_TO_NAME.format('label')}"
                )
            column = next(iter(candidates), None)
        return self.texts("label", column), self.names.get(column or "", [])

    def splits(self) -> list[int | None]:
        texts = self.texts("split", column := self._split_column())
        splits = splits_of(column or "", set(texts))
        if splits is None and "split" in self.named:
            raise InputError(
                f"The column {column!r} of {self.file.name} must hold train, test or val."
            )
        return [(splits or {}).get(text) for text in texts]

    def _split_column(self) -> str | None:
        flags = (
            name
            for name in self.others
            if name.lower().startswith("is_") and splits_of(name, {"1"})
        )
        return self.column("split") or next(flags, None)

    def single(self, column: str, value: Any) -> Any:
        if isinstance(value, list) and len(value) < 2:
            value = value[0] if value else None
        if isinstance(value, list | dict):
            raise InputError(
                f"The column {column!r} of {self.file.name} gives an image several labels. "
                "Keep one, or choose another column with --column label=NAME."
            )
        return value


def _label(file: File, value: Any, names: list[str]) -> str:
    if value is None or value == -1 or value != value:  # the last is NaN
        return ""
    if not names or not isinstance(value, int):
        return class_name(value)
    if not 0 <= value < len(names):
        raise unreadable(file, f"it has the label {value} but {len(names)} class names")
    return names[value]
