import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from filelock import FileLock
from pictures import encoded, solid, write_files, write_parquet

from everlearn.cli import main
from everlearn.core.errors import EverlearnError, InputError
from everlearn.data.cache import builder, load_dataset
from everlearn.data.cache import file as cache_file

FILES = {"train/b/1.png": 1, "train/a/1.png": 2, "train/a/2.png": 3, "test/b/1.png": 4}
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setenv("EVERLEARN_CACHE", str(tmp_path / "cache"))
    return write_files(tmp_path / "photos", FILES)


@pytest.fixture
def builds(monkeypatch):
    calls, build = [], builder.Builder.write
    monkeypatch.setattr(builder.Builder, "write", lambda *given: calls.append(1) or build(*given))
    return calls


def cached_files(photos):
    return [p for p in (photos.parent / "cache/decoded").iterdir() if p.suffix != ".lock"]


def content(split):
    return list(zip(split.labels.tolist(), split.images[:, 0, 0, 0].tolist(), strict=True))


def test_decodes_once_into_a_memory_map(photos, builds, monkeypatch):
    monkeypatch.chdir(photos / "train")
    for data in (load_dataset(str(photos)), load_dataset("..")):
        assert data.class_names == ["a", "b"]
        assert (content(data.train), content(data.test)) == ([(0, 2), (0, 3), (1, 1)], [(1, 4)])
        assert isinstance(data.train.images, np.memmap) and data.train.labels.dtype == np.int64
        assert data.train.images.shape == (3, 3, 8, 8)
    assert len(builds) == 1


def test_size(photos):
    assert load_dataset(photos, size=5).test.images.shape == (1, 3, 5, 5)
    write_files(photos, {"test/b/2.jpg": encoded(solid(0, (16, 16)), "JPEG")})
    data = load_dataset(photos)
    assert data.train.images.shape == (3, 3, 128, 128)
    assert content(data.train) == [(0, 2), (0, 3), (1, 1)]
    with pytest.raises(InputError, match="size must be"):
        load_dataset(photos, size=0)


def test_changes_are_noticed_and_a_running_reader_is_undisturbed(photos):
    path = photos / "train/b/1.bmp"
    (photos / "train/b/1.png").unlink()
    path.write_bytes(encoded(solid(1), "BMP"))
    first, before = load_dataset(photos), path.stat()
    path.write_bytes(encoded(solid(9), "BMP"))  # the same length
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = load_dataset(photos)
    assert (content(first.train)[2], content(second.train)[2]) == ((1, 1), (1, 9))
    (photos / "train/a").rename(photos / "train/c")
    assert load_dataset(photos).class_names == ["b", "c"]
    assert len(cached_files(photos)) == 1


def test_a_change_to_a_listed_image_is_noticed(photos):
    table = write_files(photos.parent, {"a.csv": b"photos/train/a/1.png,cat\n"}) / "a.csv"
    assert content(load_dataset(table).train) == [(0, 2)]
    write_files(photos, {"train/a/1.png": encoded(solid(9), "BMP")})
    assert content(load_dataset(table).train) == [(0, 9)]


def test_the_fingerprint_follows_the_content_not_the_place(photos, tmp_path):
    fingerprint = load_dataset(photos).fingerprint
    write_parquet(tmp_path / "p/train.parquet", [2, 3, 1], label=["a", "a", "b"])
    write_parquet(tmp_path / "p/test.parquet", [4], label=["b"])
    for copy in (shutil.make_archive(tmp_path / "a", "zip", photos), tmp_path / "p"):
        assert load_dataset(copy).fingerprint == fingerprint
    write_parquet(tmp_path / "p/test.parquet", [4], label=["a"])
    assert load_dataset(tmp_path / "p").fingerprint != fingerprint


def test_the_fingerprint_that_stored_runs_recorded_still_holds(photos):
    index, pixels = cache_file.read(FIXTURES / "cache-v2.pixels")
    assert (index.class_names, pixels[:, 0, 0, 0].tolist()) == (["a", "b"], [2, 3, 1, 4])
    assert load_dataset(photos).fingerprint == index.fingerprint


def test_damaged_images_are_named_every_time(photos):
    write_files(photos, {"train/a/0.png": b"junk", "train/c/0.png": b"", "test/c/0.png": 5})
    with pytest.raises(InputError, match=r"a/0\.png"):
        load_dataset(photos, strict=True)
    assert cached_files(photos) == []
    for data in (load_dataset(photos), load_dataset(photos)):
        assert (data.class_names, content(data.test)) == (["a", "b"], [(1, 4)])
        assert content(data.train) == [(0, 2), (0, 3), (1, 1)]
        for expected in ("a/0.png: not a JPEG", "c/0.png: the file is empty", "learned: c."):
            assert expected in "\n".join(data.warnings)
    with pytest.raises(InputError, match=r"a/0\.png"):
        load_dataset(photos, strict=True)
    with pytest.raises(InputError, match="None of the training images"):
        load_dataset(photos / "train/c")


