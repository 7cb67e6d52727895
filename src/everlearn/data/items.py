"""One image that has not been decoded yet, and a source: a labelled collection of them."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from everlearn.core.errors import EverlearnError
from everlearn.core.text import printable
from everlearn.data.images import BadImage, check_bytes, decode
from everlearn.data.readers.files import File, nfc


@dataclass(frozen=True, slots=True, eq=False)
class Item:
    """Picklable, and safe to use from several threads. `label` is "" where there is none.

    `open` and `digest` raise `BadImage` with a message that starts with the item's name.
    """

    name: str
    label: str

    def content(self) -> Any:
        """The encoded bytes, or an image in memory."""
        raise NotImplementedError

    def open(self, at_least: int | None = None) -> Image.Image:
        with self._named_errors():
            return decode(self.content(), at_least)

    def digest(self) -> bytes:
        """SHA-256 of the encoded bytes, or of the pixels of an image in memory."""
        with self._named_errors():
            content = self.content()
            if not isinstance(content, bytes):
                image = decode(content)
                content = b"%d %d " % image.size + image.tobytes()
        return hashlib.sha256(content).digest()

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, EverlearnError) and not isinstance(error, BadImage):
                raise  # the fault is not this image's alone
            reason = getattr(error, "strerror", None) or error
            raise BadImage(printable(f"{self.name}: {reason}")) from error


@dataclass(frozen=True, slots=True, eq=False)
class FileItem(Item):
    file: File

    def content(self) -> bytes:
        check_bytes(self.file.size)
        with self.file.open() as stream:
            return stream.read()


@dataclass(frozen=True, slots=True, eq=False)
class MemoryItem(Item):
    image: Any

    def content(self) -> Any:
        if isinstance(self.image, BadImage):
            raise self.image
        return self.image

    def __reduce__(self) -> tuple[Any, ...]:
        """Send a worker this one image, not the tensor or data set that it is part of."""
        try:
            content = self.content()
            if not isinstance(content, bytes):
                content = np.asarray(decode(content))
        except Exception as error:  # for the worker to report, like any other bad image
            content = BadImage(str(error))
        return MemoryItem, (self.name, self.label, content)


@dataclass(frozen=True)
class Source:
    """`class_names` holds, in label order, every class with an image in either split."""

    class_names: list[str]
    train: Sequence[Item]
    test: Sequence[Item] | None
    warnings: list[str]


def file_item(file: File, label: str = "") -> FileItem:
    return FileItem(file.name, label, file)


def gather(
    train: Sequence[Item],
    test: Sequence[Item] = (),
    order: Iterable[str] | None = None,
    warnings: Iterable[str] = (),
) -> Source:
    """Match the splits' classes by name and report the gaps. Held-out images alone are `train`."""
    if not train:
        train, test = test, ()
    taught, tested = ({item.label for item in split} for split in (train, test))
    present = taught | tested
    order = list(dict.fromkeys(order)) if order is not None else label_order(present)
    names = [name for name in order if name in present]
    spellings = Counter(name.casefold() for name in names)
    gaps = {
        "Classes with no images": [name for name in order if name not in present],
        "Classes with no training images": [name for name in names if name not in taught],
        "Classes with no test images": [name for name in names if test and name not in tested],
        "Separate classes whose names differ only in letter case": [
            name for name in names if spellings[name.casefold()] > 1
        ],
    }
    notes = [*warnings, *(f"{gap}: {some(found)}." for gap, found in gaps.items() if found)]
    return Source(names, train, test or None, [printable(note) for note in notes])


def class_name(label: object) -> str:
    """One spelling for a class, however the label was stored."""
    if isinstance(label, bytes):
        label = label.decode("utf-8", "surrogateescape")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    # A folder's name need not be valid UTF-8, but a class name must be.
    text = str(label).encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    return nfc(text).strip()


def label_order(names: Iterable[str]) -> list[str]:
    """By value if all are whole numbers, otherwise by name."""
    ordered = sorted(names)
    if all(name.removeprefix("-").isdecimal() for name in ordered):
        ordered.sort(key=int)
    return ordered


def split_rank(word: str) -> int | None:
    """0 for a name of the training split, 1 for test, 2 for validation."""
    names = (("train", "training"), ("test", "testing"), ("val", "valid", "validation", "dev"))
    return next((rank for rank, known in enumerate(names) if word.casefold() in known), None)


def choose_held_out(splits: dict[int, list[Item]], warnings: list[str]) -> list[Item]:
    """The test images if there are any, otherwise the validation images."""
    test, validation = splits.get(1, []), splits.get(2, [])
    if test and validation:
        warnings.append(
            f"There is a test split, so {len(validation)} validation images are unused."
        )
    return test or validation


def some(names: Sequence[object], shown: int = 8) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(str(name) for name in names[:shown]) + more
