"""Each layout must give what clean class folders give."""

import io
import itertools
import json
import shutil
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import encoded, reds, solid, write_files, write_parquet

from everlearn.core.errors import InputError
from everlearn.data.images import BadImage
from everlearn.data.items import is_missing
from everlearn.data.sources import find_images, open_source

TRAIN, TEST = [("cat", 1), ("dog", 2)], [("cat", 3)]
FLAT = {"a.png": 1, "b.png": 2, "c.png": 3}
PARTS = {"p1/a.png": 1, "p1/b.png": 2, "p2/c.png": 3}
SPLIT = {"train/a.png": 1, "train/b.png": 2, "test/a.png": 3}


def folders(train, test):
    return {f"{train}/cat/a.png": 1, f"{train}/dog/a.png": 2, f"{test}/cat/a.png": 3}


def lines(*records):
    return "\n".join(map(json.dumps, records))


def task(image, *choices):
    results = [{"value": {"choices": list(choices)}}]
    return {"id": 1, "data": {"image": image}, "annotations": [{"result": results}]}


def cvat(**images):
    rows = [f"<image name='{name}.png'>{marks}</image>" for name, marks in images.items()]
    return f"<?xml version='1.0' encoding='utf-8'?><annotations>{''.join(rows)}</annotations>"


def spreadsheet(*cells):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", "".join(f"<si><t>{cell}</t></si>" for cell in cells))
    return buffer.getvalue()


def write(root, files):
    return write_files(root, {k: v.encode() if isinstance(v, str) else v for k, v in files.items()})


