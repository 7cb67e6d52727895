import json
import pickle

import numpy as np
import pytest
from parts import STAIN, defective, good, inspector, part, pin, settings, write_mvtec
from PIL import Image

from everlearn import Classifier, InputError
from everlearn.classifier.errors import CannotEdit
from everlearn.classifier.inspection import model, notices
from everlearn.classifier.inspection.evaluation import auroc
from everlearn.classifier.inspection.inspector import find_spots
from everlearn.classifier.results import Spot


@pytest.fixture(scope="module")
def taught(weights):
    classifier = inspector(weights)
    classifier.learn(good("brick", "moss"))
    return pickle.dumps(classifier)


@pytest.fixture
def line(taught):
    return pickle.loads(taught)


def kinds(result):
    return [notice.kind for notice in result.notices]


@pytest.mark.parametrize("size", [(64, 64), (160, 32)])
def test_the_product_the_verdict_and_the_place(line, size):
    passed, failed = line.predict([part("moss", 99, size=size), defective("brick", 99, size)])
    assert (passed.label, passed.defective, passed.spots) == ("moss", False, [])
    assert (failed.top[0].label, failed.defective) == ("brick", True)
    assert passed.anomaly < 1 < failed.anomaly <= failed.spots[0].anomaly
    assert failed.spots[0].box == pytest.approx(STAIN, abs=0.13)


def test_tuning_on_a_folder_of_checked_parts_leaves_out_the_good_ones(line, tmp_path):
    checked = write_mvtec(tmp_path, "brick") / "test"
    checked = checked.rename(tmp_path / "check")
    assert [each.defects for each in line.tune_rejects(defects=checked)] == [3]
    assert [each.defects for each in line.tune_rejects(defects=checked / "stain")] == [3]


def test_spots_by_hand():
    anomalies = np.zeros((2, 5))
    anomalies[0, 0], anomalies[1, 1], anomalies[1, 4], anomalies[0, 3] = 1.5, 2, 3, 1
    assert find_spots(anomalies) == [Spot([0.8, 0.5, 1, 1], 3), Spot([0, 0, 0.4, 1], 2)]


def test_auroc_by_hand():
    assert auroc([1, 2, 3, 4], [3, 5]) == 100 * (2.5 + 4) / 8


def test_a_false_reject_is_mended_by_teaching_it(line):
    odd = defective("brick", 50)
    assert line.predict(odd)[0].defective
    line.learn([odd], "brick")
    assert not line.predict(odd)[0].defective
    line.undo()
    assert line.predict(odd)[0].defective


def test_audit_finds_a_defective_part_that_was_taught(line):
    line.learn([part("moss", 50, stain=(255, 255, 255))], "moss")
    first, *others = line.audit()
    assert (first.id, first.suggested) == (line.samples("moss")[-1].id, "defective")
    assert first.score > 0.5 > others[0].score
    assert len(others) == 24


def test_near_duplicates_do_not_fool_the_threshold(weights, line):
    draws, frames = np.random.default_rng(0), []
    for image, _ in good("brick") + good("brick", numbers=[0]) * 80:
        noisy = np.asarray(image) + draws.integers(-1, 2, (64, 64, 3))
        frames.append(Image.fromarray(noisy.astype(np.uint8)))
    new = [part("brick", number) for number in range(100, 120)]
    before = np.mean([each.anomaly for each in line.predict(new)])
    line.learn(frames, "brick")
    assert np.mean([each.anomaly for each in line.predict(new)]) == pytest.approx(before, rel=0.1)
    assert line.predict(defective("brick", 99))[0].defective
    assert line.info()["thresholds"]["brick"]["different_images"] == 12

    one_part = inspector(weights)
    assert "few images" in kinds(one_part.learn(frames[12:30], "brick"))
    assert one_part.info()["thresholds"]["brick"]["different_images"] == 1
    assert not one_part.predict(part("brick", 99))[0].defective


def test_it_says_when_images_are_few_or_defects_are_taught(weights):
    line = inspector(weights)
    assert "few images" in kinds(line.learn(good("brick", numbers=range(3))))
    assert "few images" not in kinds(line.learn(good("brick")))
    mixed = [(part("moss", 0), "good"), (defective("moss", 1), "scratch")]
    assert "defects taught" in kinds(line.learn(mixed))


