"""The classifier's speed beside that of an earlier release. Run it on an idle machine.

Each measurement runs in a process of its own, and the versions take turns.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

OUT = Path(__file__).parents[1] / "results/classifier/speed.json"


def timed(work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def filled(images: int, classes: int, **options):
    """A model of random embeddings, which cost the same as real ones."""
    import torch

    from everlearn import Classifier

    classifier = Classifier(device="cpu", **options)
    model, keys = classifier._model, [(os.urandom(16), str(n % classes)) for n in range(images)]
    embeddings = model.embeddings.new_empty(images, model.embeddings.shape[1]).normal_(0, 0.04)
    if hasattr(model, "add"):  # the release with model format 1
        model.add(keys, embeddings)
        return classifier
    from everlearn.classifier.index import Index, Row

    rows = [Row(*key, name=f"photos/{key[1]}/{n}.jpg") for n, key in enumerate(keys)]
    with torch.no_grad():
        classifier._model = model.joined(Index.of_lesson(rows, None), embeddings).ready()
    return classifier


def bulk(flowers: Path, folder: Path, **options) -> dict:
    from everlearn import Classifier

    Classifier(device="cpu", **options).learn(next(flowers.glob("test/*/*")), "converts once")
    classifier = Classifier(device="cpu", **options)
    path = folder / "flowers.safetensors"
    return {
        "learn_150": timed(lambda: (classifier.learn(flowers / "train"), classifier.save(path))),
        "predict_100": timed(lambda: classifier.predict(flowers / "test")),
    }


def one_more(flowers: Path, folder: Path, **options) -> dict:
    classifier, photos = filled(1000, 10, **options), sorted(flowers.glob("test/*/*"))[:8]
    rounds = [timed(lambda p=p: (classifier.learn(p, "0"), classifier.predict(p))) for p in photos]
    return {"learn_one_and_predict_at_1000": median(rounds[1:])}


def build_large(flowers: Path, folder: Path) -> dict:
    filled(100_000, 1000).save(folder / "large.safetensors")
    return {}


def large(flowers: Path, folder: Path) -> dict:
    from everlearn import Classifier

    def add() -> None:
        with Classifier.editing(folder / "large.safetensors", device="cpu") as classifier:
            classifier.learn(next(flowers.glob("test/*/*")), str(time.time_ns() % 1000))

    seconds, peak = timed(add), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    size = (folder / "large.safetensors").stat().st_size
    return {
        "add_one_at_100000": seconds,
        "peak_gigabytes": peak / 1e6,
        "bytes_an_image": size / 1e5,
    }


def upkeep(flowers: Path, folder: Path, images: int) -> dict:
    classifier, photos = filled(images, 100), sorted(flowers.glob("test/*/*"))
    classifier.learn(photos[0], "0")
    calls = {
        "encode_100": lambda: classifier.embed(photos),
        "undo": classifier.undo,
        "audit": classifier.audit,
        "evaluate": classifier.evaluate,
        "tune": lambda: classifier.tune(0.5, dry_run=True),
    }
    seconds = {f"{name}_at_{images}": timed(call) for name, call in calls.items()}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds | {f"peak_gigabytes_at_{images}": peak / 1e6}


def measure(study: str, flowers: Path, folder: str, source: Path | None, **options) -> dict:
    command = [
        sys.executable,
        __file__,
        "--worker",
        json.dumps([study, str(flowers), folder, options]),
    ]
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    return json.loads(subprocess.check_output(command, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flowers", type=Path, help="class folders under train/ and test/")
    parser.add_argument("release", type=Path, help="the src folder of the release to compare with")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--out", type=Path, default=OUT)
    arguments = parser.parse_args()
    versions = {"release": (arguments.release, {}), "default": (None, {})}
    found = {name: [] for name in (*versions, "fast")}

    def take(name: str, study: str, folder: str, source: Path | None, options: dict) -> None:
        found[name].append(measure(study, arguments.flowers, folder, source, **options))
        print(name, found[name][-1], file=sys.stderr, flush=True)

    with TemporaryDirectory() as folder:
        for _ in range(arguments.rounds):
            for name, version in (versions | {"fast": (None, {"fast": True})}).items():
                take(name, "bulk", folder, *version)
                take(name, "one_more", folder, *version)
        for name, version in versions.items():
            for study in ("build_large", *["large"] * arguments.rounds):
                take(name, study, folder, *version)
        for images in (10_000, 100_000):
            take("default", "upkeep", folder, None, {"images": images})
    results = {
        name: {key: median(r[key] for r in rows if key in r) for row in rows for key in row}
        for name, rows in found.items()
    }
    arguments.out.write_text(json.dumps({"rounds": arguments.rounds, **results}, indent=2) + "\n")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        from everlearn.kernels.allocator import keep_freed_memory

        keep_freed_memory()  # as the command line does
        study, flowers, folder, options = json.loads(sys.argv[2])
        print(json.dumps(globals()[study](Path(flowers), Path(folder), **options)))
    else:
        main()
