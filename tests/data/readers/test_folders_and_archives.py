import io
import os
import pickle
import shutil
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from pictures import encoded, reds, solid, write_files

from everlearn.core.errors import InputError
from everlearn.data.images import BadImage, limits
from everlearn.data.readers import archives
from everlearn.data.sources import find_images, open_source

PETS = {"cat/a.png": 1, "cat/2024/may/B.PNG": 2, "dog/c.Jpg": 3}
PET_REDS = [("cat", 2), ("cat", 1), ("dog", 3)]
STRAYS = {
    ".ipynb_checkpoints/a.png": 9,
    "__MACOSX/cat/._a.png": b"x",
    "cat/._a.jpg": b"x",
    "cat/.DS_Store": b"x",
    "dog/Thumbs.db": b"x",
    "dog/@eaDir/c.jpg/thumb.jpg": 9,
    "README.txt": b"x",
}


def test_nested_folders_and_stray_files(tmp_path):
    source = open_source(write_files(tmp_path, PETS | STRAYS))
    assert (source.class_names, source.test, source.warnings) == (["cat", "dog"], None, [])
    assert reds(source.train) == PET_REDS


def test_splits_match_by_name_and_gaps_are_reported(tmp_path):
    files = {"Train/a/1.png": 1, "Train/b/1.png": 2, "Train/c/1.png": 3, "Train/c/x.raw": b"x"}
    files |= {"VAL/a/1.png": 4, "VAL/C/1.png": 5, "VAL/d": None, "VAL/e/1.png": 6, "VAL/x.png": 7}
    source = open_source(write_files(tmp_path, files))
    assert source.class_names == ["a", "b", "c", "e"]
    assert reds(source.test) == [("c", 5), ("a", 4), ("e", 6)]
    text = "\n".join(source.warnings)
    for expected in ("no images: d.", "no training images: e.", "no test images: b.", "x.png"):
        assert expected in text
    assert "x.raw" in text


@pytest.mark.parametrize(
    ("files", "train", "test"),
    [
        ({"bus/1.png": 1, "train/1.png": 2}, [("bus", 1), ("train", 2)], None),
        ({"bus/x/1.png": 1, "train/x/1.png": 2}, [("bus", 1), ("train", 2)], None),
        ({"train/train/1.png": 1, "test/train/1.png": 2}, [("train", 1)], [("train", 2)]),
        ({"set/train/a/1.png": 1, "set/test/a/1.png": 2}, [("a", 1)], [("a", 2)]),
        ({"train/a/1.png": 1, "val/a/1.png": 2, "test/1.png": 3}, [("a", 1)], [("a", 2)]),
        ({"train/a/1.png": 1, "val/a/1.png": 2, "test/a/1.png": 3}, [("a", 1)], [("a", 3)]),
        ({"test/a/1.png": 1}, [("a", 1)], None),
        ({"fox/day/1.png": 1, "fox/night/1.png": 2}, [("fox", 1), ("fox", 2)], None),
        ({"photos/a/1.png": 1, "photos/b/1.png": 2}, [("a", 1), ("b", 2)], None),
        ({"1.png": 1}, [("photos", 1)], None),
    ],
)
def test_which_folders_are_classes(tmp_path, files, train, test):
    source = open_source(write_files(tmp_path / "photos", files))
    assert reds(source.train) == train
    assert (source.test and reds(source.test)) == test


@pytest.mark.parametrize("label", [None, "cat"])
def test_files_of_other_kinds_are_reported_in_a_single_class_too(tmp_path, label):
    source = open_source(write_files(tmp_path, {"a.png": 1, "b.jxl": b"?"}), label)
    assert "b.jxl" in source.warnings[0]


def test_both_unicode_forms_are_one_class(tmp_path):
    files = {"train/cafe\u0301/1.png": 1, "test/caf\u00e9/1.png": 2}
    source = open_source(write_files(tmp_path, files))
    assert (source.class_names, source.warnings) == (["caf\u00e9"], [])


