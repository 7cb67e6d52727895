"""Whatever is done to a model, it equals one that was taught the surviving images at once."""

import copy
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from teaching import NARROW, answers, pairs, photo, tiny, write_photos

from everlearn import Classifier, InputError

FIXTURES = Path(__file__).parents[1] / "fixtures"
names = st.sampled_from(["a", "b", "c"])
shots = st.tuples(st.sampled_from(["red", "blue", "green"]), st.integers(0, 3))
albums = st.lists(st.tuples(shots, names), min_size=1, max_size=6, unique=True)
CHANGES = ["learn", "learn", "merge", "undo", "relabel", "forget", "forget class", "rename", "save"]


@pytest.fixture(scope="module")
def blank(weights):
    return tiny(weights, method__views=NARROW)


def taught(blank, album):
    classifier = copy.copy(blank)
    classifier.learn([(photo(*shot), name) for shot, name in album])
    return classifier


@settings(max_examples=15)
@given(st.lists(st.sampled_from(CHANGES), min_size=4, max_size=10), st.data())
def test_any_sequence_of_changes_is_exact(blank, tmp_path_factory, changes, data):
    classifier, lessons, given_so_far = copy.copy(blank), {}, 0
    for change in ["learn", *changes]:
        held = sorted(set().union(*lessons.values()))
        if change in ("learn", "merge") or not held:
            album, given_so_far = data.draw(albums), given_so_far + 1
            lessons[given_so_far] = set(album)
            if change == "merge":
                classifier.merge(taught(blank, album))
            else:
                classifier.learn([(photo(*shot), name) for shot, name in album])
            continue
        (shot, name), to = data.draw(st.sampled_from(held)), data.draw(names)
        moves = {}
        if change == "undo":
            del lessons[classifier.undo(data.draw(st.sampled_from(sorted(lessons)))).lesson]
        elif change == "relabel":
            classifier.relabel(photo(*shot), to)
            moves = {each: (shot, to) for each in held if each[0] == shot}
        elif change == "forget":
            classifier.forget(images=photo(*shot), label=name)
            moves = {(shot, name): None}
        elif change == "forget class":
            classifier.forget(name)
            moves = {each: None for each in held if each[1] == name}
        elif change == "rename":
            classifier.rename(name, to, join=True)
            moves = {each: (each[0], to) for each in held if each[1] == name}
        else:
            classifier.save(path := tmp_path_factory.mktemp("saved") / "model")
            classifier = Classifier.load(path)
        moved = {n: {moves.get(e, e) for e in album} - {None} for n, album in lessons.items()}
        lessons = {number: album for number, album in moved.items() if album}
        assert [each.lesson for each in classifier.history()] == sorted(lessons)
    if not (held := sorted(set().union(*lessons.values()))):
        assert classifier.classes == {}
        return
    at_once = taught(blank, held)
    assert classifier.classes == at_once.classes
    assert classifier.info()["views"] == pytest.approx(at_once.info()["views"], abs=1e-4)
    assert answers(classifier) == pytest.approx(answers(at_once), abs=1e-4)


def test_history_and_an_image_that_two_lessons_had(blank):
    classifier = copy.copy(blank)
    assert classifier.learn(pairs("red"), note="Monday").lesson == 1
    classifier.learn(pairs("red", "blue", numbers=range(4, 8)))
    first, second = classifier.history()
    assert (first.note, first.classes) == ("Monday", {"red": 6})
    assert (second.note, second.classes) == (None, {"red": 2, "blue": 4})
    classifier.undo(1)
    assert classifier.classes == {"red": 4, "blue": 4}
    assert classifier.undo().lesson == 2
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
    classifier.tune(np.float32(0.5), pairs("red", "blue"))
    classifier.set_crop(np.array([0, 0, 0.5, 1], np.float32))
    classifier.save(tmp_path / "model")
    assert Classifier.load(tmp_path / "model").history()[0].note == "x"


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.learn(pairs("green")),
        lambda model: model.forget(images=photo("red", 0)),
        lambda model: model.relabel(photo("red", 0), "blue"),
        lambda model: model.set_crop((0, 0, 0.5, 1)),
    ],
)
def test_a_change_after_tuning_is_remembered_and_warned_of_once(blank, tmp_path, caplog, change):
    def is_stale():
        return Classifier.load(tmp_path / "model").info()["tuned_before_changes"]

    blank.save(tmp_path / "model")
    classifier = Classifier.shared(tmp_path / "model")
    classifier.learn(pairs("red", "blue", "pink"))
    classifier.tune(0.5, pairs("red", "blue"))
    classifier.rename("pink", "rose")
    classifier.learn(pairs("red"))
    assert not is_stale()
    change(classifier)
    assert is_stale()
    classifier.learn(pairs("yellow"))
    assert caplog.text.count("Tune it again") == 1
    classifier.tune(0.5, pairs("red", "blue"))
    assert not is_stale()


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


def test_a_file_of_format_1_gains_lessons_and_merges_with_a_new_model(weights, caplog):
    where = {"model.encoder_weights": weights}
    old = Classifier.load(FIXTURES / "model-v1-slda.safetensors", settings=where)
    with pytest.raises(InputError, match="format 1"):
        old.undo()
    old.learn(pairs("red", "pink"))
    old.undo()
    assert old.classes == {"red": 6, "blue": 6}
    new, single = tiny(weights), tiny(weights, method__views="summary")
    new.learn(pairs("green"))
    single.learn(pairs("red", "blue", "green"))
    assert new.merge(old).info()["views"] == {"summary": 1}
    assert "only the views that all share: summary" in caplog.text
    assert answers(new) == pytest.approx(answers(single), abs=5e-3)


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
