"""Python data: paths, PIL images, arrays, tensors, and data sets of (image, label)."""

import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from PIL import Image

from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.data.items import (
    Item,
    MemoryItem,
    Source,
    class_name,
    distinct_names,
    file_item,
    gather,
)
from everlearn.data.readers.columns import HEADINGS
from everlearn.data.readers.files import DiskFile, MemoryFile

_IMAGE_KEYS, _LABEL_KEYS = ("image", "img"), HEADINGS["label"]
_dataset_lock = threading.Lock()  # nothing says that a caller's data set is thread-safe


@dataclass(frozen=True, slots=True, eq=False)
class _Example(MemoryItem):
    """`image` is the whole data set, which is asked for this example only when it is needed."""

    index: int

    def content(self) -> Any:
        with _dataset_lock:
            example = self.image[self.index]
        image = example[0] if isinstance(example, tuple | list) else example
        return image_item(image, self.index).content()


class _Streamed(list):
    """The examples of a data set that can be read only once, with its class names."""

    features: Any = None


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def as_images(data: Any) -> Iterable[Any]:
    """One image as a list of one, and a collection as it is."""
    if is_path(data) or isinstance(data, Image.Image | bytes | bytearray) or hasattr(data, "read"):
        return [data]
    if _is_a(data, "Dataset") and not _is_a(data, "IterableDataset") and hasattr(data, "__len__"):
        return [_example(*origin, index) for index, origin in enumerate(_origins(data))]
    shape = tuple(data.shape) if hasattr(data, "dtype") else ()
    if len(shape) == 2 or (len(shape) == 3 and {shape[0], shape[2]} & {1, 3, 4}):
        return [data]
    if isinstance(data, Iterable):
        return data
    if hasattr(data, "__getitem__") and hasattr(data, "__len__"):
        return (data[index] for index in range(len(data)))
    raise InputError(f"Expected paths, PIL images or arrays, not {type(data).__name__}.")


def image_item(image: Any, index: int, label: str = "") -> Item:
    if isinstance(image, Item):
        return replace(image, label=label)
    if isinstance(image, Mapping):
        image = next((image[key] for key in _IMAGE_KEYS if key in image), image)
    if is_path(image):
        return file_item(DiskFile.at(user_path(image)), label)
    if hasattr(image, "read"):
        return file_item(memory_file(image, index), label)
    return MemoryItem(f"image {index}", label, image)


def memory_file(stream: Any, index: int = 0) -> MemoryFile:
    """The whole content of an open binary file, such as an upload, under its name if it has one."""
    name: Any = getattr(stream, "filename", None) or getattr(stream, "name", None)
    name = os.fspath(name) if is_path(name) else f"image {index}"
    try:
        if getattr(stream, "seekable", bool)():
            stream.seek(0)
        content = stream.read()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {name}. Give a file that is open in binary mode.") from error
    if not isinstance(content, bytes):
        raise InputError(f"Cannot read {name}. Give a file that is open in binary mode.")
    return MemoryFile(name, content)


def read_labelled(images: Any, labels: Any) -> Source:
    names = [label_text(label) for label in labels]
    is_stack = len(names) > 1 and getattr(images, "ndim", 0) == 3 and len(images) == len(names)
    images = list(images if is_stack else as_images(images))
    if len(images) != len(names):
        raise InputError(f"Got {len(images)} images but {len(names)} labels. Give one for each.")
    return gather([image_item(image, i, names[i]) for i, image in enumerate(images)])


