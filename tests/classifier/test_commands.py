import csv
import io
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from teaching import NARROW, photo, tiny, write_photos
from tiny_dinov2 import tiny_settings

from everlearn import Classifier
from everlearn.classifier.spec import combined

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
    assert "青" in Path("found.csv").read_text(encoding="utf-8")
    assert shop("learn", "shop", "found.csv")[0] == 2  # no row was changed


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
        "learn shpo b --dry-run --method nope": "nope",
        "learn shpo b --dry-run --set data.sise=1": "data.size",
        "learn shpo b --dry-run --device nope": "nope",
        "learn shop b --dry-run --fast": "created with classifier.fast=False",
        "predict shop a --json --csv": "Choose one",
        "predict shop a --top 0": "1 or more",
        "forget shop": "Name the classes",
        "merge shop other": "would replace it",
        "learn shpo nowhere": "no file or folder",
        "learn shpo.onnx a": "exported model",
        "merge shpo.onnx shop": "exported model",
        "export shop shop.txt": "must end in",
        "explain shop a/red/shot0.png --out a/red/shot1.png": "did not draw it",
        "redo shop": "no change to redo",
        "restore shop 1234": "No removed images",
        "crop shop 0,0,0.5,1": "what becomes of the taught images",
        "crop shop 0,0,0.5 --taught keep": "left, top, right and bottom",
        "predict shop a --crop 0,0,1.5,1": "whole numbers of pixels",
    }
    before = Path("shop").read_bytes()
    for command, reason in mistakes.items():
        status, out, errors = shop(*command.split())
        assert (status, out, reason in errors) == (2, "", True), command
    assert Path("shop").read_bytes() == before
    assert not list(Path().glob("shpo*"))


def test_a_model_that_is_merged_into_is_the_base_and_messages_name_the_files(shop, weights):
    cropped = tiny(weights, data__crop=[0, 0, 0.5, 1], classifier__keep_names=False)
    cropped.learn("b")
    cropped.save("cropped")
    status, _, errors = shop("merge", "cropped", "shop", "cropped")
    assert (status, "shop reads 0,0,1,1" in errors) == (2, True)
    assert shop("merge", "cropped", "shop", "cropped", "--crop", "0,0,0.5,1")[0] == 0
    merged = Classifier.load("cropped")
    assert merged.info()["settings"] == cropped.info()["settings"]
    assert merged.history()[0] == cropped.history()[0]
    tiny(weights, data__size=42).save("large")
    errors = shop("merge", "new", "shop", "large")[2]
    assert "shop has data.size=56, not 42 as large has" in errors


def test_undo_names_the_lesson_that_keeps_a_repeated_mistake(shop):
    for _ in range(2):
        shop("learn", "shop", "b", "--label", "wrong")
    assert "undo these lessons too: 2." in shop("undo", "shop")[2]
    _, out, errors = shop("undo", "shop")
    assert out.startswith("Undone: Taught 6 images of “wrong”. shop has 2 classes")
    assert errors.count("\n") == 1 and "are gone: wrong." in errors


def test_a_dry_run_of_forget_names_the_classes_that_would_go(shop):
    named = ("--class", "red", "--images", "a/green/shot0.png")
    _, out, errors = shop("forget", "shop", *named, "--dry-run")
    assert "Would forget 7 images" in out and "would have no images left: red." in errors
    assert classes(shop) == {"green": 6, "red": 6}


def test_undo_redo_remove_and_restore(shop):
    shop("relabel", "shop", "a/red/shot0.png", "--to", "rose")
    shop("undo", "shop")
    assert classes(shop) == {"green": 6, "red": 6}
    shop("redo", "shop")
    shop("remove", "shop", "--class", "green")
    assert classes(shop) == {"red": 5, "rose": 1}
    assert "6 removed images" in shop("info", "shop")[1]
    shop("restore", "shop", shop("restore", "shop")[1].splitlines()[-1].split()[0])
    assert classes(shop) == {"green": 6, "red": 5, "rose": 1}
    changes = json.loads(shop("history", "shop", "--changes", "--json")[1])
    assert [each["kind"] for each in changes] == ["learn", "relabel", "remove", "restore"]
    assert "Moved 1 image to “rose”" in shop("history", "shop", "--changes")[1]


def test_learn_prints_json(shop):
    preview = json.loads(shop("learn", "shop", "a", "b", "--dry-run", "--json")[1])
    assert preview["classes"] == {"green": 6, "red": 6, "blue": 6}
    learned = json.loads(shop("learn", "shop", "a/red", "--label", "rose", "--json")[1])
    assert (learned["added"], learned["relabelled"], learned["lesson"]) == (6, 6, 2)


def test_explain_replaces_only_its_own_picture(shop):
    for _ in range(2):
        assert shop("explain", "shop", "a/red/shot0.png", "--out", "why.png")[0] == 0


def examples(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [code for kind, code in blocks if kind == language]


@pytest.fixture
def manual(everlearn, weights, monkeypatch):
    """The `everlearn` fixture, among the manual's photos. New models get the tiny encoder."""
    small = tiny_settings(weights, method__views=NARROW)
    monkeypatch.setattr(
        "everlearn.classifier.api.combined", lambda *given: small | combined(*given)
    )
    for folder, colour, numbers in [
        ("january/mug", "red", range(6)),
        ("january/vase", "green", range(6)),
        ("march/mug", "red", range(15, 21)),
        ("march/cup", "blue", range(6)),
        ("check/vase", "green", range(30, 60)),
        ("check/cup", "blue", range(30, 60)),
    ]:
        Path("photos", folder).mkdir(parents=True)
        for number in numbers:
            # A pattern of its own, or tune would count a class's photos as near-duplicates.
            blocks = np.random.RandomState(number).randint(0, 256, (4, 4, 3), np.uint8)
            pattern = Image.fromarray(blocks).resize((32, 32), Image.Resampling.NEAREST)
            Image.blend(photo(colour, number), pattern, 0.5).save(f"photos/{folder}/{number}.jpg")
    write_photos(Path("inbox"), "pink", "yellow")
    shutil.copytree("photos/january", "readings")
    shutil.copy("photos/march/cup/0.jpg", "wrong.jpg")
    shutil.copy("photos/check/cup/30.jpg", "photo.jpg")
    return everlearn


def run_commands(everlearn, monkeypatch, block):
    for line in block.splitlines():
        feeder, _, command = line.partition("everlearn ")
        paths = map(str, Path("inbox").glob("*/*")) if feeder else []
        monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(paths)))
        status, _, errors = everlearn(*shlex.split(command, comments=True))
        assert status == 0, (line, errors)


def test_the_commands_for_teaching_in_the_manual_run(manual, monkeypatch):
    blocks = examples("classifier.md", "")
    assert len(blocks) >= 3
    run_commands(manual, monkeypatch, "".join(blocks))


def test_the_commands_for_upkeep_in_the_manual_run(manual, monkeypatch):
    model = Classifier()
    for source in ("photos/january", "photos/march", "photos/check"):
        model.learn(source)
    model.select("cup").save("depot.everlearn")
    blocks = examples("upkeep.md", "")
    assert len(blocks) >= 8
    for block in blocks:
        Path("shop.everlearn").unlink(missing_ok=True)
        model.save("shop.everlearn")
        run_commands(manual, monkeypatch, block)


def test_the_python_examples_in_the_manual_run(manual):
    blocks = examples("api.md", "python")
    assert len(blocks) >= 2
    for block in blocks:
        exec(block, {})
    assert Classifier.load("shop.everlearn").classes == {"mug": 12, "vase": 6, "cup": 6}
