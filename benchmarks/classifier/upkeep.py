"""How well audit, evaluate, tune, discover and explain work, over the nine sets in DATA."""

import random
from collections import Counter
from statistics import mean

import numpy as np
from bench import FIELDS, Bench, main, means, model_of, of_classes
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from everlearn.classifier.upkeep import discovery

DRAWS = 3
PASTED = 12


def upkeep(arguments) -> dict:
    rows = {}
    for name in FIELDS:
        bench = Bench.of_set(arguments, name)
        model = bench.teach(bench.train)
        rows[name] = _estimates(bench, model) | _heat_maps(bench, model)
        for study in (_audit, _discover):
            rows[name] |= means({seed: study(bench, seed) for seed in range(DRAWS)})
    return {"mean": means(rows), "sets": rows}


def _estimates(bench: Bench, model) -> dict:
    row = {
        "estimated_accuracy": model.evaluate().accuracy,
        "test_accuracy": bench.score(model, bench.test)["accuracy"],
        "clean_labels_doubted": 100 * mean(each.score > 0.5 for each in model.audit()),
    }
    if (threshold := model.tune(0.95, dry_run=True).threshold) is not None:
        pairs = zip(bench.predict(model, bench.test), bench.test, strict=True)
        right = [e.label == key[1] for e, key in pairs if e.label and e.confidence >= threshold]
        row["tuned_precision"] = 100 * mean(right)
        row["tuned_coverage"] = 100 * len(right) / len(bench.test)
    return row


def _audit(bench: Bench, seed: int) -> dict:
    draws, keys = random.Random(seed), list(bench.train)
    wrong = set()
    for row in draws.sample(range(len(keys)), round(0.05 * len(keys))):
        digest, label = keys[row]
        keys[row] = digest, draws.choice([name for name in bench.classes if name != label])
        wrong.add((digest[:8].hex(), keys[row][1]))
    first = bench.teach(keys).audit()[: round(0.1 * len(keys))]
    return {"wrong_labels_found": 100 * sum((e.id, e.label) in wrong for e in first) / len(wrong)}


def _discover(bench: Bench, seed: int) -> dict:
    """The inbox has the test images of every class. An image in no group is a group of its own."""
    if len(bench.classes) < 5:  # too few to have several of each kind
        return {}
    taught = bench.half_of_the_classes(seed)
    model = bench.teach(of_classes(bench.train, taught))
    labels = [label for _, label in bench.test]
    new = [row for row, label in enumerate(labels) if label not in taught]
    truth, embeddings = [labels[row] for row in new], bench.stack(bench.test)
    groups = discovery.find_groups(model_of(model), embeddings, unknown_only=True)
    numbers = {row: number for number, group in enumerate(groups) for row in group}
    purest = sum(Counter(labels[row] for row in group).most_common(1)[0][1] for group in groups)
    summaries = embeddings[new, : model_of(model).embedder.encoding.views["summary"]]
    k_means = KMeans(len(set(truth)), n_init=10, random_state=0).fit_predict(summaries)
    return {
        "rand_index": adjusted_rand_score(truth, [numbers.get(row, -1 - row) for row in new]),
        "k_means_rand_index": adjusted_rand_score(truth, k_means),
        "purity": 100 * purest / max(len(numbers), 1),
        "new_images_grouped": 100 * mean(row in numbers for row in new),
        "known_images_grouped": 100 * len(numbers.keys() - set(new)) / (len(labels) - len(new)),
    }


def _heat_maps(bench: Bench, model) -> dict:
    hits = []
    for number, (digest, _) in enumerate(random.Random(0).sample(bench.test, PASTED)):
        down, across = divmod(number % 4, 2)
        canvas = Image.new("RGB", (224, 224), "grey")
        canvas.paste(bench.items[digest].open().resize((112, 112)), (112 * across, 112 * down))
        heat = np.array(model.explain(canvas, neighbours=0).heat_map)
        row, column = np.unravel_index(heat.argmax(), heat.shape)
        hits.append((2 * row // len(heat), 2 * column // len(heat)) == (down, across))
    return {"peak_in_the_quarter": 100 * mean(map(bool, hits))}


if __name__ == "__main__":
    main(__doc__, {"upkeep": upkeep})
