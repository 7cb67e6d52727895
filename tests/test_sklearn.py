import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from teaching import NARROW, pairs, tiny_settings, write_photos, write_weights

from everlearn.sklearn import EverlearnClassifier


@pytest.fixture
def estimator(tmp_path):
    settings = tiny_settings(write_weights(tmp_path / "weights"), method__views=NARROW)
    return EverlearnClassifier(settings=settings)


def test_it_cross_validates_on_paths(estimator, tmp_path):
    paths = np.array([str(p) for p in write_photos(tmp_path, "red", "blue").glob("*/*.png")])
    labels = ["red" if "/red/" in path else "blue" for path in paths]
    assert cross_val_score(estimator, paths, labels, cv=2).tolist() == [1, 1]


def test_partial_fit_equals_fit_and_labels_keep_their_type(estimator):
    X = np.stack([image for image, _ in pairs("red", "blue", "green")])
    y = np.repeat([10, 2, 7], 6)
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    estimator.partial_fit(X[:6], y[:6], classes=[2, 7, 10])
    assert estimator.predict_proba(X[:1]).tolist() == [[0, 0, 1]]
    estimator = pickle.loads(pickle.dumps(estimator)).partial_fit(X[6:], y[6:])
    whole = clone(estimator).fit(X, y)
    np.testing.assert_allclose(estimator.predict_proba(X), whole.predict_proba(X), atol=1e-4)
    assert whole.predict(X).tolist() == y.tolist()
    assert whole.fit(X[:12], y[:12]).classes_.tolist() == [2, 10]
