import copy
import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from teaching import NARROW, pairs, photo, tiny, write_photos

from everlearn import Classifier, InputError


@pytest.fixture(scope="module")
def taught(weights):
    classifier = tiny(weights)
    classifier.learn(pairs("red", "blue", "green", numbers=range(12)))
    return classifier


@pytest.fixture
def classifier(taught):
    return copy.copy(taught)


@pytest.fixture
def varied(weights, ideal_encoder):
    """To the tiny encoder, all photos of one colour are near-duplicates. To this one, none are."""
    classifier = tiny(weights, method__views=NARROW)
    classifier.learn(pairs("red", "blue", "green", numbers=range(12)))
    return classifier


def test_a_mislabelled_lesson_is_noticed_audited_and_mended(varied, caplog):
    classifier = varied
    assert classifier.learn(pairs("red", numbers=[20, 21])).suspects == []
    learned = classifier.learn([photo("red", n) for n in (30, 31, 32)], "blue")
    assert [(each.label, each.suggested) for each in learned.suspects] == [("blue", "red")] * 3
    assert "3 of the new images may be mislabelled" in caplog.text
    suspects = classifier.audit()
    assert {each.id for each in suspects[:3]} == {each.id for each in learned.suspects}
    assert [each.score > 0.5 for each in suspects[:4]] == [True, True, True, False]
    assert suspects == sorted(suspects, key=lambda each: -each.score)
    assert len(classifier.evaluate().mistakes) == 3
    classifier.relabel([each.id for each in suspects[:3]], "red")
    assert classifier.evaluate().accuracy == 100


