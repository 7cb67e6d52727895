"""What the classifier's studies share: the data sets, and models taught from cached embeddings."""

import argparse
import json
import random
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import mean

import numpy as np
import torch

from everlearn.classifier import model_file
from everlearn.classifier.index import Index, Row
from everlearn.classifier.journal import Journal
from everlearn.classifier.reading import Reader
from everlearn.classifier.spec import ModelSpec
from everlearn.classifier.upkeep.evaluation import Answers, summarise
from everlearn.data.sources import open_source
from everlearn.kernels.allocator import keep_freed_memory

FIELDS = (
    *("beans-disease", "deeppcb-defects", "elpv-solar", "eurosat", "fsdd-spectrograms"),
    *("grocery-packages", "meter-digits", "svhn-digits", "flowers"),
)
RESULTS = Path(__file__).parents[1] / "results/classifier"
CPU = torch.device("cpu")


def blank_model(settings: dict):
    return model_file.create(ModelSpec.resolve(settings), CPU)


class Bench:
    """Teaches and scores as `learn` and `evaluate` do, but encodes each image only once.

    An image is its key: its digest and its label.
    """

    def __init__(self, arguments: argparse.Namespace, name: str, blank) -> None:
        in_fields = arguments.data / "fields" / name
        opened = open_source(in_fields if in_fields.exists() else arguments.data / name)
        self.blank, self.classes, self.items = blank, opened.class_names, {}
        self.train, self.test = (self._keys(split) for split in (opened.train, opened.test))
        if arguments.validation:
            keys = random.Random(0).sample(self.train, len(self.train))
            self.train, self.test = keys[len(keys) // 3 :], keys[: len(keys) // 3]
        journal = Journal(arguments.cache / name)
        journal.path = arguments.cache / f"{name}.journal"  # kept, unlike a model's own
        self.embeddings = blank.encoding.embed(
            self.items, blank.spec.framing, Reader(strict=True), journal
        )

    def stack(self, keys, model) -> torch.Tensor:
        """The summary view comes first, so a model of that view alone reads the first columns."""
        rows = np.stack([self.embeddings[digest] for digest, _ in keys])
        return torch.from_numpy(rows[:, : model.embeddings.shape[1]]).float()

    def teach(self, *lessons, blank=None):
        model = blank or self.blank
        for keys in lessons:
            keys = list(dict.fromkeys(keys))
            rows = self.stack(keys, model).numpy().astype(model.encoding.dtype)
            lesson = Index.of_lesson([Row(*key) for key in keys], None)
            model = model.taught(lesson, dict(zip(keys, rows, strict=True)))
        return model

    def answers(self, model, keys) -> Answers:
        scores = tuple(each.numpy() for each in model.scorer(self.stack(keys, model)))
        predictions = list(model.predictor.answers([""] * len(keys), scores))
        return Answers([label for _, label in keys], predictions, len(keys))

    def score(self, model, keys):
        return summarise(self.answers(model, keys), model.classes)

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
    parser.add_argument("--cache", type=Path, default=Path("runs/classifier/cache"))
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--fast", action="store_true", help="use the int8 encoder")
    parser.add_argument("--size", type=int, help="the encoder's input size")
    parser.add_argument(
        "--validation", action="store_true", help="score a third of the training images instead"
    )
    arguments = parser.parse_args()
    keep_freed_memory()
    arguments.out.mkdir(parents=True, exist_ok=True)
    arguments.settings = {"classifier.fast": arguments.fast, "data.size": arguments.size}
    for name in arguments.studies:
        text = json.dumps({"settings": arguments.settings, **studies[name](arguments)}, indent=2)
        file = name + "-fast" * arguments.fast + f"-{arguments.size}" * bool(arguments.size)
        file += "-validation" * arguments.validation
        (arguments.out / f"{file}.json").write_text(text + "\n")
        print(file, text, flush=True)
