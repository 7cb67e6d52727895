"""MVTec AD's layout: PRODUCT/train/good, PRODUCT/test/KIND and PRODUCT/ground_truth/KIND."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from everlearn.data.folder_names import class_of_folder
from everlearn.data.images import is_image_name
from everlearn.data.items import Item, file_item
from everlearn.data.readers.files import File, Tree
from everlearn.data.sources import list_source

GOOD = ("good", "ok", "normal")
_PARTS = ("train", "test", "ground_truth")

_Part = list[tuple[str, str, File]]  # each image's kind, its path below that folder, and its file


@dataclass(frozen=True)
class Example:
    item: Item
    kind: str  # its folder's name, such as "good" or "scratch"
    defective: bool
    mask: Item | None  # its `name` is the path, and it also opens inside an archive


@dataclass(frozen=True)
class Product:
    """Every item has the product's name as its label."""

    name: str
    train: list[Item]
    test: list[Example]


def find_products(source: str | Path) -> list[Product]:
    """The one product, or all products, in a folder or an archive. Empty for another layout."""
    tree = list_source(source)
    found: dict[str, dict[str, _Part]] = defaultdict(lambda: defaultdict(list))
    for key, file in tree.files.items():
        names = key.split("/")
        at = next((i for i, name in enumerate(names[:-2]) if name.lower() in _PARTS), None)
        if at is not None and is_image_name(key):
            image = names[at + 1], "/".join(names[at + 2 :]), file
            found["/".join(names[:at])][names[at].lower()].append(image)
    kinds = {kind.lower() for parts in found.values() for kind, _, _ in parts["train"]}
    if not kinds or not kinds.issubset(GOOD):
        return []
    short = {folder: folder.rpartition("/")[2] or _own_name(tree) for folder in found}
    uses = Counter(short.values())
    return [
        _product(class_of_folder(name if uses[name] == 1 else folder or name), found[folder])
        for folder, name in short.items()
    ]


def _own_name(tree: Tree) -> str:
    return tree.path.stem.removesuffix(".tar") if tree.packed else tree.path.resolve().name


def _product(name: str, parts: dict[str, _Part]) -> Product:
    masks = {
        (kind, _stem(path).removesuffix("_mask")): file_item(file)
        for kind, path, file in parts["ground_truth"]
    }
    test = []
    for kind, path, file in parts["test"]:
        mask = masks.get((kind, _stem(path)))
        test.append(Example(file_item(file, name), kind, kind.lower() not in GOOD, mask))
    return Product(name, [file_item(file, name) for _, _, file in parts["train"]], test)


def _stem(path: str) -> str:
    return path.rpartition(".")[0]
