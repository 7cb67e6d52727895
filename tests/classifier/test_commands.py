import csv
import io
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from teaching import tiny_settings, write_photos

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def shop(everlearn, weights, tmp_path):
    """The `everlearn` fixture, in a folder with the model "shop" and photos in "a" and "b"."""
    write_photos(tmp_path / "a", "red", "green")
    write_photos(tmp_path / "b", "blue")
    small = [f"--set={key}={value}" for key, value in tiny_settings(weights).items()]
    status, out, _ = everlearn("learn", "shop", "a", *small)
    assert (status, out) == (
        0,
        "Started a new model. Learned 12 images, added 2 classes (green, red). "
        "shop has 2 classes and 12 images.\n",
    )
    return everlearn


def classes(everlearn, model="shop"):
    return json.loads(everlearn("info", model, "--json")[1])["classes"]


def test_a_model_through_its_life(shop):
    shutil.copy("shop", "branch")
    shop("learn", "branch", "b", "a")
    shop("rename", "branch", "blue", "navy")
    shop("forget", "shop", "--class", "green", "--images", "a/red/shot0.png")
    assert classes(shop) == {"red": 5}
    shop("merge", "both", "shop", "branch")
    assert classes(shop, "both") == {"red": 6, "green": 6, "navy": 6}
    assert re.search(r"navy +6", shop("info", "both")[1])

    found = json.loads(shop("predict", "both", "b", "--json", "--top", "2")[1])
    assert [each["label"] for each in found] == ["navy"] * 6
    assert found[0]["path"] == str(Path("b/blue/shot0.png"))
    assert found[0]["top"][0] == {"label": "navy", "confidence": found[0]["confidence"]}
    assert len(found[0]["top"]) == 2
    assert json.loads(shop("evaluate", "both", "a", "--json")[1])["accuracy"] == 100
    assert re.search(r"blue +navy +6", shop("evaluate", "both", "b")[1])


def test_names_stay_text_in_csv_and_tables(shop):
    name = '=1+1, "[red]\x1b'
    shop("learn", "shop", "b", "--label", name)
    rows = list(csv.DictReader(io.StringIO(shop("predict", "shop", "b", "--csv")[1])))
    assert [row["label"] for row in rows] == [f"'{name}"] * 6
    unknown = shop("predict", "shop", "b", "--csv", "--unknown-threshold", "1")[1]
    assert {row["label"] for row in csv.DictReader(io.StringIO(unknown))} == {""}
    for command in (["predict", "shop", "b"], ["info", "shop"], ["evaluate", "shop", "b"]):
        assert '"[red]\\x1b' in shop(*command)[1]


def test_a_list_of_paths_teaches_predicts_and_forgets(shop):
    Path("list.csv").write_text("path;label\nb/blue/shot0.png;sky\n", encoding="utf-8-sig")
    shop("learn", "shop", "list.csv")
    assert json.loads(shop("predict", "shop", "list.csv", "--json")[1])[0]["label"] == "sky"
    assert shop("forget", "shop", "--images", "list.csv")[1].startswith("Forgot 1 image.")


@pytest.mark.parametrize(
    "text",
    ["a/red/shot0.png\na/red/shot1.png", "file,label\na/red/shot0.png,\na/red/shot1.png,red"],
    ids=["paths alone", "a missing label"],
)
def test_a_list_needs_no_labels_to_predict_or_forget(shop, text):
    Path("list.csv").write_text(text)
    assert len(json.loads(shop("predict", "shop", "list.csv", "--json")[1])) == 2
    shop("forget", "shop", "--images", "list.csv")
    assert classes(shop) == {"green": 6, "red": 4}


def test_csv_is_utf8_in_any_locale_and_can_be_learned(shop, monkeypatch):
    assert "new model" not in shop("learn", "shop", "b", "--label", "青")[1]
    with Path("found.csv").open("w", encoding="cp1252") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        shop("predict", "shop", "b", "--csv", "--unknown-threshold", "0")
    assert shop("learn", "shop", "found.csv")[1].startswith("Learned 0 images, already had 6.")


def test_a_damaged_image_is_named_on_standard_error(shop):
    Path("b/blue/bad.jpg").write_text("not an image")
    status, _, errors = shop("learn", "shop", "b", "--strict")
    assert (status, "bad.jpg" in errors, "blue" in classes(shop)) == (2, True, False)
    status, out, errors = shop("predict", "shop", "b", "--json")
    assert (status, errors.count("bad.jpg"), len(json.loads(out))) == (0, 1, 6)
    assert "skipped 1" in shop("learn", "shop", "b")[1]


def test_mistakes_exit_with_2_and_change_nothing(shop):
    mistakes = {
        "predict shpo a": "no model file",
        "evaluate shpo a": "no model file",
        "info shpo": "no model file",
        "forget shpo --class red": "no model file",
        "rename shpo red rose": "no model file",
        "merge shpo shop other": "no model file",
        "export shpo out.onnx": "no model file",
        "learn a b": "is a folder",
        "learn b/blue/shot0.png a": "not a model file",
        "learn shop nowhere": "no file or folder",
        "learn shop b --method ridge": "created with method.name=slda",
        "learn shop b --set method.shrinkgae=1": "method.shrinkage",
        "predict shop a --json --csv": "Choose one",
        "predict shop a --top 0": "1 or more",
        "forget shop": "Name the classes",
        "merge shop other": "would replace it",
    }
    before = Path("shop").read_bytes()
    for command, reason in mistakes.items():
        status, out, errors = shop(*command.split())
        assert (status, out, reason in errors) == (2, "", True), command
    assert Path("shop").read_bytes() == before
    assert not Path("shpo").exists()


def test_the_examples_in_the_manual_run(shop, weights, monkeypatch):
    monkeypatch.setattr("everlearn.classifier.api._combined", lambda *_: tiny_settings(weights))
    monkeypatch.setattr("everlearn.Classifier.export", lambda *_: None)  # test_export.py runs it
    write_photos(Path("photos/january"), "red", "green")
    Path("photos/january/red").rename("photos/january/mug")
    Path("photos/january/green").rename("photos/january/vase")
    for folder in ("photos/march", "photos/check", "inbox"):
        shutil.copytree("b", folder)
    shutil.copy("photos/january/mug/shot0.png", "wrong.jpg")
    shutil.copy("shop", "depot.safetensors")
    page = (DOCS / "classifier.md").read_text()
    commands = re.findall(r"^everlearn (.*)", page, re.MULTILINE)
    assert len(commands) >= 8
    for command in commands:
        assert shop(*shlex.split(command, comments=True))[0] == 0, command
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, {})
