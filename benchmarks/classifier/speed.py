"""The classifier's speed and memory beside those of release 184bdff. Run it on an idle Linux.

Each measurement runs in a process of its own, and the versions take turns.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median

OUT = Path(__file__).parents[1] / "results/classifier/speed.json"
COMMAND = [sys.executable, "-c", "from everlearn.cli import main; main()"]


def timed(work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def proc(name: str, field: str, pid: object = "self") -> int:
    lines = Path(f"/proc/{pid}/{name}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def command(*arguments: object) -> float:
    words = [*COMMAND, *map(str, arguments)]
    return timed(lambda: subprocess.run(words, check=True, capture_output=True))


def small(flowers: Path, model: Path, fast: bool) -> dict:
    from everlearn import Classifier

    photos = sorted(flowers.glob("test/*/*"))
    model.unlink(missing_ok=True)
    Classifier(device="cpu", fast=fast).learn(photos[0], "fills the caches")
    classifier = Classifier(device="cpu", fast=fast)
    found = {
        "learn_150": timed(lambda: (classifier.learn(flowers / "train"), classifier.save(model)))
    }
    found["lone_frame"] = median(timed(lambda p=p: classifier.predict(p)) for p in photos[:21])
    starts = [command("predict", model, photos[0], "--device", "cpu") for _ in range(3)]
    return found | {"predict_with_start_up": median(starts)}


def server(flowers: Path, model: Path) -> dict:
    """Its peak memory, after 20 lessons and 20 answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [*COMMAND, "serve", model, "--port", str(port)]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            for photo in sorted(flowers.glob("test/*/*"))[::5]:
                for route in (f"learn?label={photo.parent.name}", "predict"):
                    address, kind = f"http://127.0.0.1:{port}/{route}", "image/jpeg"
                    request = urllib.request.Request(
                        address, photo.read_bytes(), {"Content-Type": kind}
                    )
                    urllib.request.urlopen(request, timeout=120).close()
            return {"server_megabytes": proc("status", "VmHWM", process.pid) * 1024 / 1e6}
        finally:
            process.terminate()


def build_large(flowers: Path, model: Path) -> dict:
    """With the release: 100,000 made-up embeddings in 1,000 classes, which cost as real ones do."""
    import torch
    from everlearn.classifier.index import Index, Row

    from everlearn import Classifier

    torch.manual_seed(0)
    classifier = Classifier(device="cpu")
    empty, labels = classifier._model, torch.arange(100_000) % 1000
    embeddings = empty.embeddings.new_empty(len(labels), empty.embeddings.shape[1]).normal_(0, 0.03)
    embeddings += torch.empty_like(embeddings[:1000]).normal_(0, 0.02)[labels]
    rows = [Row(os.urandom(16), str(n % 1000), name=f"photos/{n}.jpg") for n in range(len(labels))]
    classifier._model = empty.joined(Index.of_lesson(rows, None), embeddings).ready()
    classifier.save(model)
    return {}


def large(flowers: Path, model: Path) -> dict:
    import numpy as np

    from everlearn import Classifier

    def add() -> None:
        with Classifier.editing(model, device="cpu") as classifier:
            classifier.learn(np.random.default_rng().integers(0, 256, (64, 64, 3), np.uint8), "7")

    written, seconds = proc("io", "wchar"), timed(add)
    return {
        "add_one_at_100000": seconds,
        "megabytes_written": (proc("io", "wchar") - written) / 1e6,
        "peak_megabytes_at_100000": proc("status", "VmHWM") * 1024 / 1e6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flowers", type=Path, help="class folders under train/ and test/")
    parser.add_argument("release", type=Path, help="the src folder of the release")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path("runs/classifier/speed"))
    parser.add_argument("--out", type=Path, default=OUT)
    arguments = parser.parse_args()
    folder, found = arguments.folder, defaultdict(lambda: defaultdict(list))
    folder.mkdir(parents=True, exist_ok=True)

    def measure(version: str, study: str, model: str, **options) -> dict:
        call = json.dumps(
            [study, str(arguments.flowers), str(folder / f"{version}-{model}"), options]
        )
        source = {"PYTHONPATH": str(arguments.release)} if version == "release" else {}
        words = [sys.executable, __file__, "--worker", call]
        return json.loads(subprocess.check_output(words, env=os.environ | source))

    if not (folder / "new-large").exists():
        measure("release", "build_large", "large")
        shutil.copy(folder / "release-large", folder / "new-large")
        measure("new", "large", "large")  # which converts the file
    for _ in range(arguments.rounds):
        for version in ("release", "new"):
            default = measure(version, "small", "default", fast=False)
            default |= measure(version, "large", "large")
            fast = measure(version, "small", "fast", fast=True) | measure(version, "server", "fast")
            print(version, default, fast, file=sys.stderr, flush=True)
            for name, figures in ((version, default), (f"{version}, fast", fast)):
                for key, value in figures.items():
                    found[name][key].append(value)
    results = {
        name: {key: median(each) for key, each in row.items()} for name, row in found.items()
    }
    arguments.out.write_text(json.dumps({"rounds": arguments.rounds, **results}, indent=2) + "\n")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        with suppress(ImportError):  # the release's command line did this
            from everlearn.classifier import index  # noqa: F401
            from everlearn.kernels.allocator import keep_freed_memory

            keep_freed_memory()
        study, flowers, model, options = json.loads(sys.argv[2])
        print(json.dumps(globals()[study](Path(flowers), Path(model), **options)))
    else:
        main()
