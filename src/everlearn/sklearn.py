"""The classifier as a scikit-learn estimator."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from everlearn.classifier.api import Classifier
from everlearn.core.errors import InputError
from everlearn.data.readers.in_memory import label_text


class EverlearnClassifier(ClassifierMixin, BaseEstimator):
    """`X` holds one image in each row: paths, PIL images or arrays. A damaged one is an error.

    The arguments are those of `Classifier`, which a fitted estimator has as `classifier_`.
    """

    classifier_: Classifier
    classes_: np.ndarray

    def __init__(
        self,
        method: str | None = None,
        encoder: str | None = None,
        *,
        settings: Mapping[str, Any] | None = None,
        device: str = "auto",
        fast: bool = False,
    ) -> None:
        self.method, self.encoder, self.settings = method, encoder, settings
        self.device, self.fast = device, fast

    def fit(self, X: Any, y: Any) -> Self:
        for name in ("classifier_", "classes_"):
            if hasattr(self, name):
                delattr(self, name)
        return self.partial_fit(X, y)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """New classes may come at any time, so `classes` is optional."""
        y = column_or_1d(y, warn=True)
        earlier = [self.classes_] if hasattr(self, "classes_") else []
        known = np.unique(np.concatenate([y, *earlier, *([] if classes is None else [classes])]))
        if len({label_text(each) for each in known}) < len(known):
            raise InputError("Some labels differ only in spaces or in the form of their accents.")
        classifier = getattr(self, "classifier_", None) or Classifier(**self.get_params(deep=False))
        classifier.learn(_images(X), y.tolist(), strict=True)
        self.classifier_, self.classes_ = classifier, known
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        images = _images(X)
        found = self.classifier_.predict(images, top=len(self.classes_), strict=True)
        if len(found) != len(images):
            raise InputError("Each row of X must be one image, not a folder, archive or video.")
        columns = {label_text(label): column for column, label in enumerate(self.classes_)}
        probabilities = np.zeros((len(found), len(columns)))
        for row, answer in zip(probabilities, found, strict=True):
            for guess in answer.top:
                row[columns[guess.label]] = guess.confidence
        return probabilities / probabilities.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The best class, even for an unknown image."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]


def _images(X: Any) -> list[Any]:
    """A table of one column gives that column."""
    rows = np.asarray(X)[:, 0] if getattr(X, "shape", ())[1:] == (1,) else X
    return [str(row) if isinstance(row, str) else row for row in rows]