WITH_TEST = [
    folders("training_set", "test_set"),
    folders("train", "public_test"),
    folders("Training Data", "TestImages"),
    folders("seg_train/seg_train", "seg_test/seg_test") | {"seg_pred/seg_pred/a.png": 9},
    folders("set/v1/train2017/images", "set/v1/val2017/images"),
    {"cat/train/a.png": 1, "dog/train/a.png": 2, "cat/test/a.png": 3},
    SPLIT
    | {
        "train/metadata.csv": "file_name,label\na.png,cat\nb.png,dog",
        "test/metadata.jsonl": lines({"file_name": "a.png", "label": ["cat"]}),
    },
    SPLIT
    | {
        "train/_classes.csv": "filename, cat, dog\n-,-,-\na.png, 1, 0\nb.png, 0, 1",
        "test/_classes.csv": "filename, cat, dog\na.png, 1, 0",
    },
    SPLIT | {"train.csv": "id,label\na,cat\nb,dog", "test.csv": "id,label\na.png,cat"},
    SPLIT | {"all.csv": "id,label,set\na,cat,train\nb,dog,train\na,cat,test"},
    FLAT | {"l.csv": "path,label,is_valid\na.png,cat,False\nb.png,dog,False\nc.png,cat,True"},
    FLAT | {"l.csv": "path,kind,is_training_image\na.png,cat,1\nb.png,dog,1\nc.png,cat,0"},
    FLAT | {"l.csv": "path,label,Usage\na.png,cat,Training\nb.png,dog,Training\nc.png,cat,Test"},
    FLAT | {"l.csv": "TRAIN,gs://x/a.png,cat\nTRAIN,gs://x/b.png,dog\nTEST,gs://x/c.png,cat"},
    SPLIT | {"metadata.csv": "file_name,label\ntrain/a.png,cat\ntrain/b.png,dog\ntest/a.png,cat"},
    SPLIT | {"l.csv": "/dev/train/a.png,cat\n/dev/train/b.png,dog\n/dev/test/a.png,cat"},
]
WITHOUT_TEST = [
    FLAT | {"l.json": '{"classes": ["dog", "cat"], "labels": {"a": 1.0, "b": "0"}}'},
    FLAT | {"_classes.csv": "filename,cat,dog,Remarks,\na.png,1,0,blurred,\nb.png,0,1,,"},
    {
        **{f"images/{name}": red for name, red in FLAT.items()},
        "annotations.xml": cvat(a="<tag label='cat'/>", b="<tag label='dog'/>", c=""),
    },
    {
        **{f"data/{name}": red for name, red in FLAT.items()},
        "labels.json": json.dumps(
            {"classes": ["dog", "cat"], "labels": {"a": 1, "b": {"label": "dog"}, "c": None}},
            indent=4,
        ),
    },
    FLAT | {"_classes.csv": "filename, Unlabeled, cat, dog\na.png,0,1,0\nb.png,0,0,1\nc.png,1,0,0"},
    {
        "cat (1).png": 1,
        "b, c.png": 2,
        "e.json": json.dumps([task("/up/0a1b2c3d-cat_1.png", "cat"), task("/up/b_c.png", "dog")]),
    },
    {"train/001.png": 1, "train/002.png": 2, "train.csv": "id,label\n1,cat\n2,dog"},
    FLAT | {"l.csv": "mask,image,label\nc.png,a.png,cat\nc.png,b.png,dog"},
    SPLIT | {"train.csv": "id,age,label\na,1,cat\nb,2,dog", "test.csv": "id,age\na,3"},
    {"cat/1.png": 1, "dog/2.png": 2, "metadata.csv": "file,label\ncat/1.png,0\ndog/2.png,1"},
    {"cat/1.png": 1, "dog/2.png": 2, "metadata.csv": "camera,lens\nA,B"},
    FLAT | {"l.csv": "a.png,cat\nb.png,dog", "a.json": '{"file": "a.png", "exposure": 3}'},
    {"images/cat/a.png": 1, "images/dog/a.png": 2},
    {"cat-!-0.png": 1, "dog-!-0.png": 2, "manifest.json": "{}"},
    SPLIT
    | {
        "train.csv": "id;breed\na;cat\nb;dog",
        "test.csv": "id\na",
        "sample_submission.csv": "id,breed\na,cat",
    },
    {"x/1.png": 1, "y/2.png": 2, "metadata.csv": "file_name,label\nx/1.png,cat\ny/2.png,dog"},
    {
        "cat/1.png": 1,
        "dog/2.png": 2,
        "metadata.csv": "file_name,text\ncat/1.png,Tom\ndog/2.png,Rex",
    },
    {"train/1.png": 1, "train/2.png": 2, "labels.csv": "Title\nid,breed\n1,cat\n2,dog"},
    FLAT
    | {
        "e.csv": "image,id,choice\n/data/upload/1/0a1b2c3d-a.png,1,cat\n"
        "/data/local-files/?d=in%2Fb.png,2,dog"
    },
    FLAT
    | {
        "e.json": json.dumps(
            [task("/data/upload/1/a.png", "cat"), task("/up/b.png", "dog"), task("/up/c.png")]
        )
    },
    FLAT | {"l.csv": "path,label,notes\na.png,cat," + "x" * 300_000 + "\nb.png,dog,"},
    FLAT | {"l.csv": ",file,kind\n0,a.png,cat\n1,b.png,dog"},
    FLAT | {"l.csv": "Unnamed: 0,file,cat,dog\n0,a.png,1,0\n1,b.png,0,1"},
    FLAT | {"l.csv": "file,labels\na.png,['cat']\nb.png,['dog']"},
    FLAT | {"l.json": json.dumps({"a.png": "cat", "b.png": "dog"}, indent=1)},
    FLAT | {"l.jsonl": lines({"f": "a.png", "k": {"name": "cat"}}, {"f": "b.png", "k": ["dog"]})},
]


@pytest.mark.parametrize(
    "files", WITH_TEST + WITHOUT_TEST, ids=range(len(WITH_TEST + WITHOUT_TEST))
)
def test_layouts_on_disk_in_a_zip_and_in_memory(tmp_path, files):
    folder = write(tmp_path / "in", files)
    archive = tmp_path / shutil.make_archive(tmp_path / "a", "zip", folder)
    for given_as in (folder, archive, io.BytesIO(archive.read_bytes())):
        source = open_source(given_as)
        assert (reds(source.train), reds(source.test or ())) == (TRAIN, TEST * (files in WITH_TEST))


