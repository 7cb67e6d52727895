"""Python data: paths, PIL images, arrays, tensors, and data sets of (image, label)."""

import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from PIL import Image

from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.data.items import Item, MemoryItem, Source, class_name, file_item, gather
from everlearn.data.readers.files import DiskFile

_IMAGE_KEYS, _LABEL_KEYS = ("image", "img"), ("label", "fine_label")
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


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def as_images(data: Any) -> Iterable[Any]:
    """One image as a list of one, and a collection as it is."""
    if is_path(data) or isinstance(data, Image.Image | bytes | bytearray) or hasattr(data, "read"):
        return [data]
    if _is_a(data, "Dataset") and not _is_a(data, "IterableDataset") and hasattr(data, "__len__"):
        return _examples(data)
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
    if hasattr(image, "read"):  # an open file, such as an upload
        image = image.read()
    return MemoryItem(f"image {index}", label, image)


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
        dataset = list(as_images(dataset))
    classes = _classes(dataset)
    items = []
    for item, label in zip(_examples(dataset), _labels(dataset), strict=True):
        text = label_text(label)
        if classes and not isinstance(label, str) and text.isdecimal() and int(text) < len(classes):
            text = classes[int(text)]
        items.append(replace(item, label=text))
    present = {item.label for item in items}
    in_order = classes and present <= set(classes)
    return gather(items, order=[name for name in classes if name in present] if in_order else None)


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
        example = [example[k] for k in (*_IMAGE_KEYS, *_LABEL_KEYS) if k in example]
    if not isinstance(example, tuple | list) or len(example) < 2:
        raise _no_labels()
    return example[0], example[1]


def _is_a(data: Any, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(data).__mro__)


def _whole(dataset: Any) -> tuple[Any, list[int]]:
    """The data set that torch's subsets were cut from, and which of its examples they hold."""
    if type(dataset).__name__ != "Subset":
        return dataset, list(range(len(dataset)))
    whole, rows = _whole(dataset.dataset)
    return whole, [rows[index] for index in dataset.indices]


def _examples(dataset: Any) -> list[Item]:
    """A data set's images, without labels. None is loaded yet."""
    whole, rows = _whole(dataset)
    if _indexed_by(whole) != "DatasetFolder":
        return [_Example(f"image {index}", "", dataset, index) for index in range(len(rows))]
    paths = [str(whole.samples[row][0]) for row in rows]
    if whole.transform is None and getattr(whole.loader, "__name__", "") == "default_loader":
        # As files, they are the same images as when their folder is given.
        return [file_item(DiskFile.at(path)) for path in paths]
    return [_Example(path, "", dataset, index) for index, path in enumerate(paths)]


def _indexed_by(dataset: Any) -> str | None:
    """The torchvision class whose `__getitem__` the data set uses, if it uses one."""
    method = type(dataset).__getitem__
    from_torchvision = getattr(method, "__module__", "").startswith("torchvision.")
    return method.__qualname__.partition(".")[0] if from_torchvision else None


def _labels(dataset: Any) -> Iterable[Any]:
    """Reading a list of labels saves decoding every image, where it is known to be in step."""
    whole, rows = _whole(dataset)
    kind = _indexed_by(whole)
    if kind == "DatasetFolder" and whole.target_transform is None:
        return [whole.samples[row][1] for row in rows]
    if kind in ("CIFAR10", "MNIST") and whole.target_transform is None:
        return [whole.targets[row] for row in rows]
    return (_pair(dataset[index])[1] for index in range(len(dataset)))


def _classes(dataset: Any) -> list[str]:
    dataset, _ = _whole(dataset)
    if getattr(dataset, "target_transform", None) is not None:
        return []  # the numbers may no longer index the names
    names = getattr(dataset, "classes", None)
    if isinstance(features := getattr(dataset, "features", None), Mapping):
        names = getattr(features.get("label", features.get("fine_label")), "names", None)
    if not isinstance(names, list | tuple):
        return []
    return [class_name(name[0] if isinstance(name, tuple) else name) for name in names]
