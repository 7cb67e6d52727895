"""Inspection's quality and speed, with default settings.

    python benchmarks/inspection/run.py DATA [--patchcore /path/to/anomalib/bin/python]

DATA holds a folder in MVTec's layout for each product. Times need an idle machine.
"""

import argparse
import hashlib
import json
import logging
import pickle
import random
import statistics
import subprocess
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
from drawn_defects import KINDS, with_defect

from everlearn import Classifier
from everlearn.classifier.embedding import Embedder
from everlearn.data.readers.mvtec import find_products
from everlearn.encoders.patches import PatchEncoder

FEW = 16
MEASURES = ("auroc", "caught", "false_rejects", "located")


def good_images(product, count=None):
    (found,) = find_products(product)
    return sorted(item.name for item in found.train)[:count]


def taught(products, count=None, fast=False):
    classifier = Classifier(inspect=True, fast=fast)
    for product in products:
        classifier.learn(good_images(product, count), product.name)
    return classifier


def show(part, scores):
    """A line for each product, and one for all. AUROC is their mean, the rest are pooled."""

    def pooled(key, weight):
        known = [each for each in scores.values() if each[key] is not None]
        values, weights = [each[key] for each in known], [each.get(weight, 1) for each in known]
        return float(np.average(values, weights=weights)) if known else None

    overall = dict(
        zip(MEASURES, map(pooled, MEASURES, (None, "defective", "good", "defective")), strict=True)
    )
    for name, each in {**scores, "all": overall}.items():
        figures = [f"{key} {each[key]:5.1f}" for key in MEASURES if each[key] is not None]
        print(f"{part:9}{name:10}", *figures, sep="  ", flush=True)
    return {**scores, "all": overall}


def separately(products, **options):
    reports = {each.name: taught([each], **options).evaluate(each) for each in products}
    return {name: asdict(report.products[name]) for name, report in reports.items()}


def together(products):
    classifier = taught(random.Random(0).sample(products, len(products)))
    return {name: asdict(each) for name, each in classifier.evaluate(products).products.items()}


def drawn(products):
    """For choosing settings without a test image: the later training images, with and without."""
    scores = {}
    for product in products:
        draws, images, labels = np.random.default_rng(0), [], []
        for number, item in enumerate(find_products(product)[0].train[FEW:][:48]):
            images += [item.open(), with_defect(item.open(), KINDS[number % len(KINDS)], draws)[0]]
            labels += ["good", "defect"]
        report = taught([product], FEW).evaluate(images, labels)
        scores[product.name] = asdict(report.products[product.name])
    return scores


def seconds_an_answer(classifier, paths):
    times = []
    for path in paths:
        start = time.perf_counter()
        classifier.predict(path)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def speed(product, patchcore):
    """With the networks loaded, but with reading the files."""
    good = good_images(product, FEW)
    tests = [each.item.name for each in find_products(product)[0].test[:21]]
    times = {}
    for name, fast in (("default", False), ("fast", True)):
        classifier = Classifier(inspect=True, fast=fast)
        classifier.learn(tests[:1], "warming up")
        classifier.forget("warming up")
        start = time.perf_counter()
        classifier.learn(good, product.name)
        learning = time.perf_counter() - start
        times[name] = {"learn": learning, "answer": seconds_an_answer(classifier, tests)}
    if patchcore:
        script = Path(__file__).with_name("patchcore.py")
        printed = subprocess.check_output([patchcore, script, json.dumps([good, tests])], text=True)
        times["patchcore"] = json.loads(printed.splitlines()[-1])
    for name, each in times.items():
        print(f"speed    {name:10}  learn {each['learn']:.2f} s  answer {each['answer']:.3f} s")
    return times


def growth(product):
    """The further images are turned copies, and the model is fast, which is the harder case."""
    (found,) = find_products(product)
    tests = [each.item.name for each in found.test[:21]]
    classifier, times, draws = Classifier(inspect=True, fast=True), {}, random.Random(0)
    for hundreds in range(1, 21):
        images = [draws.choice(found.train).open().rotate(360 * draws.random()) for _ in range(100)]
        classifier.learn(images, product.name)
        if hundreds in (1, 20):
            times[100 * hundreds] = seconds = seconds_an_answer(classifier, tests)
            print(f"growth   {100 * hundreds:5} images  answer {seconds:.3f} s", flush=True)
    return times


def remember(kind, folder):
    """Keep what an encoder gives in `folder`, so that no image is encoded twice."""
    encode = kind.__call__

    def remembering(self, pixels):
        digest = hashlib.sha256(f"{getattr(self, 'encoding', '')}".encode() + pickle.dumps(pixels))
        if not (path := folder / f"{digest.hexdigest()}.pickle").exists():
            path.write_bytes(pickle.dumps(encode(self, pixels)))
        return pickle.loads(path.read_bytes())

    kind.__call__ = remembering


def main():
    quality = {
        "few": lambda products: separately(products, count=FEW),
        "all": separately,
        "together": together,
        "fast": lambda products: separately(products, fast=True),
        "drawn": drawn,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--products", nargs="+", help="Only these. The first is the one timed.")
    usual = ["speed", "growth", "few", "all", "together", "fast"]
    parser.add_argument("--parts", nargs="+", default=usual, choices=[*usual, "drawn"])
    parser.add_argument("--patchcore", help="The Python of an environment with anomalib.")
    parser.add_argument("--cache", type=Path, help="For features. Empty it if an encoder changes.")
    parser.add_argument("--out", type=Path, help="Write the figures as JSON.")
    options = parser.parse_args()
    logging.getLogger("everlearn").setLevel(logging.ERROR)
    names = options.products or sorted(e.name for e in options.data.iterdir() if e.is_dir())
    products, results = [options.data / name for name in names], {}
    if "speed" in options.parts:
        results["speed"] = speed(products[0], options.patchcore)
    if "growth" in options.parts:
        results["growth"] = growth(products[0])
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)
        remember(Embedder, options.cache)
        remember(PatchEncoder, options.cache)
    for part in filter(quality.__contains__, options.parts):
        results[part] = show(part, quality[part](products))
    if options.out:
        options.out.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