def test_only_the_latest_images_are_held(line, monkeypatch):
    for module in (model, notices):
        monkeypatch.setattr(module, "MOST_IMAGES", 12)
    odd = defective("brick", 50)
    assert "many images" in kinds(line.learn([odd], "brick"))
    assert len(line._session.model.products["brick"].memory.kept) == 12
    assert not line.predict(odd)[0].defective


def test_tuning_the_false_rejects(line):
    def limits():
        return [each["score"] for each in line.info()["thresholds"].values()]

    brick, moss = limits()
    line.tune_rejects(0.2, dry_run=True)
    assert limits() == [brick, moss]
    line.tune_rejects(0.2, label="moss")
    line.rename("moss", "felt")
    assert limits()[0] == brick and limits()[1] < moss
    line.tune_rejects(0.001)
    assert limits()[0] > brick and limits()[1] > moss
    line.undo()
    line.forget("felt")
    line.learn(good("moss"))  # it gets the forgotten class's id, but not its tuning
    assert limits() == [brick, moss]
    for wrong in (0, 0.9, float("nan"), None):
        with pytest.raises(InputError):
            line.tune_rejects(wrong)


def test_defective_examples_lower_the_threshold_no_more_than_they_need(line):
    (gross,) = line.tune_rejects(0.3, [defective("brick", 7)])
    assert (gross.label, gross.false_rejects, gross.caught) == ("brick", 0.02, 1)
    stained = defective("brick", 99)
    parts = [Image.blend(part("brick", 99), stained, share) for share in np.arange(0, 0.5, 0.01)]
    passing = [
        (each.anomaly, n) for n, each in enumerate(line.predict(parts)) if not each.defective
    ]
    faint = parts[max(passing)[1]]
    (rate,) = line.tune_rejects(0.5, [faint])
    assert 0.02 < rate.false_rejects < 0.5
    assert line.predict(faint)[0].anomaly == pytest.approx(1.05, abs=0.02)


def test_an_empty_model_can_start_inspecting(weights, line):
    classifier = Classifier(settings=settings(weights) | {"data.size": None})
    classifier.start_inspecting()
    wanted = Classifier(settings=settings(weights) | {"data.size": None}, inspect=True)
    assert classifier.info() == wanted.info()
    plain = Classifier(settings=settings(weights))
    plain.learn(good("brick", numbers=[0]))
    plain.undo()
    with pytest.raises(CannotEdit):
        plain.start_inspecting()
    with pytest.raises(InputError, match=r"classifier\.inspect"):
        line.merge(plain)


def test_what_cannot_inspect(weights, resnet_weights):
    for refused in (
        lambda: inspector(weights, classifier__fixed_size=True),
        lambda: inspector(resnet_weights, model__encoder="test_resnet"),
        lambda: Classifier("er", inspect=True),
        lambda: Classifier(settings=settings(weights, classifier__inspect_size=448)),
    ):
        with pytest.raises(InputError, match=r"(?i)inspect"):
            refused()


def test_a_long_part_is_inspected_at_an_angle_that_was_not_taught(weights):
    classifier = inspector(weights)
    classifier.learn([(pin(number, 10 + number), "pin") for number in range(12)])
    stained = pin(50, 0)
    stained.paste("yellow", (150, 102, 170, 122))
    clean, found = classifier.predict([pin(50, 70), stained.rotate(90)])
    assert not clean.defective and found.defective
    assert found.spots[0].box == pytest.approx(np.array([102, 54, 122, 74]) / 224, abs=0.06)


