"""A server under load. It fails on any error or lost image.

It uses the tests' tiny encoder, so that the time goes to the server and the file, not the network.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from prometheus_client.parser import text_string_to_metric_families

from everlearn import Classifier

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from serving import Client, in_process, png
from teaching import write_photos
from tiny_dinov2 import tiny_settings, write_weights


def resident_mib(client: Client) -> int:
    families = text_string_to_metric_families(client.get("/metrics").text)
    memory = next(each for each in families if each.name == "process_resident_memory_bytes")
    return round(memory.samples[0].value / 2**20)


def load(model: Path, settings: list[str], seconds: float) -> dict:
    """Eight clients predict, two teach, and the command line learns into the same file."""

    def repeat(step: Callable[[Client, int], str]) -> Counter[str]:
        with Client(server.url) as client:
            outcomes = Counter[str]()
            while time.monotonic() < end:
                start = time.monotonic()
                outcomes[step(client, next(numbers))] += 1
                waits[step.__name__].append(time.monotonic() - start)
            return outcomes

    def predict(client: Client, number: int) -> str:
        image = png(("red", "pink")[number % 2], number)  # the unknown half fills the review
        return f"predict {client.post('/predict', content=image).status_code}"

    def teach(client: Client, number: int) -> str:
        response = client.post("/learn?label=blue", content=png("blue", number))
        time.sleep(0.2)  # five frames a second
        return f"teach {response.status_code}"

    def learn(client: Client, number: int) -> str:
        photos = write_photos(model.parent / str(number), "yellow", numbers=[number])
        command = [sys.executable, "-m", "everlearn", "learn", model, photos]
        return f"command {subprocess.run(command, capture_output=True).returncode}"

    waits: dict[str, list[float]] = defaultdict(list)
    with in_process(model, *settings) as server, ThreadPoolExecutor(11) as pool:
        server.teach("red"), server.teach("green")
        numbers, end, memory = count(100), time.monotonic() + seconds, []
        jobs = [pool.submit(repeat, step) for step in [predict] * 8 + [teach] * 2 + [learn]]
        for _ in range(6):
            time.sleep(seconds / 6)
            memory.append(resident_mib(server))
        outcomes = sum((job.result() for job in jobs), Counter[str]())
        served = server.classes()
    taught = {"red": 6, "green": 6, "blue": outcomes["teach 200"], "yellow": outcomes["command 0"]}
    assert set(outcomes) <= {"predict 200", "predict 429", "teach 200", "teach 429", "command 0"}, (
        outcomes
    )
    assert served == Classifier.load(model).classes == taught, (served, taught)
    slowest = {step: round(max(found), 1) for step, found in waits.items()}
    return {"seconds": seconds, "outcomes": outcomes, "slowest_s": slowest, "resident_mib": memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        folder = Path(name)
        tiny = tiny_settings(write_weights(folder / "weights.safetensors"))
        settings = [f"--set={key}={value}" for key, value in tiny.items()]
        print(json.dumps(load(folder / "load.everlearn", settings, arguments.seconds)))


if __name__ == "__main__":
    main()
