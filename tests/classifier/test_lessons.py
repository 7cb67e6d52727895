import copy
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from teaching import NARROW, answers, pairs, photo, tiny, write_photos

from everlearn import Classifier, InputError

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def blank(weights):
    return tiny(weights, method__views=NARROW)


def test_history_and_an_image_that_two_lessons_had(blank):
    classifier = copy.copy(blank)
    assert classifier.learn(pairs("red"), note="Monday").lesson == 1
    classifier.learn(pairs("red", "blue", numbers=range(4, 8)))
    first, second = classifier.history()
    assert (first.note, first.classes) == ("Monday", {"red": 6})
    assert (second.note, second.classes) == (None, {"red": 2, "blue": 4})
    classifier.undo(1)
    assert classifier.classes == {"red": 4, "blue": 4}
    assert classifier.undo(2).lesson == 2
    assert classifier.learn(pairs("red")).lesson == 3
    with pytest.raises(InputError, match=r"no lesson 2\. The model has: 3"):
        classifier.undo(2)


def test_images_are_named_by_id_by_a_file_that_is_gone_or_by_a_lossless_copy(blank, tmp_path):
    classifier = copy.copy(blank)
    classifier.learn(write_photos(tmp_path, "red"))
    classifier.learn(pairs("blue"))
    (tmp_path / "red/shot1.png").unlink()
    photo("blue", 0).save(tmp_path / "copy.png")
    images = [classifier.samples()[0].id, tmp_path / "red/shot1.png", tmp_path / "copy.png"]
    assert classifier.forget(images=images, dry_run=True) == 3
    assert classifier.relabel(images, "odd") == 3
    assert classifier.classes == {"red": 4, "blue": 5, "odd": 3}


