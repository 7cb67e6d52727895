import gzip
import io
import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from pictures import reds, write_files
from scipy.io import savemat

from everlearn.core.errors import InputError
from everlearn.data.sources import open_source

NOISE = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
PLANES = b"".join(NOISE[:, :, channel].tobytes() for channel in range(3))
BATCHES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
FASHION = Path("/usr/share/datasets/fashion-mnist")


def python2_batch(key, label):
    """The opcodes that Python 2 and the NumPy of 2009 wrote: all text is byte strings."""
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x0c\x00\x00"
    )
    labels = b"U%c%s]K%ca" % (len(key), key, label)
    return b"\x80\x02}(U\x04data" + array + PLANES + b"tb" + labels + b"u."


def mat(labels):
    file = io.BytesIO()
    images = np.stack([NOISE] * len(labels), axis=-1)
    savemat(file, {"X": images, "y": np.array(labels, np.uint8)[:, None]}, do_compression=True)
    return file.getvalue()


def idx(array):
    array = np.asarray(array, np.uint8)
    sizes = struct.pack(f">{array.ndim}I", *array.shape)
    return bytes([0, 0, 8, array.ndim]) + sizes + array.tobytes()


def cifar100(protocol):
    data = np.frombuffer(PLANES, np.uint8)[None].copy()
    batch = pickle.dumps({"data": data, "fine_labels": [np.int64(1)]}, protocol)
    meta = pickle.dumps({b"fine_label_names": [b"apple", b"baby"]}, protocol)
    return {"train": batch, "test": batch, "meta": meta, "file.txt~": b""}


LAYOUTS = {
    "cifar10": ({name: python2_batch(b"labels", 3) for name in BATCHES}, "cat", 5),
    "cifar10-bin": ({f"{name}.bin": b"\x09" + PLANES for name in BATCHES}, "truck", 5),
    **{f"cifar100-protocol{number}": (cifar100(number), "baby", 1) for number in (2, 4, 5)},
    "cifar100-bin": (
        {"train.bin": b"\0\1" + PLANES, "test.bin": b"\0\1" + PLANES}
        | {"fine_label_names.txt": b"apple\nbaby\n\n"},
        "baby",
        1,
    ),
    "svhn": ({"train_32x32.mat": mat([10, 10]), "test_32x32.mat": mat([10])}, "0", 2),
}
MNIST = {
    "train-images-idx3-ubyte.gz": gzip.compress(idx([NOISE[:28, :28, 0]] * 2)),
    "train-labels-idx1-ubyte.gz": idx([9, 0]),  # a browser may unpack without renaming
    "t10k-images.idx3-ubyte": idx([NOISE[:28, :28, 1]]),
    "t10k-labels.idx1-ubyte": idx([9]),
}


@pytest.mark.filterwarnings("ignore")
def test_the_python2_fixture_is_a_real_pickle():
    batch = pickle.loads(python2_batch(b"labels", 3), encoding="latin1")
    assert (batch["data"].tobytes(), batch["labels"]) == (PLANES, [3])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_pixels_and_labels_packed_or_unpacked(tmp_path, layout):
    files, label, count = LAYOUTS[layout]
    folder = write_files(tmp_path / "root" / "top", files)
    archive = Path(shutil.make_archive(tmp_path / "packed" / "a", "gztar", folder.parent))
    for path in (folder, folder.parent, archive, archive.parent):
        source = open_source(path)
        assert (len(source.train), len(source.test), source.class_names) == (count, 1, [label])
        assert np.array_equal(source.test[0].open(), NOISE)


