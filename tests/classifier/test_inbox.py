import io
import json
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from teaching import NARROW, answers, pairs, photo, tiny, write_photos

from everlearn import InputError
from everlearn.classifier.inbox import folder_name


@pytest.fixture(scope="module")
def classifier(weights):
    classifier = tiny(weights, method__views=NARROW)
    classifier.learn(pairs("red", "blue", numbers=range(10)))
    classifier.rename("blue", "../blue")
    return classifier


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.png"))


@given(st.lists(st.text("./\\%2Funkow :\0é", min_size=1, max_size=300), unique=True))
def test_each_class_gets_its_own_folder_inside_the_target(labels):
    folders = [folder_name(label) for label in {*labels, None, "unknown", "..", "NUL"}]
    assert len(set(folders)) == len(folders)
    for folder in folders:
        assert Path(folder).parts == (folder,)
        assert not folder.startswith(".")
        assert len(folder.encode()) < 255


def test_sorting_copies_never_overwrites_and_moves_only_if_told(classifier, tmp_path):
    inbox, out = write_photos(tmp_path / "inbox", "red", "blue", numbers=[1]), tmp_path / "out"
    (out / "red").mkdir(parents=True)
    (out / "red/shot1.png").write_text("mine")
    filed = ["%2E.%2Fblue/shot1.png", "red/shot1 (2).png", "red/shot1.png"]
    for move, left in [(False, 2), (True, 0)]:
        list(classifier.iter_predict(inbox, sort_into=out, move=move, unknown_threshold=0))
        assert (listing(out), len(listing(inbox))) == (filed, left)
    assert (out / "red/shot1.png").read_text() == "mine"
    list(classifier.iter_predict(out, sort_into=out, move=True, unknown_threshold=0))
    assert listing(out) == filed


def test_an_unknown_image_from_an_archive_is_copied_out(classifier, tmp_path):
    photo("red", 0).save(png := io.BytesIO(), "PNG")
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        archive.writestr("deep/a.png", png.getvalue())
    options = {"sort_into": tmp_path / "out", "move": True, "unknown_threshold": 1}
    list(classifier.iter_predict(tmp_path / "in.zip", **options))
    assert (tmp_path / "out/unknown/a.png").read_bytes() == png.getvalue()
    assert (tmp_path / "in.zip").exists()


def test_answers_stay_aligned_past_a_damaged_image(classifier):
    found = classifier.predict([photo("red", 0), b"junk", photo("blue", 0)], aligned=True)
    assert [each and each.top[0].label for each in found] == ["red", None, "../blue"]
    assert classifier.predict([b"junk"], aligned=True) == [None]
    assert classifier.embed([photo("red", 0)] * 2).shape[0] == 2
    with pytest.raises(InputError, match="image 1"):
        classifier.embed([photo("red", 0), b"junk"])


def test_aligned_answers_have_one_entry_for_each_input(classifier, tmp_path):
    folder = write_photos(tmp_path, "red", numbers=[0, 1]) / "red"
    given = [tmp_path / "gone.png", folder / "shot0.png", (photo("red", 2), "red")]
    found = classifier.predict(given, aligned=True)
    assert [each and each.path for each in found] == [None, str(given[1]), "image 2"]
    with pytest.raises(InputError, match=r"gone\.png"):
        classifier.predict(given, aligned=True, strict=True)
    photo("red", 0).save(tmp_path / "pages.tif", save_all=True, append_images=[photo("red", 1)])
    for several in (folder, tmp_path / "pages.tif"):
        with pytest.raises(InputError, match="entry 1 has 2"):
            classifier.predict([photo("red", 0), several], aligned=True)


def test_paths_come_from_standard_input(classifier, everlearn, monkeypatch):
    classifier.save("model")
    write_photos(Path("in"), "red", numbers=[0, 1])
    monkeypatch.setattr(
        "sys.stdin", io.StringIO("in/red/shot0.png\r\ngone.png\n\nin/red/shot1.png")
    )
    status, out, errors = everlearn("predict", "model", "-", "--json")
    assert (status, len(json.loads(out)), "gone.png" in errors) == (0, 2, True)


@pytest.mark.parametrize("crop", [[0.5, 0, 1, 1], "32,0,64,32"])
def test_a_crop_reads_only_its_region(weights, crop, tmp_path):
    def beside(image):
        wide = Image.new("RGB", (64, 32), "white")
        wide.paste(image, (32, 0))
        return wide

    cropped, plain = (
        tiny(weights, method__views=NARROW, data__crop=crop),
        tiny(weights, method__views=NARROW),
    )
    cropped.learn([(beside(image), name) for image, name in pairs("red", "blue")])
    plain.learn(pairs("red", "blue"))
    cropped.save(tmp_path / "model")
    cropped = cropped.load(tmp_path / "model")
    assert (cropped.embed(beside(photo("red", 9))) == plain.embed(photo("red", 9))).all()
    cropped.set_crop(None, "keep")
    assert answers(cropped) == pytest.approx(answers(plain), abs=1e-4)


def test_a_crop_that_does_not_fit_is_named(weights):
    with pytest.raises(InputError, match="does not fit an image of 32 x 32"):
        tiny(weights, data__crop=[0, 0, 64, 64]).learn(pairs("red"), strict=True)
    for crop in ([0.5, 0, 0.5, 1], [0, 0, 1], [0, 0, 0.5, 20]):
        with pytest.raises(InputError, match=r"data\.crop"):
            tiny(weights, data__crop=crop)
