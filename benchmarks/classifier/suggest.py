"""What `suggest` gains over random labels with --fast, and what a round costs on a large pile.

DATA is a folder with fields/ and flowers/. Run `speed` on an idle machine.
"""

import argparse
import json
import os
import random
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path
from statistics import mean, median

import numpy as np
from PIL import Image

from everlearn import Classifier
from everlearn.data.sources import open_source
from everlearn.store.embedding_cache import EmbeddingCache

RESULTS = Path(__file__).parents[1] / "results/classifier"
FOLDER = Path("runs/classifier/suggest")
SEEDS, ROUNDS, FOR_EACH_CLASS = 3, 3, 5


def accuracy(data: Path, seeds: int = SEEDS, tenths: int = 9) -> dict:
    """A seed leaves a tenth of the pile out. With the whole pile, the picks would never differ."""
    sets = {}
    for folder in [*sorted((data / "fields").iterdir()), data / "flowers"]:
        source = open_source(folder)
        tests, truth = Classifier(fast=True).embed(source.test), [e.label for e in source.test]

        def score(model: Classifier, tests=tests, truth=truth) -> float:
            found = [each.top[0].label for each in model.predict_embeddings(tests)]
            return 100 * float(np.mean(np.array(found) == truth))

        budget, rows = FOR_EACH_CLASS * len(source.class_names), []
        for seed in range(seeds):
            drawn = random.Random(seed).sample(list(source.train), len(source.train) * tenths // 10)
            pile = {item.name: item for item in drawn}
            chosen, at_random = Classifier(fast=True), Classifier(fast=True)
            for part in np.array_split(np.arange(budget), ROUNDS):
                unlabelled = [replace(item, label="") for item in drawn]
                picks = [pile[each.path] for each in chosen.suggest(unlabelled, count=len(part))]
                chosen.learn(picks, [item.label for item in picks])
            at_random.learn(drawn[:budget], [item.label for item in drawn[:budget]])
            rows.append({"suggested": score(chosen), "at_random": score(at_random)})
        sets[folder.name] = {key: [row[key] for row in rows] for key in rows[0]}
        print(folder.name, sets[folder.name], flush=True)
    return {
        "mean": {key: mean(mean(row[key]) for row in sets.values()) for key in rows[0]},
        "sets": sets,
    }


def whole(data: Path) -> dict:
    return accuracy(data, seeds=1, tenths=10)


def speed(data: Path) -> dict:
    """Each pile is of tiny files, with made-up embeddings in the cache."""
    photos, results = sorted(data.glob("flowers/test/*/*")), {}
    draws = np.random.default_rng(0)
    for fast, size in ((False, 20_000), (True, 20_000), (True, 2000)):
        pile, model = FOLDER / f"pile-{size}", Classifier(fast=fast)
        if not pile.exists():
            pile.mkdir(parents=True)
            for number in range(size):
                pixels = draws.integers(0, 256, (4, 4, 3), np.uint8)
                Image.fromarray(pixels).save(pile / f"{number}.png")
        model.learn(photos[::4], [photo.parent.name for photo in photos[::4]])
        _fill_cache(model, pile, model.embed(photos[1::4]), draws)
        model.suggest(pile)
        rounds, encodings = [], []
        for _ in range(3):
            rounds.append(_timed(model.suggest, pile))
            encodings.append(_timed(model.embed, photos))
        tracemalloc.start()
        model.suggest(pile)
        results[f"{'fast' if fast else 'default'}, {size} images"] = {
            "round": median(rounds),
            "encoding_100": median(encodings),
            "peak_megabytes": tracemalloc.get_traced_memory()[1] / 1e6,
        }
        tracemalloc.stop()
    return results


def _fill_cache(model: Classifier, pile: Path, real: np.ndarray, draws) -> None:
    inner, cache = model._session.model, EmbeddingCache.of_piles()
    identity = inner.embedder.identity(inner.spec.framing)
    digests = {item.digest()[:16] for item in open_source(pile, "any").train} - cache.listed(
        identity
    )
    noisy = (
        real[n % len(real)] + draws.normal(0, 0.02, real.shape[1]) for n in range(len(digests))
    )
    cache.add(
        identity,
        {d: row.astype(np.float16).tobytes() for d, row in zip(digests, noisy, strict=True)},
    )


def _timed(call, argument) -> float:
    start = time.perf_counter()
    call(argument)
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("study", choices=("accuracy", "whole", "speed"))
    arguments = parser.parse_args()
    os.environ["EVERLEARN_CACHE"] = str(
        FOLDER / ("made-up" if arguments.study == "speed" else "cache")
    )
    text = json.dumps(globals()[arguments.study](arguments.data), indent=2)
    (RESULTS / f"suggest-{arguments.study}.json").write_text(text + "\n")
    print(text)