def test_a_damaged_cache_is_rebuilt(photos, builds):
    expected = content(load_dataset(photos).train)
    [path] = cached_files(photos)
    whole = path.read_bytes()
    for damaged in (
        b"",
        whole[:500],
        b"\x77" + whole[1:],
        whole.replace(b"[0, 0, 1]", b"[1, 0, 1]"),
    ):
        path.write_bytes(damaged)
        assert content(load_dataset(photos).train) == expected
    assert len(builds) == 5


def test_a_full_disk_or_unusable_folder_gets_a_short_message(photos, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(cache_file, "finish", full)
    with pytest.raises(EverlearnError, match=r"No space left on device.*EVERLEARN_CACHE"):
        load_dataset(photos)
    assert cached_files(photos) == []
    monkeypatch.setenv("EVERLEARN_CACHE", str(photos / "train/a/1.png"))
    with pytest.raises(EverlearnError, match=r"Not a directory.*EVERLEARN_CACHE"):
        load_dataset(photos)


def test_of_three_processes_one_builds_and_the_others_import_nothing_heavy(photos):
    path = write_parquet(photos.parent / "a.parquet", list(range(200)), label=[0, 1] * 100)
    script = (
        "import sys; from everlearn.data.cache import load_dataset;"
        "print(load_dataset(sys.argv[1]).train.images[199, 0, 0, 0],"
        " *{'pyarrow', 'scipy', 'sklearn', 'torch'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, str(path)]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    outputs = sorted(process.communicate()[0].strip() for process in processes)
    assert outputs == ["199", "199", "199 pyarrow"]


def first_of_each_class(dataset):
    return [
        np.unique(split.labels, return_index=True)[1] for split in (dataset.train, dataset.test)
    ]


def test_of_a_large_source_only_the_kept_rows_are_decoded(photos, builds, monkeypatch):
    whole = load_dataset(photos, keep=first_of_each_class)
    assert whole.fingerprint == load_dataset(photos).fingerprint, "a small source is decoded whole"
    monkeypatch.setattr(builder, "SMALL_BYTES", 0)
    write_files(photos, {"train/a/0.png": b"junk", "train/b/2.png": b"never read"})
    for data in (load_dataset(photos, keep=first_of_each_class) for _ in range(2)):
        assert (data.train.labels.tolist(), data.train.images.shape) == ([0, 0, 1, 1], (4, 3, 8, 8))
        assert data.train.images[np.array([2, 0])][:, 0, 0, 0].tolist() == [1, 2]
        assert data.test.images[0][0, 0, 0] == 4 and len(data.warnings) == 2
        with pytest.raises(IndexError):
            data.train.images[1]
    assert (len(builds), data.train.images.base.shape[0]) == (2, 3)


def test_free_space_is_checked_before_anything_is_decoded(photos, monkeypatch):
    load_dataset(photos)
    monkeypatch.setenv("EVERLEARN_CACHE_GB", "0.001")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**6))
    monkeypatch.setattr(builder.Builder, "_decode", None)
    with pytest.raises(EverlearnError, match=r"GB free. Lower data.size"):
        load_dataset(photos, size=1024)
    assert len(cached_files(photos)) == 1, "nothing is removed in vain"


def test_python_data_and_domains(photos):
    data = load_dataset([(solid(1), "b"), (solid(2), "a")])
    assert (content(data.train), cached_files(photos)) == ([(1, 1), (0, 2)], [])
    sites = write_files(photos.parent / "sites", {"s10/a/1.png": 1, "s2/a/1.png": 2})
    data = load_dataset(sites, domains=True)
    assert (data.domain_names, data.train.domains.tolist()) == (["s2", "s10"], [1, 0])


def test_the_cache_is_private_bounded_and_forgets_deleted_sources(photos, monkeypatch):
    load_dataset(copy := shutil.copytree(photos, photos.parent / "copy"))
    shutil.rmtree(copy)
    monkeypatch.setenv("EVERLEARN_CACHE_GB", "0.00003")  # room for two of these
    for size in (30, 31, 30, 32):
        load_dataset(photos, size)
    files = cached_files(photos)
    assert sorted(cache_file.read(path)[0].size for path in files) == [30, 32]
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


def test_clearing_spares_what_cannot_be_made_again_or_is_in_use(photos, capsys):
    load_dataset(photos)
    kept = {"datasets/mini-imagenet/mine.zip": b"x", "notes.txt": b"x", "runs/busy/state": b"x"}
    gone = [
        "datasets/mnist/a.gz",
        "datasets/mnist/.a.gz.downloaded",
        "runs/done/state",
        "weights/w",
    ]
    folder = write_files(photos.parent / "cache", kept | dict.fromkeys(gone, bytes(500_000)))
    with FileLock(folder / "runs/busy/.lock"), pytest.raises(SystemExit, match="0"):
        main(["cache", "--clear"])
    assert "Freed 1.5 MB" in capsys.readouterr().out
    left = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    assert {path.relative_to(folder).as_posix() for path in left} == set(kept)
