"""Whatever is done to a model, it equals one that was taught the surviving images at once."""

import copy
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from teaching import NARROW, answers, pairs, photo, tiny, write_photos

from everlearn import Classifier, InputError
from everlearn.classifier.errors import CropUndecided, NothingToUndo, NotLatest

names = st.sampled_from(["a", "b", "c"])
shots = st.tuples(st.sampled_from(["red", "blue", "green"]), st.integers(0, 3))
albums = st.dictionaries(shots, names, min_size=1, max_size=6)
STEPS = [
    *("learn", "learn", "merge", "take back", "relabel", "rename", "remove", "remove class"),
    *("restore", "forget", "undo", "undo", "redo", "redo", "reopen"),
]


@pytest.fixture(scope="module")
def blank(weights):
    return tiny(weights, method__views=NARROW)


@pytest.fixture
def shop(blank):
    classifier = copy.copy(blank)
    classifier.learn(pairs("red", "blue"), note="first")
    return classifier


def taught(blank, album):
    classifier = copy.copy(blank)
    classifier.learn([(photo(*shot), name) for shot, name in album.items()])
    return classifier


class Expected:
    """The same history in plain Python: each state is a dictionary of lessons."""

    def __init__(self):
        self.lessons, self.past, self.future, self.given = {}, [], [], 0

    @property
    def held(self):
        return {
            shot: name for _, album in sorted(self.lessons.items()) for shot, name in album.items()
        }

    def change(self, lessons):
        self.past, self.future = [*self.past, self.lessons], []
        self.lessons = {number: album for number, album in lessons.items() if album}

    def rewrite(self, label_of):
        """`label_of` gives each label its new class, or None."""
        self.change(
            {
                number: {shot: new for shot, name in album.items() if (new := label_of(shot, name))}
                for number, album in self.lessons.items()
            }
        )


@settings(max_examples=40)
@given(st.lists(st.sampled_from(STEPS), min_size=5, max_size=14), st.data())
def test_any_sequence_of_changes_is_exact(blank, tmp_path_factory, steps, data):
    path, expected = tmp_path_factory.mktemp("history") / "model", Expected()
    blank.save(path)
    model = Classifier.shared(path)
    for step in ["learn", *steps]:
        held = expected.held
        if step == "reopen":
            model = Classifier.shared(path)
        elif step in ("undo", "redo"):
            source, target = expected.past, expected.future
            if step == "redo":
                source, target = target, source
            if source:
                getattr(model, step)()
                target.append(expected.lessons)
                expected.lessons = source.pop()
            else:
                with pytest.raises(NothingToUndo):
                    getattr(model, step)()
        elif step in ("learn", "merge") or not held:
            album = data.draw(albums)
            if step == "merge":
                model.merge(taught(blank, album))
            else:
                model.learn([(photo(*shot), name) for shot, name in album.items()])
            expected.given += 1
            expected.change(expected.lessons | {expected.given: album})
        else:
            edit(step, model, expected, data)
        assert [each.lesson for each in model.history()] == sorted(expected.lessons)
        labels = list(expected.held.values())
        assert model.classes == {name: labels.count(name) for name in labels}
    if expected.held:
        at_once = answers(taught(blank, expected.held))
        assert answers(model) == pytest.approx(at_once, abs=1e-4)
        assert answers(Classifier.load(path)) == pytest.approx(at_once, abs=1e-4)


def edit(step, model, expected, data):
    held, before = expected.held, expected.lessons
    shot, to = data.draw(st.sampled_from(sorted(held))), data.draw(names)
    name = held[shot]
    if step == "take back":
        number = data.draw(st.sampled_from(sorted(before)))
        if model.undo(number).undone:  # it was the last change
            expected.future.append(before)
            expected.lessons = expected.past.pop()
        else:
            expected.change(before | {number: {}})
    elif step == "relabel":
        if model.relabel(photo(*shot), to):
            expected.rewrite(lambda each, label: to if each == shot else label)
    elif step == "rename" and to != name:
        model.rename(name, to, join=True)
        expected.rewrite(lambda _, label: to if label == name else label)
    elif step == "remove class":
        model.remove(name)
        expected.rewrite(lambda each, label: None if name in (label, held[each]) else label)
    elif step in ("remove", "restore", "forget"):
        (model.forget if step == "forget" else model.remove)(images=photo(*shot))
        expected.rewrite(lambda each, label: None if each == shot else label)
        if step == "forget":
            expected.past = []
        if step == "restore":
            model.restore(model.last_change.id)
            expected.change(before)


def test_undo_takes_back_a_relabelling_and_not_the_lesson(shop):
    shop.relabel(photo("red", 0), "blue")
    assert shop.undo().kind == "relabel"
    assert shop.classes == {"red": 6, "blue": 6}
    assert [(each.kind, each.undone, each.action) for each in shop.changes()] == [
        ("learn", False, "undo"),
        ("relabel", True, "redo"),
    ]


def test_the_later_lesson_wins_and_can_be_undone(shop):
    learned = shop.learn(photo("red", 0), "blue")
    assert (learned.added, learned.relabelled, shop.classes) == (1, 1, {"red": 5, "blue": 7})
    shop.learn(pairs("green"))
    shop.undo(2)
    assert shop.classes == {"red": 6, "blue": 6, "green": 6}


def test_a_correction_survives_a_merge_in_either_order(shop):
    branch = copy.copy(shop)
    branch.relabel(photo("red", 0), "blue")
    assert copy.copy(shop).merge(branch).classes == {"red": 5, "blue": 7}
    assert branch.merge(shop).classes == {"red": 5, "blue": 7}