@pytest.mark.parametrize(
    "files", [*(layout[0] for layout in LAYOUTS.values()), MNIST], ids=range(8)
)
def test_a_cut_off_or_missing_file_is_named(tmp_path, files):
    name = next(iter(files))
    write_files(tmp_path, files | {name: files[name][: len(files[name]) // 2]})
    with pytest.raises(InputError, match=f"{name} is damaged"):
        open_source(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(InputError, match=f"{name} is missing"):
        open_source(tmp_path)


def test_a_pickle_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for content in (Payload(), np.array([None, 1], object)):
        write_files(tmp_path, cifar100(4) | {"train": pickle.dumps({"data": content})})
        with pytest.raises(InputError, match=r"asks to run|array of type 'O8'"):
            open_source(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_two_sets_in_one_folder_are_not_mixed(tmp_path):
    with pytest.raises(InputError, match="SVHN and MNIST"):
        open_source(write_files(tmp_path, MNIST | LAYOUTS["svhn"][0]))


@pytest.mark.parametrize(
    ("folder", "name"), [("MNIST/raw", "9"), ("FashionMNIST/raw", "Ankle boot")]
)
def test_idx(tmp_path, folder, name):
    source = open_source(write_files(tmp_path / folder, MNIST))
    assert source.train[0].label == source.test[0].label == name
    assert np.array_equal(np.asarray(source.test[0].open())[..., 2], NOISE[:28, :28, 1])


@pytest.mark.skipif(not FASHION.is_dir(), reason="Debian's dataset-fashion-mnist is not installed")
def test_real_fashion_mnist_is_told_by_its_content(tmp_path):
    (tmp_path / "unnamed").symlink_to(FASHION)
    source = open_source(tmp_path / "unnamed")
    assert (len(source.train), len(source.test)) == (60_000, 10_000)
    assert source.class_names[0] == "T-shirt/top"
    first = [source.class_names.index(item.label) for item in source.test[:8]]
    assert first == [9, 2, 1, 1, 6, 1, 4, 6]


def test_core50_is_split_by_session(tmp_path):
    frames = [(1, 10, 1), (1, 2, 2), (11, 50, 3), (2, 6, 4), (3, 2, 5), (7, 6, 6), (10, 10, 7)]
    files = {f"core50_128x128/s{s}/o{o}/C_{s:02}_{o:02}_001.png": red for s, o, red in frames}
    write_files(tmp_path / "in", files | {"core50_128x128/s1/o2/D_01_02_001.png": 9})
    for path in (tmp_path / "in", shutil.make_archive(tmp_path / "a", "zip", tmp_path / "in")):
        source = open_source(path)
        names = ["plug_adapter2", "mobile_phone1", "mobile_phone5", "remote_control5"]
        assert source.class_names == names
        assert reds(source.train) == [(names[0], 2), (names[2], 1), (names[1], 4), (names[3], 3)]
        assert reds(source.test) == [(names[0], 5), (names[1], 6), (names[2], 7)]


def test_tiny_imagenet_tests_on_its_val_folder(tmp_path):
    cat, fish = "n02124075", "n01443537"
    files = {
        "wnids.txt": f"{cat}\n{fish}".encode(),
        f"train/{cat}/images/{cat}_0.JPEG": 1,
        f"train/{cat}/{cat}_boxes.txt": b"",
        f"train/{fish}/images/{fish}_0.JPEG": 2,
        "val/images/val_0.JPEG": 3,
        "val/images/val_1.JPEG": 4,
        "val/val_annotations.txt": f"val_0.JPEG\t{cat}\t0\t1\t2\t3\nval_1.JPEG\t{fish}\t0".encode(),
        "test/images/test_0.JPEG": 5,
    }
    source = open_source(write_files(tmp_path / "tiny-imagenet-200", files).parent)
    assert (source.class_names, source.warnings) == ([fish, cat], [])
    assert reds([*source.train, *source.test]) == [(fish, 2), (cat, 1), (cat, 3), (fish, 4)]
    (tmp_path / "tiny-imagenet-200/val/val_annotations.txt").unlink()
    with pytest.raises(InputError, match=r"val_annotations\.txt is missing"):
        open_source(tmp_path)


BIRD, CLIFF = "n01532829", "n09246464"
MINI = {f"images/{BIRD}0000000{n}.jpg": n for n in range(1, 7)}
MINI |= {f"images/{CLIFF}0000000{n}.jpg": 10 + n for n in range(1, 7)}


def rows(*entries):
    lines = (
        f"/home/x/miniImagenet/images/{id}0000000{n}.jpg,{label}\n" for id, n, label in entries
    )
    return "".join(lines).encode()


def test_mini_imagenet_without_lists_splits_within_each_class(tmp_path):
    few_shot = {"train.csv": f"filename,label\n{BIRD}00000001.jpg,{BIRD}".encode()}
    source = open_source(write_files(tmp_path / "flat", MINI | few_shot))
    assert (len(source.train), reds(source.test)) == (10, [(BIRD, 6), (CLIFF, 16)])
    assert "split_lists" in source.warnings[0]

    images = np.arange(6, dtype=np.uint8).reshape(6, 1, 1, 1) * np.ones((84, 84, 3), np.uint8)
    content = pickle.dumps({"image_data": images, "class_dict": {BIRD: list(range(6))}})
    source = open_source(write_files(tmp_path / "p", {"mini-imagenet-cache-val.pkl": content}))
    assert reds(source.test) == [(BIRD, 5)]


def test_mini_imagenet_with_the_authors_lists(tmp_path):
    images = write_files(tmp_path / "mini", MINI)
    train, test = rows((BIRD, 2, 1), (CLIFF, 3, 0)), rows((BIRD, 1, 1), (CLIFF, 4, 0))
    lists = write_files(tmp_path / "lists", {"mini_cl_train.csv": train, "mini_cl_test.csv": test})
    source = open_source(images, split_lists=lists)
    assert (source.class_names, source.warnings) == ([CLIFF, BIRD], [])
    assert reds([*source.train, *source.test]) == [(BIRD, 2), (CLIFF, 13), (BIRD, 1), (CLIFF, 14)]

    for bad, message in [
        (rows((BIRD, 9, 1)), "lacks 1 of the images"),
        (rows((BIRD, 2, 1)), "both training and test"),
        (rows((BIRD, 1, 0)), "a second label"),
        (test[:-3], "line 2: expected"),
        (test[:-9], "line 2: expected"),
    ]:
        write_files(lists, {"mini_cl_test.csv": bad})
        with pytest.raises(InputError, match=message):
            open_source(images, split_lists=lists)
    with pytest.raises(InputError, match=r"no mini_cl_train\.csv"):
        open_source(images, split_lists=tmp_path)
