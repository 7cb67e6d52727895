"""Estimates say what they are, and a tuned precision follows the model."""

from dataclasses import astuple

import numpy as np
import pytest
from teaching import NARROW, pairs, photo, tiny

from everlearn import Classifier
from everlearn.classifier.errors import OneClass
from everlearn.classifier.results import Confusion
from everlearn.classifier.upkeep.answers import Answers
from everlearn.classifier.upkeep.evaluation import summarise
from everlearn.classifier.upkeep.threshold import choose_threshold


@pytest.fixture
def model(weights, ideal_encoder):
    return tiny(weights, method__views=NARROW)


def labelled(colours, numbers):
    return [(photo(colour, n), name) for name, colour in colours.items() for n in numbers]


def test_an_evaluation_by_hand():
    labels, guesses = np.array(list("aabc"), object), np.array(list("abba"), object)
    confidences, familiarity = np.array([1, 0.9, 0.6, 0.3]), np.array([0.5, 0.5, 0.01, 0.5])
    answers = Answers(labels, guesses, confidences, familiarity, np.arange(4))
    result = summarise(answers, "wxyz", np.ones(4), {"a": 20, "b": 5}, sure_from=0)
    assert result.accuracy == 50
    assert result.calibration_error == pytest.approx(100 * (0.9 + 0.4 + 0.3) / 4)
    scores = {name: astuple(score) for name, score in result.classes.items()}
    assert scores == {"a": (2, 50, 0, True), "b": (1, 100, 100, True), "c": (1, 0, 0, False)}
    assert result.confusions == [Confusion("a", "b", 1), Confusion("c", "a", 1)]
    assert result.interval == pytest.approx((15.0, 85.0), abs=0.01)  # Wilson's, for 2 of 4
    assert result.needs_images == ["c", "a", "b"]
    assert [(each.path, each.confidence) for each in result.mistakes] == [("x", 0.9), ("z", 0.3)]


def test_a_threshold_by_hand():
    labels = np.array(["a"] * 40 + ["b"] * 20)
    confidences, ones = np.linspace(0.99, 0.4, 60), np.ones(60)
    answers = Answers(labels, np.full(60, "a"), confidences, ones, np.arange(60))
    # One standard error below 40 of 42 is 0.908, and below 40 of 43 it is 0.881.
    result = choose_threshold(answers, 0.9)
    assert (result.threshold, result.reached, result.coverage) == pytest.approx(
        (0.575, 40 / 42, 0.7)
    )
    assert choose_threshold(answers, 0.98).threshold is None


def test_one_lesson_a_class_gives_only_an_upper_bound(model):
    model.learn(labelled({"a": "red", "b": "blue"}, range(10)))
    result = model.evaluate()
    assert (result.upper_bound, result.interval[0]) == (True, 0)
    model.learn(labelled({"a": "red", "b": "blue"}, range(10, 20)))
    result = model.evaluate()
    assert (result.upper_bound, result.accuracy) == (False, 100)
    assert result.interval[0] == pytest.approx(100 * 40 / (40 + 1.96**2))


def test_whole_lessons_are_held_out(model, weights):
    """Each day has its own colours, so only the same day's photos give a label away."""
    days = [{"a": "red", "b": "blue"}, {"a": "green", "b": "pink"}]
    at_once = tiny(weights, method__views=NARROW)
    at_once.learn([pair for day in days for pair in labelled(day, range(12))])
    for day in days:
        model.learn(labelled(day, range(12)))
    assert at_once.evaluate().accuracy > 90
    assert model.evaluate().accuracy < 70


def test_one_class_claims_no_accuracy(model):
    model.learn(pairs("red"))
    for call in (model.evaluate, lambda: model.evaluate(pairs("red")), lambda: model.tune(0.5)):
        with pytest.raises(OneClass):
            call()


@pytest.mark.parametrize("with_source", [False, True])
def test_a_tuned_precision_follows_the_model(model, with_source, tmp_path):
    colours = {"red": "red", "sky": "blue"}
    model.learn(labelled(colours, range(30)))
    model.tune(0.9, labelled(colours, range(100, 120)) if with_source else None)
    assert model.info()["confidence_threshold"] == 0
    if with_source:
        model.rename("red", "rose")
        assert (model.info()["tuned_before_changes"], model.info()["images"]) == (False, 60)
    model.save(tmp_path / "model")
    model = Classifier.shared(tmp_path / "model")
    # Now half of the blue photos are taken for the wrong class.
    model.learn(labelled({"sea": "blue"}, range(30, 90)))
    info = Classifier.load(tmp_path / "model").info()
    assert not info["tuned_before_changes"] and info["confidence_threshold"] > 0.5
    model.undo()
    assert model.info()["confidence_threshold"] == 0


def test_a_precision_that_cannot_be_kept_is_reported(model):
    model.learn(labelled({"red": "red", "blue": "blue"}, range(12)))
    model.tune(0.9)
    model.remove(images=[each.id for each in model.samples()[2:-2]])
    assert [each.kind for each in model.last_change.notices] == ["precision lost"]
    assert model.info()["tuned_before_changes"]
    model.undo()
    assert not model.info()["tuned_before_changes"]