def test_removed_images_come_back_under_the_class_s_new_name_and_their_old_lesson(shop):
    shop.remove(images=photo("red", 0))
    shop.rename("red", "rose")
    (removed,) = shop.removed()
    assert (removed.classes, shop.info()["removed"]) == ({"rose": 1}, 1)
    shop.restore(removed.change)
    assert (shop.history()[0].classes, shop.removed()) == ({"rose": 6, "blue": 6}, [])


def test_an_undone_lesson_can_be_restored_after_other_changes(shop):
    shop.learn(pairs("green"))
    shop.undo()
    shop.learn(pairs("pink"))
    with pytest.raises(NothingToUndo):
        shop.redo()
    shop.restore(shop.removed()[0].change)
    assert [each.lesson for each in shop.history()] == [1, 2, 3]


def test_removed_images_are_erased_after_thirty_days(shop, monkeypatch, tmp_path):
    shop.learn(write_photos(tmp_path / "secret", "green"))
    shop.remove("green")
    shop.rename("red", "rose")
    assert shop.info()["removed"] == 6
    monkeypatch.setattr("everlearn.store.erasing.KEPT", timedelta(0))
    shop.rename("rose", "ruby")
    shop.save(tmp_path / "model")
    assert shop.removed() == []
    assert b"green" not in (tmp_path / "model").read_bytes()
    shop.undo()
    shop.undo()
    with pytest.raises(NothingToUndo):  # and not the first lesson, which nobody would expect
        shop.undo()


def test_what_is_forgotten_cannot_come_back(shop, tmp_path):
    shop.learn(pairs("pink"), note="visitors")
    shop.rename("pink", "person")
    shop.undo(2)
    assert shop.forget("person") == 6
    for call in (shop.undo, shop.redo):
        with pytest.raises(NothingToUndo):
            call()
    shop.save(tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    assert not any(trace in content for trace in (b"pink", b"person", b"visitors"))
    assert (shop.removed(), shop.classes) == ([], {"red": 6, "blue": 6})


def test_forget_can_erase_all_that_was_removed(shop):
    shop.remove("red")
    assert shop.forget(removed=True) == 6
    assert (shop.removed(), shop.classes) == ([], {"blue": 6})


def test_a_named_change_is_undone_once(shop):
    shop.learn(pairs("green"))
    change = shop.last_change.id
    shop.undo(change=change)
    with pytest.raises(NotLatest):
        shop.undo(change=change)
    assert shop.redo(change=change).lesson == 2


HALF = (0, 0, 0.5, 1)


def test_a_new_crop_needs_a_choice_and_each_choice_is_exact(blank, tmp_path):
    photos = write_photos(tmp_path, "red", "blue")
    model, cropped = copy.copy(blank), copy.copy(blank)
    model.learn(photos)
    whole = answers(model)
    cropped.set_crop(HALF)
    cropped.learn(photos)
    with pytest.raises(CropUndecided):
        model.set_crop(HALF)

    model.set_crop(HALF, "reread")
    assert answers(model) == pytest.approx(answers(cropped), abs=1e-5)
    model.undo()
    assert answers(model) == pytest.approx(whole, abs=1e-5)

    model.set_crop(HALF, "keep")
    assert answers(model) != pytest.approx(answers(cropped), abs=1e-5)
    assert model.learn(photos).added == 0
    assert answers(model) == pytest.approx(answers(cropped), abs=1e-5)

    (photos / "red/shot0.png").unlink()
    with pytest.raises(CropUndecided, match="shot0"):
        model.set_crop(None, "reread")
    model.set_crop(None, "remove")
    assert (model.classes, model.info()["removed"]) == ({}, 12)
    with pytest.raises(CropUndecided):
        model.restore(model.removed()[0].change)
    model.set_crop(HALF)
    model.restore(model.removed()[0].change)
    assert answers(model) == pytest.approx(answers(cropped), abs=1e-5)


def test_a_restored_first_lesson_brings_its_white_level_back(blank):
    model = copy.copy(blank)
    model.learn(np.arange(4096, dtype=np.uint16).reshape(64, 64), "ramp")
    model.undo()
    assert model.info()["settings"]["data.white_level"] is None
    model.restore(model.removed()[0].change)
    assert model.info()["settings"]["data.white_level"] == 4095


def test_a_merge_of_different_crops_needs_one_to_be_chosen(blank, shop):
    other = copy.copy(blank)
    other.set_crop(HALF)
    other.learn(pairs("green"))
    with pytest.raises(CropUndecided):
        shop.merge(other)
    assert shop.merge(other, crop=HALF).info()["settings"]["data.crop"] == list(HALF)
    shop.undo()
    assert (shop.info()["settings"]["data.crop"], len(shop.classes)) == (None, 2)


def test_regions_of_one_picture_are_separate_images(blank):
    picture, model = photo("red", 0, (64, 32)), copy.copy(blank)
    picture.paste(photo("blue", 0), (32, 0))
    regions = {"red": HALF, "blue": (32, 0, 64, 32)}
    for name, box in regions.items():
        model.learn(picture, name, crop=box)
    assert model.classes == {"red": 1, "blue": 1}
    for name, box in regions.items():
        assert model.predict(picture, crop=box)[0].top[0].label == name
    with pytest.raises(InputError, match="left, top"):
        model.predict(picture, crop=(1, 0, 0, 1))
    assert model.forget(images=picture) == 2
