import shutil

import pytest
from pictures import reds, write_files

from everlearn.core.errors import InputError
from everlearn.data.images import BadImage
from everlearn.data.sources import open_source

IMAGES = {"images/a 1.png": 1, "images/cre\u0300me.png": 2}
EXPECTED = [("cat", 1), ("café crème", 2)]
PLAIN = "path,label\nimages/a 1.png,cat\nimages/crème.png,café crème\n"


def read(folder, text, encoding="utf-8"):
    return open_source(
        write_files(folder, IMAGES | {"list.csv": text.encode(encoding)}) / "list.csv"
    )


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace(",", ";").replace("\n", "\r\n"),
        PLAIN.replace(",", "\t").replace("\n", "\r"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("/", "\\").replace("a 1.png", "A 1.PNG"),
        PLAIN.replace("images/", ""),
        PLAIN.partition("\n")[2].rstrip(),
        "sep=,\nMy photos,,\n,,\n" + PLAIN.replace("\n", ",\n") + ",,\n\n",
        'n,Class Name,File,note\n1,cat,"images/a 1.png","x, y\nz"\n2,café crème,images/crème.png\n',
        "cat,images/a 1.png\ncafé crème,./images/crème.png\n",
        "name,path,label\nx.png,images/a 1.png,cat\ny.png,images/crème.png,café crème\n",
    ],
    ids=range(11),
)
def test_forms_that_people_save(tmp_path, text):
    source = read(tmp_path, text)
    assert (reds(source.train), source.warnings) == (EXPECTED, [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    source = read(tmp_path, PLAIN, encoding)
    assert reds(source.train) == EXPECTED
    assert len(source.warnings) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["猫", "µ"], ["µ", "猫"]),
        (["10.0", "2", "3.00E+00", "#N/A", "#DIV/0!"], ["2", "3", "10"]),
        (["1.0", "1.5"], ["1.0", "1.5"]),
        (["007", "12"], ["007", "12"]),
        (["'=cat", "'s", "dog\0"], ["'s", "=cat", "dog"]),
        (["０", "1"], ["0", "1"]),
        (["CAT", "cat", "cat.", "ｃａｔ", "Dog", "Dog", "dog", "A", "a"], ["A", "Dog", "a", "cat"]),
        (["tea\xa0cup", "tea cup"], ["tea cup"]),
    ],
    ids=range(8),
)
def test_labels(tmp_path, cells, names):
    write_files(tmp_path, {f"{row}.png": row for row in range(len(cells))})
    rows = "".join(f"{row}.png,{cell}\n" for row, cell in enumerate(cells))
    assert read(tmp_path, rows).class_names == names


def test_a_list_beside_unsorted_images_is_found_also_in_a_zip(tmp_path):
    read(tmp_path / "in", PLAIN)
    for path in (tmp_path / "in", shutil.make_archive(tmp_path / "a", "zip", tmp_path, "in")):
        assert reds(open_source(path).train) == EXPECTED


def test_a_first_row_with_an_unusual_ending_is_not_a_header(tmp_path):
    write_files(tmp_path, {"scan.001": 3})
    assert reds(read(tmp_path, "scan.001,dog\na 1.png,cat\n").train) == [("dog", 3), ("cat", 1)]


def test_split_column_missing_files_and_missing_labels(tmp_path):
    rows = [
        "path,label,split",
        "a 1.png,Na,train",
        "crème.png,Na,Test",
        "a 1.png,,",
        "gone.png,Na,",
    ]
    source = read(tmp_path, "\n".join(rows))
    assert reds([source.train[0], *source.test]) == [("Na", 1), ("Na", 2)]
    assert source.warnings[0].endswith("no image or label, on line 4.")
    with pytest.raises(BadImage, match=r"gone\.png: No such file"):
        source.train[1].open()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 1.png,cat,3\n", "which column"),
        ("a 1.png\n", "which column"),
        ("other/a.png,cat\n", "None of the images"),
        ('path,label\na 1.png,"cat\ncrème.png,dog\n', "quotes"),
        (PLAIN + "a 1.png,cat, black\n", "line 4"),
        ("path,label\na 1.png,cat, black\n", "line 2"),
        ("path,label,split\na 1.png,cat,maybe\n", "line 2: the split is 'maybe'"),
    ],
    ids=range(7),
)
def test_an_unclear_list_is_refused_not_guessed(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("one", "other", "classes"),
    [
        ("angle_30", "angle_-30", 2),
        ("angle 30", "angle-30", 2),
        ("letter_A", "letter_a", 2),
        ("laser 5 mW", "laser 5 MW", 2),
        ("AaBb", "aabb", 2),
        ("area x²", "area x2", 2),
        ("Coffee mug", "coffee_mug", 1),
        ("Class 1", "class_1", 1),
        ("ice-cream", "Ice Cream.", 1),
    ],
)
def test_only_slips_are_merged_and_look_alikes_are_reported(tmp_path, one, other, classes):
    source = read(tmp_path, f"path,label\na 1.png,{one}\ncrème.png,{other}\n")
    assert len(source.class_names) == classes
    assert any(one in note and other in note for note in source.warnings)
