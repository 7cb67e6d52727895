import numpy as np
import pytest
from made_up_embeddings import METHODS, VIEWS, around, sums_of, teach, things

from everlearn.heads.calibration import Calibration
from everlearn.heads.held_out import compare, held_out
from everlearn.heads.methods import Ncm, Ridge, Slda
from everlearn.heads.scorer import Scorer
from everlearn.heads.solution import features_of
from everlearn.heads.sums import Sums

each_method = pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
# The means are (1, 0) and (1, 4), and the scatter is diag(2, 2).
POINTS, LABELS = np.array([[0.0, 0], [2, 0], [1, 3], [1, 5]]), np.array([0, 0, 1, 1])


def by_hand(method, point):
    sums = sums_of(POINTS, LABELS, method=method, views={"summary": 2})
    scores, distances = compare(sums, np.array([point]))
    return sums.solutions[0], scores[0, 0], distances[0, 0]


def test_slda_by_hand():
    # σ² = (4 + 0.5 × 9) / 3 / 2 = 17/12, and s = 2 / (2 + 2), so M = (1/2 + 17/24) I = 29/24 I.
    solution, scores, distances = by_hand(Slda(), [1, 1])
    assert solution.noise == pytest.approx(4 / 2 * 24 / 29)
    assert scores == pytest.approx(np.array([2, -2]) * 24 / 29)
    assert distances == pytest.approx(np.array([1, 9]) * 24 / 29 / 1.5)


def test_ncm_by_hand():
    lead = 1 - 5 / np.sqrt(17)
    assert by_hand(Ncm(), [1, 1])[1] == pytest.approx([lead / 2, -lead / 2])


def test_ridge_is_least_squares_on_its_features():
    embeddings, labels = around(things(3), 20, 1, seed=1)
    columns = embeddings[:, :60]
    sums = sums_of(columns, labels, method=Ridge(features=30, penalty=0.1), views={"summary": 60})
    x = features_of(columns, sums.views["summary"].projection)
    penalty = 0.1 * np.square(x).sum() / 90
    fitted = x @ np.linalg.solve(x.T @ x + penalty * np.eye(90), x.T @ np.eye(3)[labels])
    expected = fitted - fitted.mean(1, keepdims=True)
    assert compare(sums, columns).scores[:, 0] == pytest.approx(expected, abs=1e-9)


def test_the_projection_of_a_seed_never_changes():
    sums = Sums.empty(Ridge(features=2), {"summary": 1}, seed=2**40)
    expected = np.random.RandomState([256, 0]).standard_normal(2)
    assert sums.views["summary"].projection[0] == pytest.approx(expected)


def assert_same(sums, expected):
    assert sums.arrays().keys() == expected.arrays().keys()
    for name, array in expected.arrays().items():
        np.testing.assert_allclose(sums.arrays()[name], array, atol=1e-11)


@each_method
def test_weights_repeat_images_and_take_them_out(method):
    embeddings, labels = around(things(3), 4, 1, seed=1)
    times = np.tile([2, 1, 0, 3], 3)
    repeated = sums_of(embeddings.repeat(times, 0), labels.repeat(times), method=method)
    assert_same(
        sums_of(embeddings, labels, method=method).plus(embeddings, labels, times - 1), repeated
    )


@each_method
def test_merging_reordering_and_restoring(method):
    embeddings, labels = around(things(3), 4, 1, seed=1)
    whole = sums_of(embeddings, labels, method=method)
    first = sums_of(embeddings[:6], 1 - labels[:6], method=method).with_classes([1, 0, None])
    assert_same(first.merged(sums_of(embeddings[6:], labels[6:] - 1, method=method), [1, 2]), whole)
    assert_same(Sums.empty(method, VIEWS, seed=5).restored(whole.arrays()), whole)
    narrow = sums_of(embeddings[:, 60:], labels, method=method, views={"layout": 40})
    assert_same(whole.narrowed(["layout"]), narrow)
    with pytest.raises(ValueError, match="shape"):
        Sums.empty(method, {"summary": 61}, seed=0).restored(whole.arrays())


