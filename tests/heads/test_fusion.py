import numpy as np
import pytest
from made_up_embeddings import sums_of

from everlearn.heads.calibration import Calibration
from everlearn.heads.fusion import Fusion
from everlearn.heads.held_out import compare
from everlearn.heads.methods import Slda

ANGULAR_ONLY = np.array([[0.0], [1]])


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def calibrated(points, labels, views):
    sums, count = sums_of(points, labels, views=views), len(labels)
    return sums, Calibration.fit(sums, points, labels, np.arange(count), np.ones(count))


def test_the_weight_goes_to_the_view_that_tells_the_classes_apart():
    labels = np.arange(120) % 40
    points = np.hstack([noise(120, 6), noise(120, 7) + 3 * noise(40, 7)[labels]])
    weights = calibrated(points, labels, {"summary": 6, "edges": 7})[1].view_weights
    assert weights["edges"] > 0.85
    assert sum(weights.values()) == pytest.approx(1)


def test_the_angular_score_is_the_distance_travelled_toward_a_class_from_the_centre():
    centre, means = np.array([5.0, 7]), np.array([[3.0, 4], [-3, 0], [0, -4]])
    sums = sums_of(centre + means, np.arange(3), None, Slda(correct_rare=False), {"summary": 2})
    unit = sums.solutions[0].whitener[0, 0]  # with one image a class, a sphere
    logits = Fusion.of(sums, ANGULAR_ONLY)(compare(sums, centre + np.array([[2.0, 1]])).scores)
    assert logits[0] / unit == pytest.approx([(6 + 4) / 5, -2, -1])


def test_of_two_classes_the_angular_score_favours_the_rare_one_as_the_head_does():
    labels = np.array([0] + [1] * 20)
    sums = sums_of(noise(21, 30) + labels[:, None], labels, views={"summary": 30})
    scores = compare(sums, noise(50, 30)).scores
    ratios = np.diff(Fusion.of(sums, ANGULAR_ONLY)(scores)) / np.diff(scores[:, 0])
    assert 0 < ratios.min() == pytest.approx(ratios.max())


def accuracies(points, labels):
    """Of the head alone and of the fitted fusion, on the half that is not taught."""
    (taught, new), (known, truth) = np.split(points, 2), np.split(labels, 2)
    sums, calibration = calibrated(taught, known, {"summary": points.shape[1]})
    scores = compare(sums, new).scores
    found = scores[:, 0], Fusion.of(sums, calibration.factors)(scores)
    return [(logits.argmax(1) == truth).mean() for logits in found]


def test_angles_help_with_faint_images_and_do_not_harm_classes_on_a_line():
    labels = np.arange(2000) % 40
    means = noise(40, 50) * np.linspace(0.5, 3, 40)[:, None]
    clearness = np.tile(np.linspace(0.3, 1.7, 25).repeat(40), 2)[:, None]
    plain, fused = accuracies(clearness * means[labels] + noise(2000, 50), labels)
    assert fused > plain + 0.05

    labels = np.arange(2000) % 5
    assert min(accuracies(noise(1, 50) * labels[:, None] + noise(2000, 50), labels)) > 0.98
