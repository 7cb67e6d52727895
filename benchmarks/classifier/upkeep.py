"""How well audit, evaluate, tune, discover and explain work, over the nine sets in DATA."""

import random
from collections import Counter
from statistics import mean

import numpy as np
from bench import FIELDS, Bench, blank_model, main, means, of_classes
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from everlearn.classifier.upkeep import audit, discovery, evaluation, explanation, tuning
from everlearn.data.items import MemoryItem

DRAWS = 3
PASTED = 12


def upkeep(arguments) -> dict:
    blank, rows = blank_model(arguments.settings), {}
    for name in FIELDS:
        bench = Bench(arguments, name, blank)
        model = bench.teach(bench.train)
        rows[name] = _estimates(bench, model) | _heat_maps(bench, model)
        for study in (_audit, _discover):
            rows[name] |= means({seed: study(bench, seed) for seed in range(DRAWS)})
    return {"mean": means(rows), "sets": rows}


def _estimates(bench: Bench, model) -> dict:
    held_out, test = evaluation.cross_validated(model), bench.answers(model, bench.test)
    row = {
        "estimated_accuracy": evaluation.summarise(held_out, model.classes).accuracy,
        "test_accuracy": evaluation.summarise(test, model.classes).accuracy,
        "clean_labels_doubted": 100 * mean(each.score > 0.5 for each in audit.audit(model)),
    }
    if (threshold := tuning.tune(held_out, 0.95).threshold) is not None:
        pairs = zip(test.predictions, test.labels, strict=True)
        right = [e.label == label for e, label in pairs if e.label and e.confidence >= threshold]
        row["tuned_precision"] = 100 * mean(right)
        row["tuned_coverage"] = 100 * len(right) / len(test.labels)
    return row


def _audit(bench: Bench, seed: int) -> dict:
    draws, keys = random.Random(seed), list(bench.train)
    wrong = set()
    for row in draws.sample(range(len(keys)), round(0.05 * len(keys))):
        digest, label = keys[row]
        keys[row] = digest, draws.choice([name for name in bench.classes if name != label])
        wrong.add((digest[:8].hex(), keys[row][1]))
    first = audit.audit(bench.teach(keys))[: round(0.1 * len(keys))]
    return {"wrong_labels_found": 100 * sum((e.id, e.label) in wrong for e in first) / len(wrong)}


def _discover(bench: Bench, seed: int) -> dict:
    """The inbox has the test images of every class. An image in no group is a group of its own."""
    if len(bench.classes) < 5:  # too few to have several of each kind
        return {}
    taught = bench.half_of_the_classes(seed)
    model = bench.teach(of_classes(bench.train, taught))
    labels = [label for _, label in bench.test]
    new = [row for row, label in enumerate(labels) if label not in taught]
    truth, embeddings = [labels[row] for row in new], bench.stack(bench.test, model)
    groups = discovery.find_groups(model, embeddings, unknown_only=True)
    numbers = {row: number for number, group in enumerate(groups) for row in group}
    purest = sum(Counter(labels[row] for row in group).most_common(1)[0][1] for group in groups)
    summaries = embeddings[new, : model.heads.widths["summary"]]
    k_means = KMeans(len(set(truth)), n_init=10, random_state=0).fit_predict(summaries.numpy())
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
        found = explanation.explain(model, MemoryItem("", "", canvas), None, 0, 1, True)
        heat = np.array(found.heat_map)
        row, column = np.unravel_index(heat.argmax(), heat.shape)
        hits.append((2 * row // len(heat), 2 * column // len(heat)) == (down, across))
    return {"peak_in_the_quarter": 100 * mean(map(bool, hits))}


if __name__ == "__main__":
    main(__doc__, {"upkeep": upkeep})