@pytest.mark.parametrize(
    ("files", "classes", "warning"),
    [
        ({"train_station/x/a.png": 1, "test_tube/x/a.png": 2}, ["test_tube", "train_station"], ""),
        (
            {"a.png": 1, "b.png": 2, "l.csv": "f,bus,train\na.png,1,0\nb.png,0,1"},
            ["bus", "train"],
            "come from",
        ),
        (
            {"a.png": 1, "b.png": 2, "l.csv": "a.png,test\nb.png,train"},
            ["test", "train"],
            "come from",
        ),
        ({f"{a}/{b}/1.png": 1 for a in "AB" for b in "xy"}, ["A", "B"], "same subfolders: x, y"),
        ({"train/1.png": 1}, ["train"], "taken for classes"),
        ({"train/a/1.png": 1, "train/b/1.png": 1, "new/1.png": 1}, ["new", "train"], "one class"),
        ({"train/all/a/1.png": 1, "train/all/b/1.png": 1}, ["all"], "all is read as one class"),
        ({"bus/a.png": 1, "train/b.png": 1, "l.csv": "bus/a.png,3"}, ["bus", "train"], ""),
        (FLAT | {"l.csv": "f,label,use\na.png,x,train\nb.png,x,test\nc.png,x,no"}, ["x"], "'use'"),
        (
            {"1.png": 1, "2.png": 2, "sales.csv": "n,v\n" + "1,5\n2,7\n" * 9},
            ["in"],
            "no class folders",
        ),
        (PARTS | {"l.csv": "id,dx,age\na,nv,3\nb,mel,4\nc,nv,5"}, ["p1", "p2"], "give that file"),
        (PARTS | {"l.csv": "f,label\na.png,cat\nc.png,dog"}, ["p1", "p2"], "give that file"),
        (PARTS | {"l.csv": "id,dx,age\na,P1,3\nb,P1,4\nc,P2,5"}, ["p1", "p2"], ""),
        (PARTS | {"val.csv": "f,label\na.png,p1"}, ["p1", "p2"], "splits come from the folders"),
        (PARTS | {"l.csv": "a.png,0,train\nb.png,0,test"}, ["p1", "p2"], "splits come from"),
        ({"a_train/1.png": 1, "a_test/1.png": 1}, ["a_test", "a_train"], "names state splits"),
        (PARTS | {"a.txt": "0 .5 .5", "c.txt": "1 .5 .5"}, ["p1", "p2"], "not from a.txt, c.txt"),
        (PARTS | {"classes.txt": "p1\np2"}, ["p1", "p2"], "not from classes.txt"),
        (FLAT | {"l.csv": "a.png,x", "labels.mat": "?"}, ["x"], "labels.mat"),
        (FLAT | {"README.txt": "a.png and b.png", "todo.txt": "more"}, ["in"], "todo.txt"),
        (FLAT | {"l.csv": "a.png,x\nb.png,y\nc.png,x y"}, ["x", "x y", "y"], "several labels"),
        (FLAT | {"l.csv": "a.png,1\nb.png,-1"}, ["-1", "1"], "come from"),
        (FLAT | {"l.csv": "a.png,x.\nb.png,ｘ"}, ["x.", "ｘ"], "look alike"),
    ],
    ids=itertools.count(),
)
def test_doubtful_layouts(tmp_path, files, classes, warning):
    source = open_source(write(tmp_path / "in", files))
    assert source.class_names == classes
    assert warning in " ".join(source.warnings) if warning else not source.warnings


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (FLAT | {"l.csv": "f,cat,dog\na.png,1,1"}, "several labels: cat, dog"),
        (
            FLAT | {"metadata.jsonl": lines({"file_name": "a.png", "label": ["a", "b"]})},
            "several labels",
        ),
        (FLAT | {"metadata.jsonl": '{"file_name": "a.png"\n'}, "metadata.jsonl is damaged"),
        (
            FLAT | {"l.csv": "f,age,kind\na.png,3,cat"},
            "the label: age, kind. Name it with --column",
        ),
        (FLAT | {"v1.csv": "a.png,cat", "v2.csv": "a.png,dog"}, "several lists"),
        ({"1.png": 1, "l.csv": "/x/cat/1.png,cat\n/x/dog/1.png,dog"}, "both lead to"),
        ({"0.png": 1, "1.png": 2, "l.csv": "n,photo,label\n0,1,a\n1,0,b"}, "names the images"),
        ({"/".join("d" * 70) + "/a.png": 1}, "64 levels"),
        (FLAT | {"l.jsonl": lines({"f": "a.png", "label": {"x": 1, "y": 1}})}, "several labels"),
        ({"train/images/1.png": 1, "valid/images/1.png": 2}, "images is no class"),
        ({"images/a.png": 1, "l.csv": "path,label\na.png,"}, "found in l.csv"),
        (FLAT | {"l.csv": "a.png;2\nb.png;1.000"}, "line 2: '1.000'"),
        (FLAT | {"l.json": '{"classes": ["x"], "labels": {"a": 1, "b": 0}}'}, "l.json"),
        (FLAT | {"l.csv": "a.png,x\na.png,y"}, "several labels to .*a.png"),
        (FLAT | {"l.csv": "a.png,x\nb.png,y\nc.png,x|y"}, "several labels"),
        (FLAT | {"l.csv": "a.png,0\nb.png,-1"}, "line 2: '-1'"),
        (FLAT | {"l.csv": "a.png,cat\nb.png,NA"}, "line 2: 'NA'"),
        (PARTS | {"l.csv": "f,label\na.png,cat\nb.png,dog"}, "l.csv gives other labels"),
        (FLAT | {"Book1.xlsx": "?"}, "Book1.xlsx"),
        (PARTS | {"Book1.xlsx": spreadsheet("a.png", "cat", "c.png", "dog")}, "Book1.xlsx"),
        (FLAT | {"imagelabels.mat": "?"}, "imagelabels.mat"),
        (FLAT | {"val.txt": "a.png 0\nb.png 1"}, "val.txt"),
        (FLAT | {"labels.csv": "gone.png,cat"}, "labels.csv"),
        (FLAT | {"x/a.xml": "<annotation/>", "x/b.xml": "<annotation/>"}, "x/a.xml"),
        (FLAT | {"annotations.xml": cvat(a="<box label='cat'/>")}, "annotations.xml"),
        (FLAT | {"annotations.xml": cvat(a="<tag label='x'/><tag label='y'/>")}, "several labels"),
        (FLAT | {"o.json": '{"images": [{"file": "a.png"}, {"file": "b.png"}]}'}, "o.json"),
    ],
    ids=itertools.count(),
)
def test_unclear_layouts_are_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        open_source(write(tmp_path, files))


