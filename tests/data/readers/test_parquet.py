import pickle
import shutil

import pytest
from pictures import reds, write_files, write_parquet

from everlearn.core.errors import InputError
from everlearn.data.images import BadImage
from everlearn.data.sources import open_source


def test_shards_splits_and_class_names(tmp_path):
    names, folder = ["zebra", "ant", "moth"], tmp_path / "set" / "data"
    for file, images, labels in [
        ("train-00000-of-00002", [1, 2, 3], [2, 0, 1]),
        ("train-00001-of-00002", [4, 5], [0, -1]),
        ("valid-00000-of-00001-70d5", [6, 7, 8], [1, 2, 0]),
        ("extra-00000-of-00002", [9], [0]),
    ]:
        coarse = [0] * len(labels)
        write_parquet(folder / f"{file}.parquet", images, names, coarse=coarse, fine_label=labels)
    for path in (tmp_path / "set", shutil.make_archive(tmp_path / "a", "zip", folder)):
        source = pickle.loads(pickle.dumps(open_source(path)))
        assert source.class_names == names
        assert reds(source.train) == [("moth", 1), ("zebra", 2), ("ant", 3), ("zebra", 4)]
        assert reds(source.test) == [("ant", 6), ("moth", 7), ("zebra", 8)]
        assert "extra-" in source.warnings[0] and "1 rows without a label" in source.warnings[1]

    (folder / "train-00000-of-00002.parquet").unlink()
    with pytest.raises(InputError, match="1 of the 2 train files"):
        open_source(folder)


def test_without_metadata_numbers_sort_by_value_and_a_rewrite_is_seen(tmp_path):
    source = open_source(write_parquet(tmp_path / "a.data", [1, 2, 3, 4], kind=[7, 3, 42, 10]))
    assert source.class_names == ["3", "7", "10", "42"]
    assert reds(source.train) == [("7", 1), ("3", 2), ("42", 3), ("10", 4)]
    again = open_source(write_parquet(tmp_path / "a.data", [5], label=["cat"]))
    assert reds(again.train) == [("cat", 5)]


def test_a_bad_row_is_one_bad_image(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", [1, b"junk", None], label=[0, 0, 0])
    for row in (1, 2):
        with pytest.raises(BadImage, match=f"a.parquet row {row}"):
            open_source(path).train[row].open()


def test_bad_files(tmp_path):
    with pytest.raises(InputError, match="which column"):
        open_source(write_parquet(tmp_path / "a.parquet", [1], age=[3], weight=[4]))
    with pytest.raises(InputError, match="label 5 but 1 class names"):
        open_source(write_parquet(tmp_path / "a.parquet", [1], ["cat"], label=[5]))
    write_files(tmp_path, {"a.parquet": (tmp_path / "a.parquet").read_bytes()[:-20]})
    with pytest.raises(InputError, match=r"a\.parquet is damaged"):
        open_source(tmp_path)


def test_real_cifar100(real_data):
    source = open_source(real_data / "cifar100")
    assert (len(source.train), len(source.test), source.warnings) == (50_000, 10_000, [])
    assert source.class_names[::99] == ["apple", "worm"]
    assert source.train[-1].open().size == (32, 32)
