import csv
import io
import os
import shutil
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pictures import encoded, reds, solid, write_files, write_parquet

from everlearn.core.errors import InputError
from everlearn.data.items import class_name
from everlearn.data.prediction_csv import write_predictions
from everlearn.data.sources import find_images, open_source

AWKWARD = st.text(" '=+-@#\"\\,;|\t\r\n.aé0\udce9", min_size=1, max_size=6)


def guess(path, label):
    top = [SimpleNamespace(label=label, confidence=0.5)]
    return SimpleNamespace(path=path, label=label, confidence=0.5, familiarity=0.5, top=top)


def write(path, items, label="cat"):
    with path.open("w") as stream:
        write_predictions((guess(item.name, label) for item in items), stream)
    return path


def all_reviewed(path):
    header, *rows = csv.reader(io.StringIO(path.read_bytes().decode(), newline=""))
    with path.with_name("seen.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[*header, "reviewed"], *([*row, "x"] for row in rows)])
    return path.with_name("seen.csv")


@settings(max_examples=120, derandomize=True)
@given(AWKWARD, AWKWARD.map(class_name).filter(bool))
@example("a\r=1+1", "'=quoted")
@example(" a", "#N/A")
@example("a", "3.0")
def test_any_name_is_safe_and_comes_back(tmp_path_factory, name, label):
    folder = write_files(tmp_path_factory.mktemp("inbox"), {f"{name}.png": 7})
    before = os.getcwd()  # noqa: PTH109
    os.chdir(folder)
    try:
        path = write(folder / "out.csv", find_images(f"{name}.png"), label)
        assert reds(open_source(all_reviewed(path)).train) == [(label, 7)]
    finally:
        os.chdir(before)
    _, row = csv.reader(io.StringIO(path.read_bytes().decode(), newline=""))
    assert not any(cell.startswith(tuple("=+-@\t\r")) for cell in row)


def test_images_inside_other_files_come_back(tmp_path):
    inbox = write_files(tmp_path / "in", {"deep/a.png": 1})
    pages = encoded(solid(3), "TIFF", save_all=True, append_images=[solid(4)])
    sources = [shutil.make_archive(tmp_path / "a", kind, inbox) for kind in ("zip", "gztar")]
    sources += [
        write_parquet(tmp_path / "a.parquet", [2]),
        write_files(tmp_path / "t", {"a.tif": pages}),
    ]
    items = find_images(sources)
    again = open_source(all_reviewed(write(tmp_path / "out.csv", items))).train
    assert [item.digest() for item in again] == [item.digest() for item in items]
    assert reds(again) == [("cat", red) for red in (1, 1, 2, 3, 4)]


def test_only_changed_or_marked_rows_are_taught(tmp_path):
    items = find_images(write_files(tmp_path, {"a.png": 1, "b.png": 2, "c.png": 3}))
    path = write(tmp_path / "out.csv", items)
    with pytest.raises(InputError, match="Left out 3 rows"):
        open_source(path)
    header, a, b, c = path.read_text().replace("a.png,cat", "a.png,dog").splitlines()
    path.write_text("\n".join([header, a, b, c]))
    assert reds(open_source(path).train) == [("dog", 1)]
    path.write_text("\n".join([f"{header},Reviewed", a, f"{b},x", f"{c},"]))
    assert reds(open_source(path).train) == [("dog", 1), ("cat", 2)]


def test_giving_an_unknown_image_its_best_guess_is_a_change(tmp_path):
    answers = [guess(name, "cat") for name in ("a.png", "b.png")]
    answers[0].label = answers[1].label = None
    write_predictions(answers, stream := io.StringIO())
    edited = stream.getvalue().replace("a.png,,", "a.png,cat,").encode()
    write_files(tmp_path, {"a.png": 1, "b.png": 2, "out.csv": edited})
    assert reds(open_source(tmp_path / "out.csv").train) == [("cat", 1)]


def test_no_locales_separator_starts_a_formula():
    write_predictions([guess("a;=1+1", "b\t=2")], stream := io.StringIO())
    assert stream.getvalue().splitlines()[1].startswith('"a;=1+1","b\t=2",')


def test_each_row_is_out_before_the_next_is_asked_for(tmp_path):
    def predictions():
        yield guess("a.png", "cat")
        assert "a.png,cat" in (tmp_path / "out.csv").read_text()

    with (tmp_path / "out.csv").open("w") as stream:
        write_predictions(predictions(), stream)
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 2
