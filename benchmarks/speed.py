"""Time the engines against each other and against Avalanche. See README.md in this folder."""

import argparse
import importlib.util
import itertools
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable

import torch
from workloads import BATCH, Step, avalanche_step, learner_at, observing

from everlearn.kernels.allocator import keep_freed_memory

Race = Callable[..., list[list[float]]]


def growth(race: Race) -> None:
    early, late = race(
        *(observing(learner_at("mufan", task, relation_pairs=1), task) for task in (3, 20)),
        longer=2,
    )
    report("MuFAN, one pair: task 20 / task 3", late, early)


def mufan(race: Race) -> None:
    all_pairs, one_pair = learner_at("mufan", 11), learner_at("mufan", 11, relation_pairs=1)
    plain, auto, sampled = race(
        observing(all_pairs, 11, "plain"), observing(all_pairs, 11), observing(one_pair, 11)
    )
    report("MuFAN, task 11: plain / auto", plain, auto)
    report("MuFAN, task 11: plain / auto with one pair", plain, sampled)


def replay(race: Race) -> None:
    if importlib.util.find_spec("avalanche") is None:
        print("Replay: not measured, because avalanche-lib is not installed.")
        return
    learner = learner_at("er", 2, model={"stem": "3x3"}, updates=1, replay_size=10, augment=False)
    batches = 4  # a call, so that Avalanche's cost of starting to train is shared
    peer, plain, auto = race(
        avalanche_step(batches),
        observing(learner, 2, "plain", batches),
        observing(learner, 2, "auto", batches),
        batches=batches,
    )
    report("Replay: Avalanche / auto", peer, auto)
    report("Replay: plain / auto", plain, auto)


def shapes(race: Race) -> None:
    for name, width, size in itertools.product(("mufan", "er-ring"), (20, 64), (32, 64, 128)):
        settings = {"updates": 1, "replay_size": 10, "memory_per_task": BATCH}
        learner = learner_at(name, 2, size, {"width": width}, **settings)
        plain, auto = race(observing(learner, 2, "plain"), observing(learner, 2))
        report(f"{name}, width {width}, {size} px: plain / auto", plain, auto)


PARTS = {part.__name__: part for part in (growth, mufan, replay, shapes)}


def report(title: str, top: list[float], bottom: list[float]) -> None:
    ratios = [a / b for a, b in zip(top, bottom, strict=True)]
    print(
        f"{title:<44} {statistics.median(top):7.3f} s / {statistics.median(bottom):6.3f} s"
        f" = {statistics.median(ratios):5.2f}  ({min(ratios):.2f} to {max(ratios):.2f})",
        flush=True,
    )


def interleaved(rounds: int, clock: Callable[[], float]) -> Race:
    def race(*steps: Step, batches: int = 1, longer: int = 1) -> list[list[float]]:
        """Seconds a batch for each step in each round, after one round of warming up."""
        seconds: list[list[float]] = [[] for _ in steps]
        for _ in range(1 + rounds * longer):
            for step, times in zip(steps, seconds, strict=True):
                start = clock()
                step()
                times.append((clock() - start) / batches)
        return [times[1:] for times in seconds]

    return race


def matrix_product_rate(race: Race) -> float:
    matrix = torch.randn(2048, 2048)
    (seconds,) = race(lambda: matrix @ matrix)
    return 2 * 2048**3 / min(seconds) / 1e9


def peak_gigabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=5, help="timed rounds of each comparison")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine; use it with --threads 1"
    )
    options = parser.parse_args()
    if min(options.rounds, options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    torch.set_num_threads(options.threads)
    keep_freed_memory()
    race = interleaved(options.rounds, time.process_time if options.cpu_time else time.perf_counter)
    print(f"torch {torch.__version__}, {platform.machine()}, threads: {options.threads}")
    print(f"float32 matrix product: {matrix_product_rate(race):.0f} GFLOP/s")
    print(f"Median {'CPU ' * options.cpu_time}seconds a batch, their ratio, and its range")
    for part in options.parts:
        PARTS[part](race)
        print(f"  peak memory of the process so far: {peak_gigabytes():.2f} GB", flush=True)


if __name__ == "__main__":
    main()
