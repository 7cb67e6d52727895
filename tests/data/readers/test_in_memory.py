import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pictures import encoded, reds, solid, write_files
from torch.utils.data import Subset, TensorDataset

from everlearn.core.errors import InputError
from everlearn.data.images import BadImage
from everlearn.data.sources import find_images, open_source

STACK = np.stack([np.asarray(solid(red)) for red in (1, 2, 3, 4)])
TENSORS = torch.from_numpy(STACK).permute(0, 3, 1, 2) / 255
IDS = [7, 3, 42, 10]


def test_labels_stay_with_their_images(tmp_path):
    mixed = [write_files(tmp_path, {"a.png": 1}) / "a.png", solid(2), STACK[2], encoded(solid(4))]
    for source in (
        open_source(mixed, IDS),
        open_source(STACK, np.array(IDS, float)),
        open_source(STACK[..., 0], IDS),
        open_source(TENSORS, torch.tensor(IDS)),
        open_source(TensorDataset(TENSORS, torch.tensor(IDS))),
        open_source(zip(mixed, IDS, strict=True)),
        open_source([{"image": image, "label": k} for image, k in zip(STACK, IDS, strict=True)]),
    ):
        assert source.class_names == ["3", "7", "10", "42"]
        assert reds(source.train) == [("7", 1), ("3", 2), ("42", 3), ("10", 4)]


def test_one_image_or_one_label(tmp_path):
    write_files(tmp_path, {"x/a.png": 1})
    for image in (solid(1), STACK[0], TENSORS[0], tmp_path / "x/a.png", [STACK[0]]):
        assert reds(open_source(image, "cat").train) == [("cat", 1)]
        assert reds(open_source(image, ["cat"]).train) == [("cat", 1)]
    assert reds(open_source(tmp_path, "cat").train) == [("cat", 1)]


def test_image_folder_gives_its_class_names(tmp_path):
    from torchvision.datasets import ImageFolder

    write_files(tmp_path, {"cat/a.png": 1, "dog/a.png": 2, "dog/b.png": b"junk"})
    *good, bad = open_source(ImageFolder(tmp_path)).train
    assert reds(good) == [("cat", 1), ("dog", 2)]
    with pytest.raises(BadImage, match=r"dog/b\.png"):
        bad.open()
    assert reds(open_source(Subset(ImageFolder(tmp_path), [1])).train) == [("dog", 2)]
    swapped = Subset(ImageFolder(tmp_path, target_transform=lambda label: 1 - label), [0, 1])
    assert reds(open_source(swapped).train) == [("1", 1), ("0", 2)]


class Examples(list):
    """As much of a Hugging Face data set as is read."""

    def __init__(self, column, labels, names):
        super().__init__({"image": solid(red), column: label} for red, label in enumerate(labels))
        self.features = {"image": None, column: SimpleNamespace(names=names)}


class IterableDataset(Examples):
    pass


@pytest.mark.parametrize("kind", [Examples, IterableDataset])
@pytest.mark.parametrize("column", ["label", "labels", "category"])
def test_hugging_faces_label_numbers(kind, column):
    source = open_source(kind(column, [2, -1, 0, None, 1], ["crane", "cat", "crane"]))
    assert reds(source.train) == [("crane 2", 0), ("crane 0", 2), ("cat", 4)]
    assert len(source.warnings) == 1


def test_minus_one_is_a_class_where_numbers_have_no_names():
    assert open_source([(solid(1), -1), (solid(2), 1)]).class_names == ["-1", "1"]


def test_an_item_pickles_without_its_data_set():
    dataset = TensorDataset(torch.rand(500, 3, 8, 8), torch.zeros(500))
    for item in (open_source(dataset).train[3], open_source(*dataset.tensors).train[3]):
        assert len(content := pickle.dumps(item)) < 2000
        assert pickle.loads(content).digest() == item.digest()


def test_digest_follows_the_pixels():
    forms = [solid(1), STACK[0], TENSORS[0], solid(2), solid(1, (4, 16))]
    digests = [item.digest() for item in find_images(forms)]
    assert len(set(digests[:3])) == 1 and len(set(digests)) == 3


def test_find_images(tmp_path):
    write_files(tmp_path, {"in/b/c/1.png": 2, "in/a.png": 1, "in/.x.png": 9, "scan": 3, "no": None})
    found = find_images([tmp_path / "in", str(tmp_path / "scan"), solid(4)])
    assert reds(found) == reds(find_images(STACK)) == [("", red) for red in (1, 2, 3, 4)]
    for name, message in (("no", "There are no JPEG"), ("gone", "no file or folder")):
        with pytest.raises(InputError, match=message):
            find_images(tmp_path / name)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (STACK, [1, 2], "4 images but 2 labels"),
        (STACK, None, "have no labels"),
        ([solid(1)], None, "have no labels"),
        ([solid(1)], [None], "not None"),
        ([solid(1)], [" "], "must be a name"),
        ([solid(1)], [[0, 1]], "must be a name"),
        ([], [], "no labelled images"),
        (5, None, "not int"),
    ],
    ids=range(8),
)
def test_mistakes(images, labels, message):
    with pytest.raises(InputError, match=message):
        open_source(images, labels)