def test_near_duplicates_do_not_fool_the_estimate(weights):
    """The labels are arbitrary, so only an image's twins could give its label away."""
    draws, classifier = np.random.RandomState(0), tiny(weights)
    scenes = draws.randint(0, 250, (24, 8, 8, 3)).repeat(4, 1).repeat(4, 2)
    images = (scenes.repeat(3, 0) + draws.randint(0, 3, (72, 32, 32, 3))).astype(np.uint8)
    classifier.learn(images, [number // 3 % 2 for number in range(72)])
    assert [len(group) for group in classifier.duplicates()] == [3] * 24
    result = classifier.evaluate()
    assert result.accuracy < 80
    assert result.interval[1] - result.accuracy > 12  # as for 24 images, not 72


def test_one_burst_a_class_leaves_other_photos_known(real_data):
    classifier = Classifier(settings={"data.size": 98})
    folders = sorted((real_data / "flowers/train").iterdir())[:3]
    for folder in folders:
        image = Image.open(sorted(folder.iterdir())[0])
        boxes = [(n, n, image.width - 8 + n, image.height - 8 + n) for n in range(8)]
        classifier.learn([image.crop(box) for box in boxes], folder.name)
    tests = [
        p for f in folders for p in sorted((real_data / "flowers/test" / f.name).iterdir())[:5]
    ]
    assert sum(each.label is None for each in classifier.predict(tests)) <= 3
    result = classifier.evaluate()
    assert result.upper_bound
    assert [score.unknown for score in result.classes.values()] == [0, 0, 0]
    with pytest.raises(InputError, match="19 images that are not near-duplicates"):
        classifier.tune(0.95)


def test_copies_in_a_source_count_once(classifier):
    copies = [np.asarray(photo("red", 50)) ^ (n % 2) for n in range(60)]
    once = classifier.evaluate(copies[0], "red").interval
    assert classifier.evaluate(copies, "red").interval == once
    with pytest.raises(InputError, match="not near-duplicates"):
        classifier.tune(0.9, copies, "red")


def test_the_estimate_names_the_classes_that_it_leaves_out(classifier):
    classifier.learn(photo("pink", 0), "pink")
    assert "It leaves out pink" in classifier.evaluate().assumption


def test_a_tuned_threshold_is_stored_honoured_and_removed(weights, ideal_encoder, tmp_path):
    classifier = tiny(weights)
    classifier.learn(pairs("red", numbers=range(30)))
    classifier.learn([photo("blue", n) for n in range(20)], ["sky", "sea"] * 10)
    with pytest.raises(InputError, match="at least 99 images"):
        classifier.tune(0.99)
    assert 0.5 < classifier.tune(0.9).coverage < 1
    classifier.save(tmp_path / "model")
    classifier, images = Classifier.load(tmp_path / "model"), pairs("blue", numbers=range(50, 60))
    assert classifier.predict(photo("red", 3))[0].label == "red"
    doubtful = sum(each.label is None for each in classifier.predict(images))
    assert all(each.label for each in classifier.predict(images, unknown_threshold=0))
    classifier.tune(0)
    assert sum(each.label is None for each in classifier.predict(images)) < doubtful


def test_discover_groups_the_new_kinds_only(varied, tmp_path):
    classifier = varied
    inbox = write_photos(tmp_path / "inbox", "yellow", "pink", "red", numbers=range(40, 50))
    (tmp_path / "out/group-01").mkdir(parents=True)
    groups = classifier.discover(inbox, out=tmp_path / "out")
    kinds = [[Path(path).parent.name for path in group.paths] for group in groups]
    assert sorted(kinds[:2]) == [["pink"] * 10, ["yellow"] * 10]
    assert sum(map(len, kinds[2:])) <= 2
    assert [len(list((tmp_path / f"out/group-0{n}").iterdir())) for n in (1, 2, 3)] == [0, 10, 10]
    assert sum(len(g.paths) for g in classifier.discover(inbox, unknown_only=False)) == 30
    assert [len(g.paths) for g in classifier.discover(photo("pink", 0))] == [1]
    assert classifier.discover(photo("red", 0)) == []


@pytest.mark.parametrize(("across", "down"), [(0, 1), (1, 0)])
def test_the_heat_is_where_the_object_is(weights, across, down):
    classifier = tiny(weights, data__size=98)
    classifier.learn(pairs("red", "blue"))
    canvas = Image.new("RGB", (96, 96), "grey")
    canvas.paste(photo("red", 9, (48, 48)), (48 * across, 48 * down))
    heat = np.array(classifier.explain(canvas, label="red").heat_map)
    assert [index // 8 for index in np.unravel_index(heat.argmax(), heat.shape)] == [down, across]


def test_the_nearest_taught_image_is_the_image_itself(classifier):
    first, *others = classifier.explain(photo("blue", 2)).neighbours
    assert (first.path, first.similarity) == ("image 14", pytest.approx(1, abs=1e-3))
    assert [each.label for each in others] == ["blue"] * 4


def test_the_commands(varied, everlearn):
    varied.save("shop")
    write_photos(Path("more"), "red", "pink", numbers=[40, 41])
    assert (
        "mislabelled"
        in everlearn("learn", "shop", "more/red", "--label", "blue", "--note", "=x")[2]
    )
    last = json.loads(everlearn("history", "shop", "--json")[1])[-1]
    assert (last["lesson"], last["note"], last["classes"]) == (2, "=x", {"blue": 2})
    assert "blue 2" in everlearn("history", "shop")[1]
    worst = json.loads(everlearn("audit", "shop", "--json")[1])[0]
    assert list(worst) == ["id", "path", "label", "suggested", "score"]
    assert (
        next(csv.DictReader(io.StringIO(everlearn("audit", "shop", "--csv")[1])))["id"]
        == worst["id"]
    )
    assert worst["id"] in everlearn("audit", "shop")[1]
    assert worst["path"] in everlearn("evaluate", "shop", "--mistakes")[1]
    assert "Moved 1 image to rose" in everlearn("relabel", "shop", worst["id"], "--to", "rose")[1]
    assert "no images left: rose" in everlearn("forget", "shop", "--class", "rose", "--dry-run")[2]
    assert "are gone: rose" in everlearn("undo", "shop", "--lesson", "2")[2]
    assert "Stored a threshold" in everlearn("tune", "shop", "--precision", "0.9")[1]
    assert "precision of 90%" in everlearn("info", "shop")[1]
    assert everlearn("tune", "shop", "--precision", "98")[0] == 2
    assert "group" in everlearn("discover", "shop", "more", "--out", "new")[1]
    assert "Nearest" in everlearn("explain", "shop", worst["path"], "--out", "why.png")[1]
    assert Image.open("why.png").size == (768, 768)
    assert everlearn("rename", "shop", "green", "blue", "--join")[0] == 0
    assert Classifier.load("shop").classes == {"red": 12, "blue": 24}
