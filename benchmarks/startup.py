"""How long `predict` takes for one image, start-up included: an export beside a stored model."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory


def everlearn(*arguments: object, source: Path | None = None) -> tuple[float, float]:
    """Wall and CPU seconds of one command, run from the package in `source` if it is given."""
    command = [sys.executable, "-c", "from everlearn.cli import main; main()", *map(str, arguments)]
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    start, before = time.perf_counter(), os.times()
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="class folders to teach from")
    parser.add_argument("image", type=Path, help="the image to predict")
    parser.add_argument("--baseline", type=Path, help="src/ of a release to compare with")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    with TemporaryDirectory() as name:
        models: dict[str, tuple[Path, Path | None]] = {}
        if options.baseline:
            models["baseline"] = Path(name, "baseline.safetensors"), options.baseline
            everlearn("learn", models["baseline"][0], options.photos, source=options.baseline)
        for kind, flags in {"default": [], "fast": ["--fast"]}.items():
            model, exported = Path(name, f"{kind}.safetensors"), Path(name, f"{kind}.onnx")
            everlearn("learn", model, options.photos, *flags)
            everlearn("export", model, exported)
            models |= {kind: (model, None), f"{kind}, exported": (exported, None)}

        times: dict[str, list[tuple[float, float]]] = {kind: [] for kind in models}
        for _ in range(1 + options.rounds):  # the first round warms the disk cache
            for kind, (model, source) in models.items():
                times[kind].append(everlearn("predict", model, options.image, source=source))

    medians = {
        kind: [statistics.median(column) for column in zip(*rounds[1:], strict=True)]
        for kind, rounds in times.items()
    }
    first = next(iter(medians))
    for kind, (wall, cpu) in medians.items():
        print(
            f"{kind:18} {wall:5.2f} s ({cpu:5.2f} s CPU)  {wall / medians[first][0]:.2f} of {first}"
        )


if __name__ == "__main__":
    main()
