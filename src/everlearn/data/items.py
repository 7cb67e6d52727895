"""One image that has not been decoded yet, and a source: a labelled collection of them."""

import hashlib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from PIL import Image

from everlearn.core.errors import EverlearnError, OutOfMemory
from everlearn.core.log import warn
from everlearn.core.text import printable
from everlearn.data.images import BadImage, TooBright, decode
from everlearn.data.images.decoding import detached, fitting_white
from everlearn.data.images.limits import check_bytes, out_of_memory
from everlearn.data.readers.files import DiskFile, File, MemoryFile, nfc

# What comes along unseen with pasted text: spaces of other kinds, and marks of no width.
_UNSEEN = {
    **dict.fromkeys((0xA0, 0x202F, *range(0x2000, 0x200B)), " "),
    **dict.fromkeys((0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF, *range(0x202A, 0x202F))),
}


@dataclass(frozen=True, slots=True, eq=False)
class Item:
    """Picklable, and safe to use from several threads. `label` is "" where there is none.

    `open` and `digest` raise `BadImage` with a message that starts with the item's name.
    """

    name: str
    label: str
    domain: str = field(default="", kw_only=True)

    def content(self) -> Any:
        """The encoded bytes, or an image in memory."""
        raise NotImplementedError

    def open(
        self, at_least: int | None = None, white: float | None = None, quiet: bool = False
    ) -> Image.Image:
        """Upright RGB. See `decode`. Unless `quiet`, it warns of what is lost or doubtful."""
        notes: list[str] = []
        with self._named_errors():
            image = decode(self.content(), at_least, white, notes)
        for note in () if quiet else notes:
            if not (seen := _warned(PurePath(self.name).parent, note[:12])):
                seen.append(note)
                warn(f"{self.name} {note}. Others like it in its folder are not named.")
        return image

    def digest(self) -> bytes:
        """SHA-256 of the encoded bytes, or of the pixels of an image in memory."""
        with self._named_errors():
            content = self.content()
            return (
                hashlib.sha256(content).digest() if isinstance(content, bytes) else _hash(content)
            )

    def pixel_digest(self) -> bytes:
        """The digest that this image has as an array, which its lossless copies share."""
        with self._named_errors():
            return _hash(self.content())

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, OutOfMemory) as error:
            raise out_of_memory(self.name) from error
        except TooBright as error:
            raise TooBright(printable(f"{self.name}: {error}")) from error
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
                content = detached(content)
        except (MemoryError, OutOfMemory):
            raise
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


def _hash(content: Any) -> bytes:
    image = decode(content)
    return hashlib.sha256(b"%d %d " % image.size + image.tobytes()).digest()


@lru_cache(maxsize=1024)
def _warned(folder: PurePath, kind: str) -> list[str]:
    return []


def choose_white(items: Sequence[Item]) -> float | None:
    """One white level for all of these images, or None if the usual ones suit them.

    It is the smallest common range that holds all the high-bit images.
    """

    def levels(chosen: Sequence[Item]) -> Iterator[float]:
        for item in chosen:
            with suppress(BadImage), item._named_errors():
                yield fitting_white(item.content()) or 0

    # A JPEG never has more than 8 bits, so most collections need no look at all.
    items = [item for item in items if not item.name.lower().endswith((".jpg", ".jpeg"))]
    sampled = max(levels(items[:: max(1, len(items) // 16)]), default=0)
    if sampled in (0, 65535):
        return None
    return level if (level := max(levels(items))) != 65535 else None


def is_missing(item: Item) -> bool:
    """Whether it stands for a file that a list names and that is not there."""
    file = getattr(item, "file", None)
    if isinstance(file, DiskFile):
        return not os.path.exists(file.path)  # noqa: PTH110
    return isinstance(file, MemoryFile) and file.content is None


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
    gaps = {
        "Classes with no images": [name for name in order if name not in present],
        "Classes with no training images": [name for name in names if name not in taught],
        "Classes with no test images": [name for name in names if test and name not in tested],
        "Separate classes whose names look alike": [
            " and ".join(map(repr, group)) for group in lookalikes(names)
        ],
    }
    notes = [*warnings, *(f"{gap}: {some(found)}." for gap, found in gaps.items() if found)]
    return Source(names, train, test or None, [printable(note) for note in notes])


def lookalikes(names: Iterable[str]) -> list[list[str]]:
    """Groups such as "Coffee mug" and "coffee_mug". Only the user knows if they are one class."""
    groups = defaultdict(list)
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        groups[re.sub(r"(?<=.)[\s_-]+", " ", plain)].append(name)
    return [group for group in groups.values() if len(group) > 1]


def class_name(label: object) -> str:
    """One spelling for a class, however the label was stored."""
    if isinstance(label, bytes):
        label = label.decode("utf-8", "surrogateescape")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    # A folder's name need not be valid UTF-8, but a class name must be.
    text = str(label).encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    return nfc(text.translate(_UNSEEN)).strip()


def distinct_names(labels: Iterable[object]) -> list[str]:
    """By label number. ImageNet's two cranes, bird and machine, are `crane 134` and `crane 517`."""
    names = [class_name(label) for label in labels]
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} {number}" for number, name in enumerate(names)]


def label_order(names: Iterable[str]) -> list[str]:
    """By value if all are whole numbers, otherwise by name."""
    ordered = sorted(names)
    if all(re.fullmatch(r"-?\d{1,100}", name) for name in ordered):
        ordered.sort(key=int)
    return ordered


def some(names: Sequence[object], shown: int = 8) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(str(name) for name in names[:shown]) + more