@each_method
@pytest.mark.parametrize("size", [1, 3])
def test_held_out_equals_solving_without_the_fold(method, size, monkeypatch):
    embeddings, labels = around(things(3), 6, 1, seed=1)
    weights, folds = np.tile([1, 0.5, 0.25], 6), np.arange(18) // size
    sums = sums_of(embeddings, labels, weights, method)
    metrics = {view: each.metric for view, each in zip(VIEWS, sums.solutions, strict=True)}
    monkeypatch.setattr(type(method), "metric", lambda _, moments: metrics[moments.view])
    [(rows, compared)] = held_out(sums, embeddings, labels, folds, weights)
    assert rows.tolist() == list(range(18))
    for fold in np.unique(folds):
        out = folds == fold
        rest = sums_of(embeddings[~out], labels[~out], weights[~out], method)
        for solution, before in zip(rest.solutions, sums.solutions, strict=True):
            object.__setattr__(solution, "noise", before.noise)
        for found, expected in zip(compared, compare(rest, embeddings[out]), strict=True):
            np.testing.assert_allclose(found[out], expected, atol=1e-8)


def test_large_folds_are_scored_and_whole_classes_are_not():
    embeddings, labels = around(things(2), 800, 1, seed=1)
    folds = np.repeat([7, -1, 3], [790, 10, 800])
    sums = sums_of(embeddings, labels)
    parts = list(held_out(sums, embeddings, labels, folds, np.ones(1600)))
    assert np.concatenate([rows for rows, _ in parts]).tolist() == list(range(790))
    expected = compare(sums_of(embeddings[790:], labels[790:]), embeddings[:790]).scores
    np.testing.assert_allclose(np.concatenate([c.scores for _, c in parts]), expected, atol=1e-6)


@each_method
def test_the_gradient_matches_differences(method):
    embeddings, labels = around(things(3), 8, 1, seed=1)
    scorer, point = teach(embeddings, labels, method).scorer, things(1, seed=2)[0]
    steps = 1e-6 * np.eye(len(point))
    up, down = (
        scorer.fusion(compare(scorer.sums, point + s).scores)[:, 1] for s in (steps, -steps)
    )
    np.testing.assert_allclose(scorer.gradient(point, 1), (up - down) / 2e-6, atol=1e-4)


@each_method
@pytest.mark.parametrize(("classes", "count"), [(1, 1), (1, 9), (2, 1), (3, 2), (40, 15)])
def test_order_and_storing_change_no_answer(method, classes, count):
    embeddings, labels = around(things(classes), count, 1, seed=1)
    asked, order = around(things(classes), 2, 1, seed=2)[0], np.random.default_rng(0).permutation
    scorer, shuffled = teach(embeddings, labels, method).scorer, order(len(labels))
    other = teach(embeddings[shuffled], classes - 1 - labels[shuffled], method).scorer
    other = Scorer(other.sums, Calibration.from_json(other.calibration.to_json()))
    np.testing.assert_allclose(other(asked)[0][:, ::-1], scorer(asked)[0], atol=1e-6)
    np.testing.assert_allclose(other(asked)[1], scorer(asked)[1], atol=1e-6, equal_nan=False)


@each_method
def test_sums_alone_can_be_calibrated(method):
    sums = sums_of(*around(things(3), 20, 1, seed=1), method=method)
    nothing = np.zeros(0, int)
    scorer = Scorer(sums, Calibration.fit(sums, np.zeros((0, 100)), nothing, nothing, np.zeros(0)))
    asked, labels = around(things(3), 20, 1, seed=2)
    probabilities, familiarity = scorer(asked)
    assert (probabilities.argmax(1) == labels).all()
    assert (familiarity > 0.02).mean() > 0.9
