"""Parquet files with an image column and a label column, as Hugging Face writes them."""

import json
import re
import threading
from collections import defaultdict
from dataclasses import dataclass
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
    choose_held_out,
    class_name,
    file_item,
    gather,
    label_order,
    some,
    split_rank,
)
from everlearn.data.readers.files import DiskFile, File, Tree, base_name, stamp, unreadable
from everlearn.data.readers.tables import LABEL_HEADINGS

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
    try:
        table = _open(column.file, column.version)
        return table.read_row_group(group, [column.name], use_threads=False).column(0)
    except (pa.ArrowException, OSError) as error:
        raise unreadable(column.file, error) from error


def read_parquet(tree: Tree, keys: list[str]) -> Source | None:
    """None if no file has an image column."""
    ranks = {key: _split_of(key) for key in keys}
    warnings: list[str] = []
    if 0 in ranks.values() and (unused := [key for key in keys if ranks[key] is None]):
        warnings.append(f"Ignored files that belong to no known split: {some(unused, 3)}.")
        keys = [key for key in keys if ranks[key] is not None]
    _check_shards(tree, keys)

    splits: dict[int, list[Item]] = defaultdict(list)
    declared: list[str] = []
    imageless = []
    for key in keys:
        file = tree.files[key]
        version = stamp(file.path if isinstance(file, DiskFile) else tree.path)
        try:
            with _lock:
                rows = _rows(file, version, declared)
        except (pa.ArrowException, OSError) as error:
            raise unreadable(file, error) from error
        if rows is None:
            imageless.append(key)
            continue
        if unlabelled := sum(not row.label for row in rows):
            warnings.append(f"Ignored {unlabelled:,} rows without a label in {file.name}.")
        splits[ranks[key] or 0] += [row for row in rows if row.label]
    if not splits:
        return None
    if imageless:
        warnings.append(f"Ignored files that have no image column: {some(imageless, 3)}.")
    held_out = choose_held_out(splits, warnings)
    order = [*declared, *label_order({item.label for item in (*splits[0], *held_out)})]
    return gather(splits[0], held_out, order, warnings)


def _split_of(key: str) -> int | None:
    for part in reversed(key.split("/")):
        for word in re.split(r"[^A-Za-z]+", part):
            if (rank := split_rank(word)) is not None:
                return rank
    return None


def _check_shards(tree: Tree, keys: list[str]) -> None:
    """A missing shard, or two variants of one data set, would silently change the result."""
    shards: dict[tuple[str, int | None], list[tuple[str, int]]] = defaultdict(list)
    for key in keys:
        if match := re.match(r"(.*)-\d{5}-of-(\d{5})", base_name(key)):
            shards[match[1], _split_of(key)].append((key.rpartition("/")[0], int(match[2])))
    for (split, _), found in shards.items():
        if len(folders := sorted({folder or "." for folder, _ in found})) > 1:
            raise InputError(f"{tree.path} holds several data sets: {some(folders)}. Give one.")
        if len(found) < found[0][1] and not tree.is_one_file:
            raise InputError(
                f"{tree.path} is incomplete: it has {len(found)} of the {found[0][1]} {split} "
                "files. Fetch the rest, or rename these to use them alone."
            )


def _rows(file: File, version: tuple[int, ...], declared: list[str]) -> list[_Row] | None:
    table = _open(file, version)
    schema = table.schema_arrow
    images = [field.name for field in schema if _holds_images(field.type)]
    if not images:
        return None
    image = next((name for name in images if name.lower() in ("image", "img")), images[0])
    column = _Column(file, image, version)
    label, names = _label_column(file, schema, image)
    declared += names
    values = table.read([label], use_threads=False).column(0).to_pylist() if label else None
    labels = {value: _label(file, value, names) for value in set(values or ())}
    rows: list[_Row] = []
    for group in range(table.num_row_groups):
        for row in range(table.metadata.row_group(group).num_rows):
            text = labels[values[len(rows)]] if values else ""
            rows.append(_Row(f"{file.name} row {len(rows)}", text, column, group, row))
    return rows


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _label_column(file: File, schema: pa.Schema, image: str) -> tuple[str | None, list[str]]:
    """The column's name, and its class names if the metadata has them."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        named = {
            column: [class_name(name) for name in feature["names"]]
            for column, feature in features.items()
            if "names" in feature
        }
    except (TypeError, KeyError, ValueError, AttributeError):
        named = {}
    others = [f.name for f in schema if f.name != image and not pa.types.is_nested(f.type)]
    usual = [name for heading in LABEL_HEADINGS for name in others if name.lower() == heading]
    candidates = usual[:1] or [name for name in others if name in named] or others
    if len(candidates) > 1:
        raise InputError(
            f"Cannot tell which column of {file.name} is the label: {some(candidates)}. "
            "Name it 'label'."
        )
    return (candidates[0], named.get(candidates[0], [])) if candidates else (None, [])


def _label(file: File, value: Any, names: list[str]) -> str:
    if value is None or value == -1 or value != value:  # the last is NaN
        return ""
    if not names or not isinstance(value, int):
        return class_name(value)
    if not 0 <= value < len(names):
        raise unreadable(file, f"it has the label {value} but {len(names)} class names")
    return names[value]
