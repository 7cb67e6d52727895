"""Python data: paths, PIL images, arrays, tensors, and data sets of (image, label)."""

import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from PIL import Image

from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.data.files import DiskFile
from everlearn.data.items import Item, MemoryItem, Source, class_name, file_item, gather

_dataset_lock = threading.Lock()  # nothing says that a caller's data set is thread-safe


@dataclass(frozen=True, slots=True, eq=False)
class _Example(MemoryItem):
    """`image` is the whole data set, which is asked for this example only when it is needed."""

    index: int

    def content(self) -> Any:
        with _dataset_lock:
            image = _pair(self.image[self.index])[0]
        return image_item(image, self.index).content()


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def as_images(data: Any) -> Iterable[Any]:
    """One image as a list of one, and a collection as it is."""
    if is_path(data) or isinstance(data, Image.Image | bytes | bytearray):
        return [data]
    shape = tuple(data.shape) if hasattr(data, "dtype") else ()
    if len(shape) == 2 or (len(shape) == 3 and {shape[0], shape[2]} & {1, 3, 4}):
        return [data]
    if isinstance(data, Iterable):
        return data
    if hasattr(data, "__getitem__") and hasattr(data, "__len__"):
        return (data[index] for index in range(len(data)))
    raise InputError(f"Expected paths, PIL images or arrays, not {type(data).__name__}.")


def image_item(image: Any, index: int, label: str = "") -> Item:
    if is_path(image):
        return file_item(DiskFile.at(user_path(image)), label)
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
    if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__") or _streams(dataset):
        dataset = list(as_images(dataset))
    samples = dataset.samples if _indexed_by(dataset) == "DatasetFolder" else None
    classes = _classes(dataset)
    items = []
    for index, label in enumerate(_labels(dataset)):
        text = label_text(label)
        if classes and not isinstance(label, str) and text.isdecimal() and int(text) < len(classes):
            text = classes[int(text)]
        name = str(samples[index][0]) if samples else f"image {index}"
        items.append(_Example(name, text, dataset, index))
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
        example = [example[k] for k in ("image", "img", "label", "fine_label") if k in example]
    if not isinstance(example, tuple | list) or len(example) < 2:
        raise _no_labels()
    return example[0], example[1]


def _streams(dataset: Any) -> bool:
    return any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__)


def _indexed_by(dataset: Any) -> str | None:
    """The torchvision class whose `__getitem__` the data set uses, if it uses one."""
    method = type(dataset).__getitem__
    from_torchvision = getattr(method, "__module__", "").startswith("torchvision.")
    return method.__qualname__.partition(".")[0] if from_torchvision else None


def _labels(dataset: Any) -> Iterable[Any]:
    """Reading a list of labels saves decoding every image, where it is known to be in step."""
    kind = _indexed_by(dataset)
    if kind == "DatasetFolder" and dataset.target_transform is None:
        return [label for _, label in dataset.samples]
    if kind in ("CIFAR10", "MNIST") and dataset.target_transform is None:
        return dataset.targets
    return (_pair(dataset[index])[1] for index in range(len(dataset)))


def _classes(dataset: Any) -> list[str]:
    while type(dataset).__name__ == "Subset":
        dataset = dataset.dataset
    if getattr(dataset, "target_transform", None) is not None:
        return []  # the numbers may no longer index the names
    names = getattr(dataset, "classes", None)
    if isinstance(features := getattr(dataset, "features", None), Mapping):
        names = getattr(features.get("label", features.get("fine_label")), "names", None)
    if not isinstance(names, list | tuple):
        return []
    return [class_name(name[0] if isinstance(name, tuple) else name) for name in names]