def test_links_are_followed_but_not_in_circles(tmp_path):
    write_files(tmp_path, {"photos/cat/a.png": 1, "elsewhere/b.png": 2})
    (tmp_path / "photos/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos/cat/up").symlink_to(tmp_path)
    (tmp_path / "photos/dog/gone.png").symlink_to(tmp_path / "nothing")
    os.mkfifo(tmp_path / "photos/cat/pipe.png")
    *good, broken = open_source(tmp_path / "photos").train
    assert reds(good) == [("cat", 1), ("dog", 2)]
    with pytest.raises(BadImage, match=r"gone\.png: No such file"):
        broken.open()


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_reads_like_its_folder_in_threads_and_workers(tmp_path, kind):
    folder = write_files(tmp_path / "in" / "march", PETS | STRAYS)
    archive = shutil.make_archive(tmp_path / "packed", kind, tmp_path / "in")
    items = pickle.loads(pickle.dumps(open_source(archive).train))
    assert reds(items) == PET_REDS
    with ThreadPoolExecutor(4) as pool:
        digests = list(pool.map(lambda item: item.digest(), items * 20))
    assert digests == [item.digest() for item in open_source(folder).train] * 20
    assert len(set(digests)) == len(find_images(archive)) == 3


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_cut_off_archive_is_an_error(tmp_path, kind):
    write_files(tmp_path / "in", PETS)
    archive = tmp_path / shutil.make_archive(tmp_path / "packed", kind, tmp_path / "in")
    content = archive.read_bytes()
    for length in {"zip": [0, 300], "tar": [0, 5120, 6200], "gztar": [200, len(content) - 4]}[kind]:
        archive.write_bytes(content[:length])
        with pytest.raises(InputError, match=f"{archive.name} is damaged"):
            open_source(archive)


def test_zip_names_from_macos_and_windows(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("cafeXX/1.png", encoded(solid(1)))
        archive.writestr("dog\\1.png", encoded(solid(2)))
    unflagged = (tmp_path / "a.zip").read_bytes().replace(b"XX/", "\u0301/".encode())
    (tmp_path / "a.zip").write_bytes(unflagged)
    assert reds(open_source(tmp_path / "a.zip").train) == [("caf\u00e9", 1), ("dog", 2)]


def test_no_member_is_written_outside_or_read_through_a_link(tmp_path):
    write_files(tmp_path, {"private.png": 9, "inside": None})
    with tarfile.open(tmp_path / "inside/a.tgz", "w:gz") as archive:
        for name in ("cat/1.png", "dog/1.png", "../escaped.png"):
            member = tarfile.TarInfo(name)
            member.size = len(content := encoded(solid(1)))
            archive.addfile(member, io.BytesIO(content))
        link = tarfile.TarInfo("cat/link.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "private.png")
        archive.addfile(link)
    before = set(tmp_path.rglob("*"))
    assert reds(open_source(tmp_path / "inside/a.tgz").train) == [("cat", 1), ("dog", 1)]
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_limits(tmp_path, monkeypatch, kind):
    write_files(tmp_path / "in", {"cat/a.png": bytes(2**20), "dog/a.png": 1})
    archive = shutil.make_archive(tmp_path / "packed", kind, tmp_path / "in")
    monkeypatch.setattr(limits, "MAX_BYTES", 2**19)
    with pytest.raises(BadImage, match="over the limit"):
        open_source(archive).train[0].open()
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 0)
    with pytest.raises(InputError, match="100 times its size"):
        open_source(archive)
    monkeypatch.setattr(archives, "MAX_MEMBERS", 1)
    with pytest.raises(InputError, match="files in one archive"):
        open_source(archive)


def test_items_still_open_after_the_working_folder_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"digits/a/1.png": 1}))
    items = open_source("digits").train  # an existing path wins over a data set's name
    monkeypatch.chdir(tmp_path / "digits")
    assert (items[0].name, reds(items)) == ("digits/a/1.png", [("a", 1)])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("cifar1000", "Did you mean 'cifar100'"),
        ("some/where", "no file or folder"),
        ("", "no file or folder"),
        ("empty", "no images in empty"),
        ("flat", "not in class folders"),
        ("book.xlsx", "Save it as CSV"),
        ("notes.txt", "names no image files"),
    ],
)
def test_mistakes_get_a_plain_message(tmp_path, monkeypatch, source, message):
    files = {"empty/cat": None, "flat/train/1.png": 1, "flat/test/1.png": 2}
    monkeypatch.chdir(write_files(tmp_path, files | {"book.xlsx": b"PK", "notes.txt": b"hello"}))
    with pytest.raises(InputError, match=message):
        open_source(source)


def test_a_name_cannot_steer_the_terminal(tmp_path):
    source = open_source(write_files(tmp_path, {"cat/\x1b[2J.png": b"x", "\x1b[2J": None}))
    with pytest.raises(BadImage) as error:
        source.train[0].open()
    assert "\x1b" not in str(error.value) + "".join(source.warnings)
