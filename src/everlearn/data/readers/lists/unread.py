"""Files among the images that seem to hold labels, in a form that no reader knows."""

import re
import zipfile
from collections.abc import Container
from contextlib import suppress

from everlearn.data.readers.files import File, Tree, base_name

SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")

_DATA = (
    *(".csv", ".tsv", ".txt", ".lst", ".json", ".jsonl", ".ndjson", ".manifest", ".labels", ".xml"),
    *(".yaml", ".yml", ".parquet", ".arrow", ".feather", ".mat", ".npy", ".npz", ".pkl", ".h5"),
    *(".db", ".sqlite", *SPREADSHEETS),
)
_NAMED_SO = re.compile(
    r"label|annot|class|categor|ground.?truth|metadata|target|\bgt\b|\.(xls.?|ods|numbers)$"
)
_NOTES = re.compile(r"readme|licen[cs]e|credits|attribution|submission|sums?\b")
_SEARCHED_FILES, _SEARCHED_BYTES = 50, 2**20


def find_unread(tree: Tree, read: Container[str]) -> tuple[list[str], list[str]]:
    """Those that may hold labels, and those of them that both their name and content give away."""
    keys = [
        key
        for key in tree.files
        if key.lower().endswith(_DATA) and key not in read and not _NOTES.search(_name(key))
    ]
    if not keys:
        return [], []
    names = {_name(key) for key in tree.media}
    stems = {_stem(name) for name in names}
    sidecars = {key for key in keys if _stem(_name(key)) in stems}  # as YOLO, VOC and LabelMe write
    others = [key for key in keys if key not in sidecars]
    named = {key for key in others if _NAMED_SO.search(_name(key))}
    # Any table holds small numbers, so those count as a mention only with their ending.
    words = names | {stem for stem in stems if len(stem) > 4 or not stem.isdecimal()}
    searched = sorted(others, key=lambda key: key not in named)[:_SEARCHED_FILES]
    listing = {key for key in searched if _mentions(tree.files[key], words)}
    found = named | listing | (sidecars if 2 * len(sidecars) > len(stems) else set())
    return sorted(found), sorted(named & listing)


def _name(key: str) -> str:
    return base_name(key).lower()


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _mentions(file: File, images: set[str]) -> bool:
    """Whether its start names several of the images. A spreadsheet may be a zip of XML files."""
    content = b""
    with suppress(Exception), file.open() as stream:  # an unreadable file is judged by its name
        content = stream.read(_SEARCHED_BYTES)
        if content.startswith(b"PK"):
            book = zipfile.ZipFile(stream)
            parts = [name for name in book.namelist() if re.search("Strings|sheet1|content", name)]
            content = b" ".join(book.open(name).read(_SEARCHED_BYTES) for name in parts[:8])
    text = content.replace(b"\0", b"").decode(errors="replace").lower()
    cells = {*re.findall(r"[\w.-]+", text), *re.split(r"""\s*[\n\t,;"'<>/\\]\s*""", text)}
    return len(images & cells) > 1
