"""The classifier's accuracy, calibration and rejection. docs/classifier-results.md explains each.

DATA is a folder with cifar100/, flowers/ and svhn-sample/. Embeddings are kept under --cache.
"""

import argparse
import json
import random
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
from everlearn.classifier.encoding import Journal
from everlearn.classifier.recipe import Recipe
from everlearn.classifier.solved import SolvedModel
from sklearn.metrics import roc_auc_score

from everlearn import Classifier
from everlearn.classifier.predicting import name_answers
from everlearn.classifier.reading import Skipped, digests
from everlearn.classifier.results import Evaluation
from everlearn.data.sources import open_source
from everlearn.kernels.allocator import keep_freed_memory

CPU = torch.device("cpu")
CIFAR_SIZE = 126
DRAWS = 3


class Options(NamedTuple):
    data: Path
    cache: Path
    bfloat16: bool


class Bench:
    """Teaches and scores models as `learn` and `evaluate` do, but encodes each image only once."""

    def __init__(self, options: Options, name: str, size: int, sample=None) -> None:
        opened = open_source(options.data / name)
        self.classes = opened.class_names
        splits = sample(opened) if sample else (opened.train, opened.test)
        self.train, self.test = (digests(items, Skipped(strict=True)) for items in splits)
        self.blank = SolvedModel.create(Recipe.resolve({"data.size": size}), CPU)
        self.settings = {"size": size, "training_images_in_bfloat16": options.bfloat16}
        self.embeddings = {}
        for rows, rounded in ((self.test, False), (self.train, options.bfloat16)):
            journal = Journal(options.cache / f"{name}{'-bfloat16' * rounded}.journal")
            with torch.autocast("cpu", torch.bfloat16, enabled=rounded):
                self.embeddings |= self.blank.embed(dict(rows), Skipped(strict=True), journal)

    def stack(self, rows):
        return torch.stack([self.embeddings[digest] for digest, _ in rows])

    def teach(self, sittings, settings=None) -> SolvedModel:
        recipe = Recipe.resolve({"data.size": self.blank.recipe.size, **(settings or {})})
        model = SolvedModel(recipe, CPU, self.blank.widths, self.blank.sha256)
        for rows in sittings:
            examples = list(dict.fromkeys((digest, item.label) for digest, item in rows))
            model.add(examples, self.stack(examples))
        return model

    def predict(self, model, rows):
        scores = model.embedding_scorer()(self.stack(rows))
        return list(name_answers([item.name for _, item in rows], model.classes, scores))

    def score(self, model, rows) -> Evaluation:
        truth = [item.label for _, item in rows]
        return Evaluation.of(truth, self.predict(model, rows), model.classes, [])


def of_classes(rows, classes):
    return [row for row in rows if row[1].label in classes]


def draw(rows, per_class, seed):
    """A random sample of each class. With one seed, a smaller sample lies within a larger one."""
    by_class = defaultdict(list)
    for row in random.Random(seed).sample(rows, len(rows)):
        by_class[row[1].label].append(row)
    return [row for rows in by_class.values() for row in rows[:per_class]]


def summary(result: Evaluation) -> dict:
    unknown = sum(each.unknown * each.images for each in result.classes.values()) / result.images
    return {
        "accuracy": result.accuracy,
        "calibration_error": result.calibration_error,
        "called_unknown": unknown,
    }


def cifar100(options: Options) -> dict:
    """All of it, in ten sittings of ten classes, keeping neither images nor embeddings."""
    bench = Bench(options, "cifar100", CIFAR_SIZE)
    sittings = [of_classes(bench.train, bench.classes[at : at + 10]) for at in range(0, 100, 10)]
    results = bench.settings | {"train": len(bench.train), "test": len(bench.test)}
    for method in ("slda", "ridge"):
        model = bench.teach(sittings, {"method.name": method, "classifier.fixed_size": True})
        results[method] = summary(bench.score(model, bench.test))
    results["slda_with_embeddings"] = summary(bench.score(bench.teach(sittings), bench.test))
    return results


def few(options: Options) -> dict:
    """CIFAR-100 with 50 training and 20 test images a class."""
    bench = Bench(options, "cifar100", CIFAR_SIZE)
    variants = {
        "slda": {},
        "ridge": {"method.name": "ridge"},
        "slda_as_published": {"method.shrinkage": 1e-4, "method.correct_rare": False},
    }
    results = dict(bench.settings)
    for name, settings in variants.items():
        draws = [_few(bench, settings, seed) for seed in range(DRAWS)]
        means = {key: mean(each[key] for each in draws) for key in draws[0]}
        results[name] = {"mean": means, "draws": draws}
    return results


