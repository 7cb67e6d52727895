"""What HTTP adds to a prediction, and how soon a taught frame counts. Run it on an idle machine."""

import argparse
import io
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from everlearn import Classifier
from everlearn.core.cores import available_cores

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import draw_parts

SHAPES = (draw_parts.bolt, draw_parts.nut, draw_parts.washer, draw_parts.gear, draw_parts.leaf)


def frame(number: int) -> bytes:
    """As a webcam's: a JPEG of 640 x 480, and no two alike."""
    image = draw_parts.picture(SHAPES[number % len(SHAPES)], number)
    image.resize((640, 480), Image.Resampling.BILINEAR).save(
        file := io.BytesIO(), "JPEG", quality=90
    )
    return file.getvalue()


def label(number: int) -> str:
    return SHAPES[number % len(SHAPES)].__name__


@contextmanager
def serving(model: Path) -> Iterator[Callable[[str, bytes], object]]:
    command = [sys.executable, "-m", "everlearn", "serve", model, "--port", "0", "--device", "cpu"]
    environment = os.environ | {"EVERLEARN_TOKEN": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        connection = HTTPConnection(server.stdout.readline().split("//")[-1].strip())

        def post(route: str, body: bytes) -> object:
            connection.request("POST", route, body)
            response = connection.getresponse()
            answer = json.load(response)
            if response.status != 200:
                raise RuntimeError(answer)
            return answer

        try:
            yield post
        finally:
            server.terminate()


def seconds(work: Callable[..., object], *arguments: object) -> float:
    time.sleep(0.1)  # until the other process's threads have stopped spinning
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def measure(model: Path, fast: bool, images: int, rounds: int) -> dict[str, float]:
    """The three calls take turns, so that a slow moment slows each of them."""
    local = Classifier(settings={"classifier.thumbnails": True}, device="cpu", fast=fast)
    local.learn([frame(n) for n in range(images)], [label(n) for n in range(images)])
    local.save(model)
    numbers, rows = count(images), []
    with serving(model) as post:

        def teach_and_ask(number: int, taught: bytes, asked: bytes) -> None:
            post(f"/learn?label={label(number)}", taught)
            post("/predict", asked)

        for _ in range(3 + rounds):
            asked, number = frame(next(numbers)), next(numbers)
            row = [seconds(local.predict, asked), seconds(post, "/predict", asked)]
            rows.append([*row, seconds(teach_and_ask, number, frame(number), asked)])
    python, http, teaching = map(statistics.median, zip(*rows[3:], strict=True))
    return {
        "images": images,
        "python_ms": round(1000 * python, 1),
        "http_ms": round(1000 * http, 1),
        "teach_and_ask_ms": round(1000 * teaching, 1),
        "http_over_python": round(http / python, 2),
        "teach_and_ask_over_http": round(teaching / http, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1000, help="in the fast model")
    parser.add_argument("--standard-images", type=int, default=100, help="in the standard model")
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/server.json")
    arguments = parser.parse_args()
    results = {"threads": available_cores(), "rounds": arguments.rounds}
    with TemporaryDirectory() as folder:
        for name, images in {
            "fast": arguments.images,
            "standard": arguments.standard_images,
        }.items():
            model = Path(folder, f"{name}.everlearn")
            results[name] = measure(model, name == "fast", images, arguments.rounds)
    arguments.out.write_text(text := json.dumps(results, indent=2) + "\n")
    print(text)


if __name__ == "__main__":
    main()