def test_a_list_of_ids_may_name_far_more_images_than_are_there(tmp_path):
    rows = "id,label\n" + "".join(f"{name},cat\n" for name in "zyxwvutabc")
    items = open_source(write(tmp_path, FLAT | {"l.csv": rows}) / "l.csv").train
    assert reds(item for item in items if not is_missing(item)) == [("cat", n) for n in (1, 2, 3)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("my a.png 0\nb.png 1", [("0", 4), ("1", 2)]),
        ("mask,path,label\nc.png,a.png,x\nc.png,b.png,target", [("x", 1), ("target", 2)]),
        ("train/a.png,train\ntest/a.png,test", [("train", 1), ("test", 3)]),
    ],
)
def test_no_row_is_taken_for_a_header_or_a_split(tmp_path, text, expected):
    path = write(tmp_path, FLAT | SPLIT | {"my a.png": 4, "l.txt": text}) / "l.txt"
    assert reds(open_source(path).train) == expected


def test_columns_can_be_named(tmp_path):
    rows = "mask,photo,label,kind,part,site\nc.png,a.png,x,cat,train,A\nc.png,b.png,x,dog,train,B"
    path = write(tmp_path, FLAT | {"l.csv": rows}) / "l.csv"
    for source in (path, tmp_path):
        found = open_source(source, columns={"path": "Photo", "label": 4, "domain": "site"})
        assert (reds(found.train), [item.domain for item in found.train]) == (TRAIN, ["A", "B"])
    with pytest.raises(InputError, match=r"no column 'knd'. Its columns are: mask, photo"):
        open_source(path, columns={"label": "knd"})
    with pytest.raises(InputError, match="Did you mean 'label'"):
        open_source(path, columns={"labl": "kind"})


@pytest.mark.parametrize(
    "form", ["{domain}/{name}", "train/{domain}/{name}", "all/{domain}/train/{name}"]
)
def test_one_folder_for_each_domain(tmp_path, form):
    pairs = [("art", "cat"), ("art", "dog"), ("photo", "cat")]
    write_files(tmp_path, {form.format(domain=d, name=n) + "/1.png": 1 for d, n in pairs})
    assert [
        (item.domain, item.label) for item in open_source(tmp_path, domains=True).train
    ] == pairs


def test_parquet_variants_columns_and_joined_names(tmp_path):
    for red, variant in enumerate(("art", "photo")):
        write_parquet(tmp_path / f"set/{variant}/train/0000.parquet", [red], label=["cat"])
    with pytest.raises(InputError, match="several data sets: art, photo"):
        open_source(tmp_path / "set")
    assert [i.domain for i in open_source(tmp_path / "set", domains=True).train] == ["art", "photo"]
    path, columns = (
        tmp_path / "a.parquet",
        {"image_id": [5, 6, 7], "split": ["train", "train", "test"]},
    )
    source = open_source(
        write_parquet(path, [1, 2, 3], labels=[["cat"], ["dog"], ["cat"]], **columns)
    )
    assert (reds(source.train), reds(source.test)) == (TRAIN, TEST)
    with pytest.raises(InputError, match="several labels"):
        open_source(write_parquet(path, [1], image_id=[5], labels=[[1, 2]]))
    with pytest.raises(InputError, match="which column"):
        open_source(write_parquet(path, [1], image_id=[5]))
    assert reds(find_images(path)) == [("", 1)]
    source = open_source(write_parquet(path, [1, 2], ["crane", "crane"], label=[0, 1]))
    assert reds(source.train) == [("crane 0", 1), ("crane 1", 2)]


