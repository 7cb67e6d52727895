"""What the classifier's studies share: the data sets, and models taught from cached embeddings."""

import argparse
import json
import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import mean

import numpy as np

from everlearn import Classifier
from everlearn.classifier.model import Effort
from everlearn.classifier.reading import Reader
from everlearn.classifier.teaching import teach
from everlearn.data.sources import open_source
from everlearn.store.embedding_cache import EmbeddingCache

FIELDS = (
    *("beans-disease", "deeppcb-defects", "elpv-solar", "eurosat", "fsdd-spectrograms"),
    *("grocery-packages", "meter-digits", "svhn-digits", "flowers"),
)
RESULTS = Path(__file__).parents[1] / "results/classifier"


def model_of(classifier: Classifier):
    return classifier._session.model


class Encoded:
    """Stands in for a lesson's cache, so that a model finds its embeddings ready."""

    def __init__(self, bench: "Bench", embedder) -> None:
        self.bench, self.width, self.dtype = bench, embedder.encoding.width, embedder.dtype

    def read(self, identity: str, digests) -> dict[bytes, bytes]:
        """The summary view comes first, so a model of that view alone reads the first columns."""
        rows = self.bench.embeddings
        return {each: rows[each][: self.width].astype(self.dtype).tobytes() for each in digests}


class Bench:
    """Teaches and answers as `learn` and `predict` do, but encodes each image only once.

    An image is its key: its digest and its label.
    """

    def __init__(self, arguments: argparse.Namespace, train, test) -> None:
        self.settings, self.items = arguments.settings, {}
        self.train, self.test = self._keys(train), self._keys(test)
        self.classes = list(dict.fromkeys(label for _, label in self.train))
        if arguments.validation:
            keys = random.Random(0).sample(self.train, len(self.train))
            self.train, self.test = keys[len(keys) // 3 :], keys[: len(keys) // 3]
        blank = model_of(Classifier(settings=self.settings))
        effort = Effort(Reader(strict=True), EmbeddingCache(arguments.cache), None)
        self.embeddings = blank.embedder.to_store(self.items, blank.spec.framing, effort)

    @classmethod
    def of_set(cls, arguments: argparse.Namespace, name: str) -> "Bench":
        in_fields = arguments.data / "fields" / name
        opened = open_source(in_fields if in_fields.exists() else arguments.data / name)
        bench = cls(arguments, opened.train, opened.test)
        bench.classes = list(opened.class_names)
        return bench

    def stack(self, keys) -> np.ndarray:
        return np.stack([self.embeddings[digest] for digest, _ in keys]).astype(np.float32)

    def teach(self, *lessons, settings: dict | None = None) -> Classifier:
        classifier = Classifier(settings=self.settings | (settings or {}))
        effort = Effort(Reader(strict=True), Encoded(self, model_of(classifier).embedder), None)
        for keys in lessons:
            items = [replace(self.items[digest], label=label) for digest, label in keys]
            teach(classifier._session, items, effort, None, None)
        return classifier

    def predict(self, classifier: Classifier, keys) -> list:
        width = model_of(classifier).embedder.encoding.width
        return classifier.predict_embeddings(self.stack(keys)[:, :width], top=1)

    def score(self, classifier: Classifier, keys) -> dict:
        """In percent. The calibration error is over ten equal bins of confidence."""
        found = self.predict(classifier, keys)
        right = np.array([e.top[0].label == key[1] for e, key in zip(found, keys, strict=True)])
        confidences = np.array([each.confidence for each in found])
        gaps = np.bincount(np.minimum(10 * confidences, 9).astype(int), confidences - right)
        return {
            "accuracy": 100 * right.mean(),
            "calibration_error": 100 * np.abs(gaps).sum() / len(keys),
            "called_unknown": 100 * mean(each.label is None for each in found),
        }

    def half_of_the_classes(self, seed: int) -> list[str]:
        return random.Random(seed).sample(self.classes, len(self.classes) // 2)

    def _keys(self, items) -> list:
        found = Reader(strict=True).digests(items)
        self.items |= dict(found)
        return [(digest, item.label) for digest, item in found]


def of_classes(keys, classes) -> list:
    return [key for key in keys if key[1] in classes]


def five_of_each(keys, draw: int) -> list:
    """Different draws share no image."""
    by_class = defaultdict(list)
    for key in random.Random(0).sample(keys, len(keys)):
        by_class[key[1]].append(key)
    return [key for own in by_class.values() for key in own[5 * draw : 5 * draw + 5]]


def means(rows: dict[str, dict]) -> dict:
    """Each measure's mean over the sets that have it."""
    keys = dict.fromkeys(key for row in rows.values() for key in row)
    return {key: mean(row[key] for row in rows.values() if key in row) for key in keys}


def main(description: str, studies: dict[str, Callable]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("studies", nargs="+", choices=studies)
    parser.add_argument("--cache", type=Path, default=Path("runs/classifier/embeddings.db"))
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--fast", action="store_true", help="use the int8 encoder")
    parser.add_argument("--size", type=int, help="the encoder's input size")
    parser.add_argument(
        "--validation", action="store_true", help="score a third of the training images instead"
    )
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    arguments.settings = {"classifier.fast": arguments.fast, "data.size": arguments.size}
    for name in arguments.studies:
        text = json.dumps({"settings": arguments.settings, **studies[name](arguments)}, indent=2)
        variants = "fast" if arguments.fast else None, arguments.size
        file = "-".join(str(part) for part in (name, *variants) if part)
        if arguments.validation:
            file += "-validation"
        (arguments.out / f"{file}.json").write_text(text + "\n")
        print(file, text, flush=True)
