"""Time and peak memory of a stream, and of one ten times longer, with a fixed-size memory."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path


def cost(source: str, per_class: int) -> dict:
    """Each run has its own process, so that it has its own peak."""
    with tempfile.TemporaryDirectory() as out:
        settings = {
            "data.classes": 10,
            "data.train_per_class": per_class,
            "data.test_per_class": 10,
            "model.width": 8,
            "method.updates": 1,
            "method.memory_size": 200,
        }
        command = [sys.executable, "-m", "everlearn", "run", "--method=er", "--scenario=task-free"]
        command += [f"--data={source}", f"--out={out}"]
        command += [f"--set={key}={value}" for key, value in settings.items()]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(out, "results.json").read_text())["cost"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="ten classes with 1,000 training images each, or more")
    source = parser.parse_args().source
    cost(source, 1)  # decodes the images into the cache
    short, long = cost(source, 100), cost(source, 1000)
    print(f"{'':20}{'1,000 images':>18}{'10,000 images':>18}{'ratio':>8}")
    for key in ("train_seconds", "train_flops", "state_bytes", "peak_memory_bytes"):
        print(f"{key:20}{short[key]:18,.1f}{long[key]:18,.1f}{long[key] / short[key]:8.2f}")


if __name__ == "__main__":
    main()