def _few(bench: Bench, settings: dict, seed: int) -> dict:
    fifty, five = draw(bench.train, 50, seed), draw(bench.train, 5, seed)
    test = draw(bench.test, 20, seed)
    known, common, rare = bench.classes[:50], bench.classes[:90], bench.classes[90:]
    answers = bench.predict(bench.teach([of_classes(fifty, known)], settings), test)
    is_known = [item.label in known for _, item in test]
    strangers = [each for each, known in zip(answers, is_known, strict=True) if not known]
    uneven = bench.teach([of_classes(fifty, common), of_classes(five, rare)], settings)
    return summary(bench.score(bench.teach([fifty], settings), test)) | {
        "unknown_auroc": roc_auc_score(is_known, [each.familiarity for each in answers]),
        "strangers_called_unknown": 100 * mean(each.label is None for each in strangers),
        "five_image_accuracy": bench.score(bench.teach([five], settings), test).accuracy,
        "rare_recall": bench.score(uneven, of_classes(test, rare)).accuracy,
        "common_recall": bench.score(uneven, of_classes(test, common)).accuracy,
    }


def flowers(options: Options) -> dict:
    """Default settings, in three sittings and in one."""
    bench = Bench(options, "flowers", 224)
    sittings = [of_classes(bench.train, bench.classes[at : at + 2]) for at in (0, 2, 4)]
    results = dict(bench.settings)
    for method in ("slda", "ridge"):
        three, one = (bench.teach(s, {"method.name": method}) for s in (sittings, [bench.train]))
        pairs = zip(bench.predict(three, bench.test), bench.predict(one, bench.test), strict=True)
        results[method] = summary(bench.score(three, bench.test)) | {
            "one_sitting_accuracy": bench.score(one, bench.test).accuracy,
            "largest_confidence_gap": max(abs(a.confidence - b.confidence) for a, b in pairs),
        }
    return results


def flowers_mufan(options: Options) -> dict:
    """The same three sittings, with the classifier's defaults for a trained method."""
    source = open_source(options.data / "flowers")
    groups = [source.class_names[at : at + 2] for at in (0, 2, 4)]
    sittings = [[item for item in source.train if item.label in group] for group in groups]
    return _mufan(sittings, source.test, {})


def svhn(options: Options) -> dict:
    """2,000 training and 500 test digits, in one sitting."""
    bench = Bench(options, "svhn-sample", 98, _svhn_sample)
    return bench.settings | {
        method: summary(
            bench.score(bench.teach([bench.train], {"method.name": method}), bench.test)
        )
        for method in ("slda", "ridge")
    }


def svhn_mufan(options: Options) -> dict:
    train, test = _svhn_sample(open_source(options.data / "svhn-sample"))
    return _mufan([train], test, {"data.size": 32, "data.flip": False})


def _svhn_sample(source):
    return source.train[:2000], source.test[:500]  # the rows are shuffled


def _mufan(sittings, test, settings: dict) -> dict:
    def listed(items):
        return [item.content() for item in items], [item.label for item in items]

    classifier, start = Classifier("mufan", settings=settings, device="cpu"), time.process_time()
    for items in sittings:
        classifier.learn(*listed(items))
    seconds = time.process_time() - start
    result = classifier.evaluate(*listed(test))
    with TemporaryDirectory() as folder:
        classifier.save(path := Path(folder, "model"))
        size = path.stat().st_size
    return summary(result) | {
        "by_class": {name: each.accuracy for name, each in result.classes.items()},
        "learn_cpu_seconds": seconds,
        "file_bytes": size,
        "settings": classifier.info()["settings"],
    }


def main() -> None:
    studies = {
        study.__name__.replace("_", "-"): study
        for study in (cifar100, few, flowers, flowers_mufan, svhn, svhn_mufan)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("studies", nargs="+", choices=studies)
    parser.add_argument("--cache", type=Path, default=Path("runs/classifier/cache"))
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/classifier")
    parser.add_argument(
        "--bfloat16",
        action="store_true",
        help="encode the training images in bfloat16, which is quicker on CPUs that have it",
    )
    arguments = parser.parse_args()
    keep_freed_memory()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.studies:
        results = studies[name](Options(arguments.data, arguments.cache, arguments.bfloat16))
        text = json.dumps(results, indent=2)
        (arguments.out / f"{name}.json").write_text(text + "\n")
        print(name, text, flush=True)


if __name__ == "__main__":
    main()