def read_dataset(dataset: Any) -> Source:
    """A torch or Hugging Face data set, or any collection of (image, label)."""
    if hasattr(dataset, "ndim") or isinstance(dataset, Mapping | Image.Image):
        raise _no_labels()
    if _is_a(dataset, "DataLoader"):
        raise InputError("Give the data set, not its loader: loader.dataset.")
    indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if not indexed or _is_a(dataset, "IterableDataset"):
        streamed, dataset = dataset, _Streamed(as_images(dataset))
        dataset.features = getattr(streamed, "features", None)
    if isinstance(dataset, list | tuple) and dataset and _is_a(dataset[0], "Dataset"):
        raise InputError(
            "This is a list of data sets. Join them with ConcatDataset or, to make each a task "
            "of a run, with everlearn.Stream.from_datasets."
        )
    origins = _origins(dataset)
    classes = {id(whole): _classes(whole) for whole in {id(w): w for w, _ in origins}.values()}
    items = []
    for index, (whole, row) in enumerate(origins):
        label, names = _label(whole, row), classes[id(whole)]
        text = "" if label is None else label_text(label)
        if not text or (text == "-1" and names and not isinstance(label, str)):
            continue  # Hugging Face's marks for an image without a label
        if not isinstance(label, str) and text.isdecimal() and int(text) < len(names):
            text = names[int(text)]
        items.append(replace(_example(whole, row, index), label=text))
    warnings = []
    if unlabelled := len(origins) - len(items):
        warnings.append(f"Ignored {unlabelled:,} images without a label.")
    if any(classes.values()) and not all(classes.values()):
        warnings.append(
            "Some of the joined data sets have no class names, so their numbers are the names."
        )
    present = {item.label for item in items}
    order = [name for names in classes.values() for name in names if name in present]
    return gather(items, order=order if present == set(order) else None, warnings=warnings)


def label_text(label: Any) -> str:
    if hasattr(label, "tolist"):
        label = label.tolist()
    while isinstance(label, list) and len(label) == 1:
        label = label[0]
    usable = isinstance(label, str | bytes | int | float) and label == label  # not NaN
    if not usable or not class_name(label):
        raise InputError(f"A label must be a name or a number, not {label!r:.60}.")
    return class_name(label)


def _no_labels() -> InputError:
    return InputError("The images have no labels. Pass labels=[...], or pairs of (image, label).")


def _pair(example: Any) -> tuple[Any, Any]:
    if isinstance(example, Mapping):
        keys = _first_key(example, _IMAGE_KEYS), _first_key(example, _LABEL_KEYS)
        example = [example[key] for key in keys if key]
    if not isinstance(example, tuple | list) or len(example) < 2:
        raise _no_labels()
    return example[0], example[1]


def _first_key(example: Mapping[str, Any], keys: Iterable[str]) -> str:
    return next((key for key in keys if key in example), "")


def _is_a(data: Any, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(data).__mro__)


def _origins(dataset: Any) -> list[tuple[Any, int]]:
    """For each example, the data set and row that torch's subsets and joins took it from."""
    kind = type(dataset).__name__
    if kind == "Subset":
        origins = _origins(dataset.dataset)
        return [origins[index] for index in dataset.indices]
    if kind == "ConcatDataset":
        return [origin for part in dataset.datasets for origin in _origins(part)]
    return [(dataset, row) for row in range(len(dataset))]


def _example(whole: Any, row: int, index: int) -> Item:
    """Without its label, and not loaded yet."""
    if _indexed_by(whole) != "DatasetFolder":
        return _Example(f"image {index}", "", whole, row)
    path = str(whole.samples[row][0])
    if whole.transform is None and getattr(whole.loader, "__name__", "") == "default_loader":
        # As files, they are the same images as when their folder is given.
        return file_item(DiskFile.at(path))
    return _Example(path, "", whole, row)


def _indexed_by(dataset: Any) -> str | None:
    """The torchvision class whose `__getitem__` the data set uses, if it uses one."""
    method = type(dataset).__getitem__
    from_torchvision = getattr(method, "__module__", "").startswith("torchvision.")
    return method.__qualname__.partition(".")[0] if from_torchvision else None


def _label(dataset: Any, row: int) -> Any:
    """Reading a list of labels saves decoding every image, where it is known to be in step."""
    kind = _indexed_by(dataset)
    if kind == "DatasetFolder" and dataset.target_transform is None:
        return dataset.samples[row][1]
    if kind in ("CIFAR10", "MNIST") and dataset.target_transform is None:
        return dataset.targets[row]
    return _pair(dataset[row])[1]


def _classes(dataset: Any) -> list[str]:
    if getattr(dataset, "target_transform", None) is not None:
        return []  # the numbers may no longer index the names
    names = getattr(dataset, "classes", None)
    if isinstance(features := getattr(dataset, "features", None), Mapping):
        feature = features.get(_first_key(features, _LABEL_KEYS))
        names = getattr(getattr(feature, "feature", feature), "names", None)
    if not isinstance(names, list | tuple):
        return []
    return distinct_names(name[0] if isinstance(name, tuple) else name for name in names)
