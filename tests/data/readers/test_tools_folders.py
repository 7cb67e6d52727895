"""Folders that tools make are never classes."""

import shutil

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pictures import encoded, reds, write_files
from PIL import Image

from everlearn.core.errors import InputError
from everlearn.data.folder_names import class_of_folder, folder_name, means_no_label
from everlearn.data.items import class_name, lookalikes
from everlearn.data.readers.files import is_hidden
from everlearn.data.readers.mvtec import find_products
from everlearn.data.sources import find_images, open_source

PETS = {"cat/a.png": 1, "dog/b.png": 2}
PET_REDS = [("cat", 1), ("dog", 2)]
SQUARE = np.pad(np.full((20, 20), 255, np.uint8), 22)
MASK = encoded(Image.fromarray(SQUARE))


@pytest.mark.parametrize(
    "folder",
    [
        *("#snapshot", "#recycle", "@Recycle", "@Recently-Snapshot", "@__thumb", "~snapshot"),
        *("$RECYCLE.BIN", "RECYCLER", "Network Trash Folder", "@eaDir", "@SynoDrive"),
    ],
)
def test_a_network_drives_folders_are_hidden(tmp_path, folder):
    source = open_source(write_files(tmp_path, PETS | {f"{folder}/2026/x.png": 9}))
    assert (reds(source.train), source.warnings) == (PET_REDS, [])


@pytest.mark.parametrize(
    "name",
    [
        *("#1", "$5", "@", "trash", "recycled", "Recycle Bin", "none", "mask", "Unknown"),
        *("RECYCLED", "#thumbsup", "#trash", "TrashBox", "@synonym"),
    ],
)
def test_real_classes_with_similar_names_stay(tmp_path, name):
    source = open_source(write_files(tmp_path, PETS | {f"{name}/a.png": 3}))
    assert sorted(reds(source.train)) == sorted([*PET_REDS, (name, 3)])


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("no_label/x.png", 9),
        ("_unlabeled/x.png", 9),
        ("Unlabeled/x.png", 9),
        ("unknown/x.png", 9),
        ("Recycle Bin/cat/x.png", 9),
        ("trashbox/cat/x.png", 9),
        ("backup/monday/dog/b.png", 9),
        ("small/dog/b.jpg", 9),
        ("mask/x.png", MASK),
        ("labels/a.png", MASK),
        ("ground_truth/a.png", encoded(Image.fromarray(SQUARE // 255))),
        ("cat/Masks/a.jpg", encoded(Image.fromarray(SQUARE), "JPEG")),
        ("cat/a_mask.png", MASK),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_left_out_is_reported(tmp_path, path, content):
    source = open_source(write_files(tmp_path, PETS | {path: content}))
    assert (reds(source.train), source.class_names) == (PET_REDS, ["cat", "dog"])
    [warning] = source.warnings
    assert path.partition("/")[0] in warning


def test_classes_that_only_resemble_masks_or_copies_stay(tmp_path):
    files = PETS | {"shipping label/x.png": MASK, "young/cat/y.png": 3, "young/dog/z.png": 4}
    source = open_source(write_files(tmp_path, files))
    assert source.class_names == ["cat", "dog", "shipping label", "young"]


def test_numbered_sessions_in_numbered_classes_are_not_copies(tmp_path):
    files = {"1/a.png": 1, "2/1/a.png": 2}
    assert reds(open_source(write_files(tmp_path, files)).train) == [("1", 1), ("2", 2)]


def test_a_sorted_inbox_gives_its_labels_back(tmp_path):
    labels = [None, "a/b", "unknown", "no_label", "#recycle", "Sun flower.", "100% wool"]
    write_files(tmp_path, {f"{folder_name(label)}/a.png": 1 for label in labels})
    assert open_source(tmp_path).class_names == sorted(labels[1:])
    for part in ("a%2Fb", "a%2Fb/a.png"):
        assert open_source(tmp_path / part).class_names == ["a/b"]
    for part in ("unknown", "unknown/a.png"):
        with pytest.raises(InputError, match="--label"):
            open_source(tmp_path / part)
    assert open_source(tmp_path / "unknown", "other").class_names == ["other"]


@given(st.text("./\\%20Fa~$ :é", min_size=1, max_size=12).map(class_name).filter(bool))
@example("con")
def test_any_class_comes_back_from_its_folder(label):
    name = folder_name(label)
    assert class_of_folder(name) == label
    assert not is_hidden(name) and not means_no_label(name)


def test_names_that_look_the_same():
    assert {class_name(name) for name in ("a b", "a\xa0b", "\ufeffa\u202fb\u200b ")} == {"a b"}
    assert lookalikes(["Coffee mug", "1", "-1", "coffee_mug"]) == [["Coffee mug", "coffee_mug"]]


BOTTLE = {
    "train/good/000.png": 1,
    "test/good/000.png": 2,
    "test/crack/000.png": 3,
    "test/crack/001.png": 4,
    "ground_truth/crack/000_mask.png": 5,
}


def test_one_product_or_several_on_disk_or_packed(tmp_path):
    files = {f"{name}/{key}": red for name in ("bottle", "nut") for key, red in BOTTLE.items()}
    folder = write_files(tmp_path / "all", files | {"license.txt": b"x"})
    archive = shutil.make_archive(tmp_path / "a", "gztar", tmp_path, "all")
    for source, count in ((folder / "bottle", 1), (folder, 2), (archive, 2)):
        products = find_products(source)
        assert [product.name for product in products] == ["bottle", "nut"][:count]
        assert reds(products[0].train) == [("bottle", 1)]
        test = products[0].test
        assert [red for _, red in reds(each.item for each in test)] == [3, 4, 2]
        assert [each.defective for each in test] == [True, True, False]
        assert (reds([test[0].mask]), test[1].mask, test[2].mask) == ([("", 5)], None, None)


def test_other_layouts_hold_no_products(tmp_path):
    assert find_products(write_files(tmp_path / "a", PETS)) == []
    assert find_products(write_files(tmp_path / "b", BOTTLE | {"train/bad/0.png": 1})) == []


def test_mvtecs_masks_are_never_taught(tmp_path):
    write_files(tmp_path, BOTTLE)
    assert reds(open_source(tmp_path).train) == [("good", 1)]
    for items in (open_source(tmp_path, "bottle").train, find_images(tmp_path)):
        assert sorted(red for _, red in reds(items)) == [1, 2, 3, 4]


def test_real_products(real_data):
    bottle, *others = find_products(real_data / "defects")
    assert (bottle.name, len(bottle.train), len(bottle.test), len(others)) == ("bottle", 48, 83, 6)
    assert all(each.defective == (each.mask is not None) for each in bottle.test)
