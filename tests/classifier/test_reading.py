"""What the readers offer, through a classifier and its commands."""

import numpy as np
import pytest
from PIL import Image
from teaching import photo, tiny, write_photos
from tiny_dinov2 import tiny_settings

from everlearn import Classifier, InputError


def grey(colour, number):
    return np.asarray(photo(colour, number))[..., 0] // 2


def write_twelve_bits(root, colour, numbers=range(4)):
    (root / colour).mkdir(parents=True)
    for number in numbers:
        values = np.rint(grey(colour, number) * (4095 / 255)).astype(np.uint16)
        Image.fromarray(values).save(root / colour / f"{number}.tif")
    return root


def test_the_first_lesson_sets_one_white_level_for_good(weights, tmp_path):
    path = tmp_path / "model"
    shared = Classifier.shared(path, settings=tiny_settings(weights))
    shared.learn(write_twelve_bits(tmp_path / "bright", "red"))
    shared.learn(write_twelve_bits(tmp_path / "dim", "green"))  # alone, it would fit in ten bits
    model = Classifier.load(path)
    assert model.info()["settings"]["data.white_level"] == 4095
    for folder, colour in (("bright", "red"), ("dim", "green")):
        twins = model.embed([tmp_path / folder / colour / "0.tif", grey(colour, 0)])
        assert np.allclose(*twins, atol=1e-5)
    other = tiny(weights)
    other.learn(tmp_path / "dim")
    with pytest.raises(InputError, match=r"white_level=4095\.0, not 1023"):
        model.merge(other)


def test_a_model_that_has_images_keeps_its_scale_and_warns(weights, tmp_path, caplog):
    model = tiny(weights)
    model.learn(write_photos(tmp_path / "first", "blue"))
    model.learn(write_twelve_bits(tmp_path / "second", "red"))
    assert model.info()["settings"]["data.white_level"] is None
    assert "is nearly black" in caplog.text


def test_dry_run_and_named_columns(weights, everlearn, tmp_path):
    write_photos(tmp_path, "red", "blue", numbers=range(2))
    rows = [f"{c}/shot{n}.png,{n},{c},{n == 1}" for c in ("red", "blue") for n in range(3)]
    (tmp_path / "l.csv").write_text("\n".join(["photo,age,kind,is_valid", *rows]))
    status, _, error = everlearn("learn", "model", "l.csv", "--dry-run")
    assert status == 2 and "age, kind. Name it with --column" in error
    named = ("model", "l.csv", "--column", "label=kind")
    status, out, error = everlearn("learn", *named, "--dry-run")
    assert (status, (tmp_path / "model").exists()) == (0, False)
    assert ["red", "1", "1"] in map(str.split, out.splitlines()) and "red/shot2.png" in error
    tiny(weights).save(tmp_path / "model")
    assert "Learned 2 images" in everlearn("learn", *named)[1]
    assert "on 2 images" in everlearn("evaluate", *named)[1]


def test_the_csv_of_predict_teaches_back_with_a_warning(weights, everlearn, tmp_path):
    model = tiny(weights)
    model.learn([photo("red", 0), photo("blue", 0)], ["'=red", "@blue"])
    model.save(tmp_path / "model")
    write_photos(tmp_path / "in", "red", numbers=[1])
    (tmp_path / "in/red/shot1.png").rename(tmp_path / "in/a\r=1+1.png")
    out = everlearn("predict", "model", "in", "--csv", "--unknown-threshold", "0")[1]
    header, row = out.rstrip("\n").split("\n")
    (tmp_path / "out.csv").write_text(f"{header},reviewed\n{row},x", newline="")
    assert everlearn("learn", "model", "out.csv")[0] == 0
    assert Classifier.load(tmp_path / "model").classes == {"'=red": 2, "@blue": 1}