def test_a_folder_an_archive_or_a_document_that_is_gone_names_its_images(
    blank, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_photos(Path("in"), "red", "blue", numbers=range(2))
    write_photos(Path("inner"), "green", numbers=range(3))
    shutil.make_archive("pack", "zip", write_photos(Path("loose"), "pink", numbers=range(5)))
    photo("yellow", 0).save("pages.tif", save_all=True, append_images=[photo("green", 9)])
    classifier = copy.copy(blank)
    classifier.learn(["in", "inner", "pack.zip"])
    classifier.learn("pages.tif", "paper")
    for name in ("in", "pack.zip", "pages.tif"):
        Path(name).rename(f"moved-{name}")
    counts = {"in": 4, "./in/red/": 2, "pack.zip": 5, "pages.tif": 2, "pages.tif#page=2": 1}
    assert {name: classifier.forget(images=name, dry_run=True) for name in counts} == counts
    with pytest.raises(InputError, match="no file or folder"):
        classifier.forget(images="inn")


def test_files_that_were_replaced_or_taken_away_are_offered_by_id(blank, tmp_path, caplog):
    classifier, folder = copy.copy(blank), write_photos(tmp_path, "red", numbers=range(2)) / "red"
    classifier.learn(folder, "red")
    first, second = (sample.id for sample in classifier.samples())
    photo("blue", 0).save(folder / "shot0.png")
    with pytest.raises(InputError, match=f"not taught .* ids: {first}"):
        classifier.forget(images=folder / "shot0.png")
    (folder / "shot0.png").unlink()
    assert classifier.forget(images=folder, dry_run=True) == 1
    assert first in caplog.text and second not in caplog.text
    (folder / "shot1.png").unlink()
    with pytest.raises(InputError, match=f"{first}.*{second}"):
        classifier.forget(images=folder)


def test_ids_may_come_in_any_collection_and_beside_images(blank, caplog):
    classifier = copy.copy(blank)
    classifier.learn(pairs("red", "blue", "green"))
    ids = [sample.id for sample in classifier.samples("red")]
    for images in (set(ids), iter(ids), np.array(ids), [*ids[1:], photo("red", 0)]):
        assert classifier.forget(images=images, dry_run=True) == 6
    classifier.forget(images=ids)
    classifier.relabel([image for image, _ in pairs("blue")], "green")
    assert "are gone: red." in caplog.text and "are gone: blue." in caplog.text


def test_no_argument_is_ignored_or_spoils_the_file(blank, tmp_path):
    classifier = copy.copy(blank)
    classifier.learn(pairs("red", "blue"), note=Path("x"))
    classifier.learn(pairs("red", "green", numbers=[7]))
    assert classifier.select("red", lesson=1).classes == {"red": 6}
    with pytest.raises(InputError, match="Lesson 1 has none"):
        classifier.select("green", lesson=1)
    for call in (classifier.evaluate, lambda labels: classifier.tune(0.5, labels=labels)):
        with pytest.raises(InputError, match="describe a source"):
            call(labels=["red"])
    classifier.tune(np.float32(0.5), pairs("red", "blue", numbers=range(20, 26)))
    classifier.set_crop(np.array([0, 0, 0.5, 1], np.float32), "keep")
    classifier.save(tmp_path / "model")
    assert Classifier.load(tmp_path / "model").history()[0].note == "x"


def test_merging_a_selection_puts_it_back(weights):
    classifier = tiny(weights, method__views=NARROW, classifier__thumbnails=True)
    classifier.learn(pairs("red", "blue"), note="both")
    before, removed = (classifier.history(), answers(classifier)), classifier.select("red")
    classifier.forget("red")
    classifier.merge(removed)
    assert (classifier.history(), answers(classifier)) == (before[0], pytest.approx(before[1]))
    assert classifier.thumbnail(classifier.samples("red")[0].id).startswith(b"\xff\xd8")


def test_names_and_thumbnails_are_kept_only_if_wanted(weights, tmp_path):
    private = tiny(weights, method__views=NARROW, classifier__keep_names=False)
    open_ = tiny(weights, method__views=NARROW, classifier__thumbnails=True)
    private.learn(write_photos(tmp_path / "a", "red"))
    open_.learn(write_photos(tmp_path / "b", "blue"))
    private.merge(open_).save(tmp_path / "model")
    assert b"shot" not in (tmp_path / "model").read_bytes()
    assert {(each.path, private.thumbnail(each.id)) for each in private.samples()} == {(None, None)}


def test_models_that_cannot_be_exact_say_so(weights):
    fixed = tiny(weights, method__views=NARROW, classifier__fixed_size=True)
    assert fixed.learn(pairs("red", "blue")).lesson is None
    trained = Classifier.load(FIXTURES / "model-v1-er.safetensors")
    for classifier, reason in [(fixed, "fixed-size model cannot"), (trained, "er model cannot")]:
        calls = {"undo": [], "audit": [], "evaluate": [], "tune": [0.5], "relabel": ["x", "red"]}
        for name, arguments in calls.items():
            with pytest.raises(InputError, match=reason):
                getattr(classifier, name)(*arguments)
        with pytest.raises(InputError, match=reason):
            classifier.rename("red", "blue", join=True)
        assert classifier.classes == {"red": 6, "blue": 6}


def test_eight_threads_lose_nothing(blank):
    shared, start = copy.copy(blank), threading.Barrier(8)
    shared.learn(pairs("red"))

    def work(thread):
        start.wait()
        for step in range(3):
            own = pairs("blue", "green", numbers=[100 * thread + step])
            assert shared.learn(own).added == 2
            assert shared.predict(photo("red", 50), unknown_threshold=0)[0].label == "red"
            assert shared.forget(images=own[1][0]) == 1

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    in_turn = copy.copy(blank)
    in_turn.learn(
        pairs("red") + pairs("blue", numbers=[100 * t + s for t in range(8) for s in range(3)])
    )
    assert shared.classes == in_turn.classes
    assert answers(shared) == pytest.approx(answers(in_turn), abs=1e-4)


def test_a_prediction_does_not_wait_for_a_lesson(blank):
    classifier, seen = copy.copy(blank), []
    classifier.learn(pairs("red"))

    def meanwhile(done, total):
        with ThreadPoolExecutor(1) as pool:
            seen.append(
                pool.submit(classifier.predict, photo("blue", 9)).result(60)[0].top[0].label
            )

    classifier.learn(pairs("blue"), progress=meanwhile)
    assert seen == ["red"]
    assert classifier.predict(photo("blue", 9))[0].top[0].label == "blue"
