"""Sets that are published as arrays of pixels: CIFAR, SVHN, MNIST and Fashion-MNIST."""

import gzip
import io
import math
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from everlearn.core.errors import InputError
from everlearn.core.extras import require_extra
from everlearn.data.datasets.pickles import read_pickle
from everlearn.data.items import Item, MemoryItem, Source, class_name, gather
from everlearn.data.readers.files import File, Tree, base_name, read_bytes, unreadable

DIGIT_NAMES = [str(digit) for digit in range(10)]
MAX_IDX_BYTES = 2**31
_CIFAR10_NAMES = [
    *("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
]
_FASHION_NAMES = [
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag"),
    "Ankle boot",
]
_FIRST_FASHION_LABELS = [9, 0, 0, 3, 0, 2, 7, 2]


@contextmanager
def parsing(file: File) -> Iterator[None]:
    """Content that does not have the published form is damaged."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise unreadable(file, f"it has no entry {error}") from error
    except Exception as error:  # gzip, struct, NumPy and SciPy each have their own kinds
        raise unreadable(file, error) from error


def array_items(origin: str, images: np.ndarray, labels: Any, names: Sequence[str]) -> list[Item]:
    """`images` is uint8 (N, H, W) or (N, H, W, 3)."""
    labels = np.asarray(labels, np.int64).reshape(-1).tolist()
    if images.dtype != np.uint8 or len(images) != len(labels) or not labels:
        raise ValueError(f"it has {len(images)} {images.dtype} images for {len(labels)} labels")
    if min(labels) < 0 or max(labels) >= len(names):
        raise ValueError(f"its labels are not all from 0 to {len(names) - 1}")
    return [MemoryItem(f"{origin} row {i}", names[k], images[i]) for i, k in enumerate(labels)]


def read_cifar10(tree: Tree) -> Source | None:
    batches = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    present = set(map(base_name, tree.files))
    for suffix in ("", ".bin"):
        if any(batch + suffix in present for batch in batches):
            parts = [_cifar_part(tree.needed(b + suffix), _CIFAR10_NAMES, 1) for b in batches]
            return gather([item for part in parts[:5] for item in part], parts[5], _CIFAR10_NAMES)
    return None


def read_cifar100(tree: Tree) -> Source | None:
    present = set(map(base_name, tree.files))
    for suffix, meta in (("", "meta"), (".bin", "fine_label_names.txt")):
        if len(present & {f"train{suffix}", f"test{suffix}", meta}) >= 2:
            with parsing(file := tree.needed(meta)):
                listed = (
                    read_bytes(file).split() if suffix else read_pickle(file)["fine_label_names"]
                )
                names = [class_name(name) for name in listed]
            train, test = (tree.needed(split + suffix) for split in ("train", "test"))
            return gather(_cifar_part(train, names, 2), _cifar_part(test, names, 2), names)
    return None


def _cifar_part(file: File, names: Sequence[str], label_bytes: int) -> list[Item]:
    with parsing(file):
        if file.name.endswith(".bin"):  # CIFAR-100 has the coarse label first, then the fine one
            content = np.frombuffer(read_bytes(file), np.uint8)
            if len(content) % (label_bytes + 3072):
                raise ValueError("it ends in the middle of an image")
            records = content.reshape(-1, label_bytes + 3072)
            pixels, labels = records[:, label_bytes:], records[:, label_bytes - 1]
        else:
            batch = read_pickle(file)
            pixels, labels = batch["data"], batch["labels" if label_bytes == 1 else "fine_labels"]
        images = pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return array_items(file.name, images, labels, names)


def read_svhn(tree: Tree) -> Source | None:
    files = ("train_32x32.mat", "test_32x32.mat")
    if not any(map(tree.named, files)):
        return None
    train, test = (_svhn_part(file) for file in [tree.needed(name) for name in files])
    return gather(train, test, DIGIT_NAMES)


def _svhn_part(file: File) -> list[Item]:
    require_extra("research", "Reading SVHN's files")
    from scipy.io import loadmat

    with parsing(file):
        content = loadmat(io.BytesIO(read_bytes(file)), variable_names=["X", "y"])
        labels = np.where(content["y"] == 10, 0, content["y"])  # 10 stands for the digit 0
        return array_items(file.name, content["X"].transpose(3, 0, 1, 2), labels, DIGIT_NAMES)


def read_idx(tree: Tree) -> Source | None:
    """MNIST and Fashion-MNIST have the same file names, so content or folder must tell."""
    pattern = re.compile(r"(?:(.*)/)?(train|t10k)-(images|labels)[-.]idx[13]-ubyte(?:\.gz)?")
    matches = [match for key in tree.files if (match := pattern.fullmatch(key))]
    if not matches:
        return None
    if len({match[1] for match in matches if match[2] + match[3] == "trainimages"}) > 1:
        raise InputError(f"{tree.path} holds several sets of IDX files. Give the folder of one.")
    files = {(match[2], match[3]): tree.files[match[0]] for match in matches}

    def part(split: str, kind: str, dimensions: int) -> tuple[File, np.ndarray]:
        file = files.get((split, kind)) or tree.needed(f"{split}-{kind}-idx{dimensions}-ubyte.gz")
        with parsing(file):
            return file, _idx_array(read_bytes(file), dimensions)

    file, first_labels = part("train", "labels", 1)
    folder = next(p.name for p in Path(file.name).absolute().parents if p.name != "raw")
    is_fashion = first_labels[:8].tolist() == _FIRST_FASHION_LABELS or "fashion" in folder.lower()
    names = _FASHION_NAMES if is_fashion else DIGIT_NAMES
    splits = []
    for split in ("train", "t10k"):
        (file, images), (label_file, labels) = part(split, "images", 3), part(split, "labels", 1)
        with parsing(label_file):
            splits.append(array_items(file.name, images, labels, names))
    return gather(splits[0], splits[1], names)


def _idx_array(content: bytes, dimensions: int) -> np.ndarray:
    raw = io.BytesIO(content)
    stream = gzip.GzipFile(fileobj=raw) if content.startswith(b"\x1f\x8b") else raw
    if stream.read(4) != bytes([0, 0, 8, dimensions]):
        raise ValueError("it does not start like an IDX file")
    shape = struct.unpack(f">{dimensions}I", stream.read(4 * dimensions))
    count = math.prod(shape)
    if count > MAX_IDX_BYTES:
        raise ValueError(f"it claims {count:,} values, over the limit of {MAX_IDX_BYTES:,}")
    values = stream.read(count + 1)
    if len(values) != count:
        raise ValueError(f"its header promises {count:,} values")
    return np.frombuffer(values, np.uint8).reshape(shape)