def test_the_commands_on_mvtecs_layout(weights, everlearn, tmp_path):
    def run(*words):
        status, printed, *_ = everlearn(*map(str, words))
        assert status == 0
        return json.loads(printed) if "--json" in words else printed

    file, data = tmp_path / "line.everlearn", tmp_path / "data"
    brick, moss = (write_mvtec(data, product) for product in ("brick", "moss"))
    options = [word for pair in settings(weights).items() for word in ("--set", "%s=%s" % pair)]  # noqa: UP031
    found = run("learn", file, data, "--inspect", "--dry-run", "--json", *options)
    assert found["classes"] == {"brick": 12, "moss": 12}
    run("learn", file, brick, "--inspect", *options)
    run("learn", file, moss)
    assert run("info", file, "--json")["classes"] == {"brick": 12, "moss": 12}

    report = run("evaluate", file, data, "--json")
    wanted = {"good": 8, "defective": 6, "auroc": 100, "caught": 100, "located": 100}
    assert {key: report[key] for key in wanted} == wanted
    assert report["false_rejects"] == 100 * len(report["mistakes"]) / 8
    plain = run("evaluate", file, brick / "test", "--json")
    assert plain["products"]["brick"] == report["products"]["brick"] | {"located": None}
    assert run("evaluate", file, "--json")["good"] == 24

    run("predict", file, brick / "test/stain", "--sort-into", tmp_path / "sorted")
    assert len(list((tmp_path / "sorted/defective").glob("*/*.png"))) == 3
    image, picture = moss / "test/stain/000.png", tmp_path / "why.png"
    why = run("explain", file, image, "--out", picture, "--json")
    row, column = np.unravel_index(np.argmax(why["heat_map"]), np.shape(why["heat_map"]))
    assert row in (2, 3) and column in (4, 5)
    assert why["neighbours"][0]["path"].startswith(str(moss / "train"))
    assert Image.open(picture).size == (2 * 768 + 8, 768)
    (rate,) = run("tune", file, "--defects", moss, "--json")
    assert (rate["label"], rate["defects"], rate["caught"]) == ("moss", 3, 3)
    for words in (["info"], ["audit"], ["evaluate", data, "--mistakes"], ["explain", image]):
        assert "moss" in run(words[0], file, *words[1:])
    assert "moss" in run("tune", file, "--false-rejects", 0.01)


def test_the_commands_lead_out_of_slips(weights, everlearn, tmp_path):
    brick = str(write_mvtec(tmp_path, "brick"))
    options = [word for pair in settings(weights).items() for word in ("--set", "%s=%s" % pair)]  # noqa: UP031
    assert "--inspect" in everlearn("learn", "plain", brick, *options)[1]
    assert "12 images as good" in everlearn("learn", "line", brick, "--inspect", *options)[1]
    status, _, error = everlearn("tune", "line", brick, "--false-rejects", "0.01")
    assert status == 2 and "no SOURCE" in error

    everlearn("learn", "line", f"{brick}/test/stain/000.png", "--label", "brick")
    worst = json.loads(everlearn("audit", "line", "--json")[1])[0]
    assert worst["path"].endswith("stain/000.png")
    advice = everlearn("audit", "line")[1].partition("everlearn ")[2].splitlines()[0]
    assert everlearn(*advice.replace("MODEL", "line").replace("ID", worst["id"]).split())[0] == 0
    assert Classifier.load("line").classes == {"brick": 12}


@pytest.mark.parametrize(
    ("given", "label", "taught"),
    [
        (["parts"], "bottle", {"bottle": 2}),
        (["parts"], None, {"Good": 2}),
        (["parts/Good", "parts/defect"], "bottle", {"bottle": 2}),
        (["parts/Good"], "bottle", {"bottle": 2}),
        (["parts/defect"], "bottle", {"bottle": 1}),
        (["."], None, {"parts": 2, "caps": 1}),
    ],
)
def test_folders_beside_the_good_parts_are_not_taught(weights, tmp_path, given, label, taught):
    root = tmp_path / "ok" / "line"
    for number, name in enumerate(["parts/Good/ok", "parts/Good/dark", "parts/defect", "caps"]):
        (root / name).mkdir(parents=True)
        part("brick", number).save(root / name / f"{number}.png")
    line = inspector(weights)
    line.learn([root / name for name in given], label)
    assert line.classes == taught


def test_a_sorted_folder_teaches_only_its_good_parts(line, tmp_path):
    before = line.classes
    list(line.iter_predict([defective("brick", 99)], sort_into=tmp_path, unknown_threshold=0))
    with pytest.raises(InputError, match="no good parts"):
        line.learn(tmp_path)
    list(line.iter_predict([part("moss", 99)], sort_into=tmp_path, unknown_threshold=0))
    line.learn(tmp_path)
    assert line.classes == before | {"moss": before["moss"] + 1}
