"""How fast `learn` is beside its bare encoder, and on a large model. Run it on an idle machine."""

import argparse
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from PIL import Image
from torch.nn import functional as F

from everlearn import Classifier
from everlearn.kernels.allocator import keep_freed_memory
from everlearn.nn.encoders.embedder import Embedder

CLASSES, EMBEDDINGS = 1000, 100_000


def timed(work: Callable[[], object]) -> dict[str, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


def learn(model: Path, source: Path, label: str | None = None) -> None:
    """All that the command does after its imports: load, encode, calibrate and save."""
    with Classifier.editing(model, device="cpu") as classifier:
        classifier.learn(source, label)


def large_photos(flowers: Path, folder: Path, per_class: int) -> dict:
    for kind in sorted((flowers / "train").iterdir()):
        (folder / "photos" / kind.name).mkdir(parents=True)
        for path in sorted(kind.iterdir())[:per_class]:
            enlarged = (
                Image.open(path).convert("RGB").resize((4000, 3000), Image.Resampling.BILINEAR)
            )
            enlarged.save(folder / "photos" / kind.name / path.name, quality=95)
    sizes = [path.stat().st_size for path in folder.glob("photos/*/*")]
    embedder = Embedder()
    pixels = torch.randint(256, (len(sizes), 3, 224, 224), dtype=torch.uint8)
    embedder(pixels[:8])
    bare = timed(lambda: [embedder(batch) for batch in pixels.split(8)])
    whole = timed(lambda: learn(folder / "small.safetensors", folder / "photos"))
    return {
        "images": len(sizes),
        "mean_file_bytes": sum(sizes) // len(sizes),
        "bare_encoder_seconds": bare,
        "learn_seconds": whole,
        "share_of_bare_rate": {clock: bare[clock] / whole[clock] for clock in bare},
    }


def large_model(photo: Path, folder: Path) -> dict:
    """The embeddings are random, which changes no cost."""
    classifier, path = Classifier(device="cpu"), folder / "large.safetensors"
    examples = [(os.urandom(16), f"class {row % CLASSES}") for row in range(EMBEDDINGS)]
    classifier._model.add(examples, F.normalize(torch.randn(EMBEDDINGS, 2, 384), dim=2).flatten(1))
    classifier.save(path)
    del classifier
    seconds = timed(lambda: learn(path, photo, "class 0"))
    return {"file_bytes": path.stat().st_size, "add_one_image_seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flowers", type=Path, help="class folders under train/")
    parser.add_argument("--per-class", type=int, default=20)
    default = Path(__file__).parent / "results/classifier/speed.json"
    parser.add_argument("--out", type=Path, default=default)
    arguments = parser.parse_args()
    keep_freed_memory()
    with TemporaryDirectory() as name:
        folder = Path(name)
        results = {
            "threads": torch.get_num_threads(),
            "large_photos": large_photos(arguments.flowers, folder, arguments.per_class),
            "large_model": large_model(next(folder.glob("photos/*/*")), folder),
        }
    arguments.out.write_text(text := json.dumps(results, indent=2) + "\n")
    print(text)


if __name__ == "__main__":
    main()