@pytest.mark.parametrize("name", ["_classes.csv", "mine.csv"])
@pytest.mark.parametrize("heading", ["label", "class", "split", "domain", "train", "image"])
def test_a_one_hot_class_may_have_any_name(tmp_path, name, heading):
    write(tmp_path, FLAT | {name: f"filename, box, {heading}\na.png, 1, 0\nb.png, 0, 1"})
    assert reds(open_source(tmp_path).train) == [("box", 1), (heading, 2)]


def test_metadata_in_parquet_gives_the_labels(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    features = {"label": {"_type": "ClassLabel", "names": ["dog", "cat"]}}
    table = pa.table(
        {"file_name": list(PARTS), "label": [1, 0, -1]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    pq.write_table(table, path := write(tmp_path, PARTS) / "metadata.parquet")
    assert reds(open_source(tmp_path).train) == reds(open_source(path).train) == TRAIN
    assert len(find_images(path)) == 3


def test_a_list_in_an_archive_reaches_nothing_outside_it(tmp_path, monkeypatch):
    private = write_files(tmp_path, {"private.png": 9}) / "private.png"
    monkeypatch.chdir(tmp_path)
    rows = f"a.png,cat\n{private},cat\n../private.png,cat\nprivate.png,cat"
    folder = write(tmp_path / "in", {"a.png": 1, "l.csv": rows})
    _, *outside = open_source(shutil.make_archive(tmp_path / "a", "zip", folder)).train
    assert len(outside) == 3
    for item in outside:
        with pytest.raises(BadImage, match="No such file"):
            item.open()


def test_zips_that_python_cannot_read_fully(tmp_path):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("XXXX/1.png", encoded(solid(1)))
    legacy = buffer.getvalue().replace(b"XXXX", "玫瑰".encode("gbk"))
    assert "encoding of its names" in open_source(io.BytesIO(legacy)).warnings[0]
    legacy = bytearray(legacy)
    legacy[legacy.index(b"PK\1\2") + 10] = 9
    with pytest.raises(InputError, match=r"Deflate64. Unpack it"):
        open_source(io.BytesIO(legacy))


def test_joined_data_sets_keep_their_own_class_names(tmp_path):
    from torch.utils.data import Subset
    from torchvision.datasets import ImageFolder

    write_files(tmp_path, {"may/cat/a.png": 1, "june/dog/a.png": 2})
    joined = ImageFolder(tmp_path / "may") + ImageFolder(tmp_path / "june")
    assert (
        reds(open_source(joined).train) == reds(open_source(Subset(joined, [0, 1])).train) == TRAIN
    )


def test_an_open_file_is_known_by_its_bytes_and_its_name_is_only_text(tmp_path):
    path = write_files(tmp_path, {"a.png": 1, "other.png": 2}) / "a.png"
    upload = io.BytesIO()
    upload.write(path.read_bytes())  # and left at its end
    upload.name = str(tmp_path / "other.png")
    for [item] in (find_images(upload), open_source([upload], ["cat"]).train):
        assert (item.name, item.digest()) == (upload.name, find_images(path)[0].digest())


@settings(max_examples=40, derandomize=True)
@given(
    st.lists(st.text('aé猫 ,;"|', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=3),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.permutations(range(3)),
    st.sampled_from(["{}.png", "{}", "C:\\old\\{}.png"]),
)
def test_any_dialect_gives_the_same_labels(
    tmp_path_factory, labels, separator, end, encoding, order, form
):
    rows = [
        ("Path", "Label", "n"),
        *((form.format(n), k, "9") for n, k in zip("abc", labels, strict=False)),
    ]
    quoted = [['"' + row[i].replace('"', '""') + '"' for i in order] for row in rows]
    text = end.join(map(separator.join, quoted)).encode(encoding)
    path = write_files(tmp_path_factory.mktemp("list"), FLAT | {"l.csv": text}) / "l.csv"
    assert reds(open_source(path).train) == list(zip(labels, (1, 2, 3), strict=False))
