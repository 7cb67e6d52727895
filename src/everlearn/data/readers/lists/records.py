"""Lists in JSON, XML and parquet, as one record for each image. Each tool is one small case."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any
from xml.etree import ElementTree

from everlearn.core.errors import InputError
from everlearn.data.frames.video import is_media_name
from everlearn.data.readers.files import File

MAX_KEYS = 256

Records = Iterable[tuple[int, Any]]  # each with its line or its place, from 1


def from_json(file: File, text: str, sample: bool) -> Records:
    if text.lstrip().startswith("["):
        return enumerate(map(_label_studio, json.loads(text)), 1)
    first, end = json.JSONDecoder().raw_decode(text.lstrip())
    if isinstance(first.get("labels"), dict) and first.keys() <= {"classes", "labels"}:
        return enumerate(_fiftyone(first), 1)
    if is_media_name(next(iter(first))):
        first = json.loads(text)  # which refuses anything after the object
        return enumerate(({"path": path, "label": label} for path, label in first.items()), 1)
    if "\n" in text.lstrip()[:end]:
        raise InputError(f"{file.name} is one JSON object. A list needs one for each image.")
    lines = enumerate(islice(io.StringIO(text, newline=None), 1000 if sample else None), 1)
    return ((number, _label_studio(json.loads(line))) for number, line in lines if line.strip())


def from_cvat(file: File, text: str) -> Records:
    """The tags of "CVAT for images". Its boxes and polygons are not classes of whole images."""
    root = ElementTree.fromstring(re.sub(r"^\s*<\?xml.*?\?>", "", text))
    if root.find("image/tag") is None:
        raise InputError(f"{file.name} has no tags of whole images, as CVAT writes them.")
    for number, image in enumerate(root.iterfind("image"), 1):
        tags = sorted({tag.get("label", "") for tag in image.iterfind("tag")})
        yield number, {"path": image.get("name"), "label": tags}


def as_rows(file: File, records: Records) -> list[tuple[int, list[str]]]:
    """The records' keys make the header."""
    columns: dict[str, int] = {}
    rows = []
    for number, record in records:
        if not isinstance(record, dict):
            raise ValueError(f"entry {number} is not an object")
        found = {columns.setdefault(key, len(columns)): _text(v) for key, v in record.items()}
        if len(columns) > MAX_KEYS:
            raise InputError(f"{file.name} is over the limit of {MAX_KEYS} keys for a list.")
        rows.append((number, [found.get(index, "") for index in range(len(columns))]))
    return [(0, list(columns)), *rows]


def _fiftyone(export: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Labels by the images' names without endings, as text or as numbers into `classes`."""
    classes = export.get("classes") or []
    for name, label in export["labels"].items():
        label = _text(label.get("label") if isinstance(label, dict) else label)
        if classes and label not in classes and re.fullmatch(r"\d+(\.0)?", label):
            if float(label) >= len(classes):
                raise ValueError(f"{name} has the label {label}, of {len(classes)} classes")
            label = classes[int(float(label))]
        yield {"path": name, "label": label}


def _label_studio(record: Any) -> Any:
    """Its full export nests the image and its class. Other records stay as they are."""
    if not isinstance(record, dict) or not isinstance(record.get("data"), dict):
        return record
    if "annotations" not in record:
        return record
    try:
        kept = (each for each in record["annotations"] if not each.get("was_cancelled"))
        values = [result["value"] for each in kept for result in each["result"]]
        choices = {choice for value in values for choice in value.get("choices", ())}
    except (TypeError, KeyError, AttributeError):
        raise ValueError("its annotations are not in Label Studio's form") from None
    return {**record["data"], "label": sorted(map(str, choices))}


def _text(value: Any) -> str:
    while isinstance(value, list | dict) and len(value) < 2:
        value = next(iter(value.values() if isinstance(value, dict) else value), None)
    if isinstance(value, str):
        return value.replace("\0", "").encode("utf-8", "backslashreplace").decode()
    if value is None or value != value:  # the last is NaN
        return ""
    return json.dumps(value, ensure_ascii=False, default=str)
