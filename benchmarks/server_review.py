"""Do the photos of an untaught class arrive on Review as one group?

Half of a set's classes are taught. The test photos are then asked about in three mixes. For each
untaught class, `together` is the share of its kept photos that are in one group, and `purity` is
the share of that group which they make up.
"""

import argparse
import json
import random
from pathlib import Path
from tempfile import TemporaryDirectory

from everlearn import Classifier
from everlearn.data.sources import open_source
from everlearn.live.review import Review
from everlearn.server.listing import Listing
from everlearn.store.review import review_path


def score(model: Path, classifier: Classifier, photos: list, new: list[str]) -> dict:
    review_path(model).unlink(missing_ok=True)
    review = Review(classifier, model)
    for item, prediction, embedding in photos:
        review.offer(item.content(), prediction, embedding, name=item.label, source="request")
    groups = Listing(classifier, review, None, read_only=False).groups(by_look=True)
    labels = [[each.entry.name for each in group] for group in groups]
    scores = {}
    for name in new:
        if kept := sum(group.count(name) for group in labels):
            largest = max(labels, key=lambda group: group.count(name))
            together, purity = largest.count(name) / kept, largest.count(name) / len(largest)
            scores[name] = {
                "kept": kept,
                "together": round(together, 2),
                "purity": round(purity, 2),
            }
    return scores


def measure(source: Path, model: Path, images: int, fast: bool, seed: int) -> dict:
    data, draws = open_source(source), random.Random(seed)
    names = draws.sample(sorted(data.class_names), len(data.class_names))
    new, taught = names[: len(names) // 2], names[len(names) // 2 :]
    classifier = Classifier.shared(model, fast=fast, device="cpu")
    for name in taught:
        items = [item for item in data.train if item.label == name][:images]
        classifier.learn([item.content() for item in items], name)
    test = draws.sample(list(data.test), len(data.test))
    answers = classifier.predict_and_embed([item.content() for item in test])
    photos = [(item, *answer) for item, answer in zip(test, answers, strict=True)]

    results: dict = {"alone": {}, "with the taught classes": {}}
    for name in new:
        for mix, others in zip(results, ([], taught), strict=True):
            sent = [photo for photo in photos if photo[0].label in (name, *others)]
            results[mix] |= score(model, classifier, sent, [name])
    return results | {"with all classes": score(model, classifier, photos, new)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path, help="each with a test split")
    parser.add_argument("--images", type=int, default=40, help="taught in each class")
    parser.add_argument("--fast", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for source in arguments.sources:
        with TemporaryDirectory() as folder:
            model = Path(folder, "model.everlearn")
            results = measure(source, model, arguments.images, arguments.fast, arguments.seed)
        for mix, scores in results.items():
            print(json.dumps({"source": source.name, "mix": mix, **scores}), flush=True)


if __name__ == "__main__":
    main()
