"""How much faster InstAParam trains on the auto engine, with a third of the blocks picked.

    python benchmarks/routing.py [--method instaparam] [--width 64] [--threads 1]

It times whole updates of a second task on batches of ten 32×32 images: controller, both
rewards, Fisher information, penalty and step. Every image gets its own random third, which is
the hard case for sparse routing: nearly every block runs, on about three images. The engines
take turns on the same paths, and each starts from the same weights.
"""

import argparse
import copy
import statistics
import time

import torch

from everlearn.core.batch import Batch
from everlearn.core.engine import use_engine
from everlearn.core.layout import Layout
from everlearn.core.seeding import generator
from everlearn.kernels.allocator import keep_freed_memory
from everlearn.methods.instaparam.graph import LAYERS, completed
from everlearn.methods.registry import build_learner

IMAGES = 10


def thirds(options, dice):
    """Paths that run a third of the blocks on average, with no forced block to add to them."""
    blocks, paths = LAYERS * options, []
    while len(paths) < IMAGES:
        picked = (blocks + len(paths) % 3) // 3
        path = (torch.randperm(blocks, generator=dice) < picked).view(1, LAYERS, options)
        if torch.equal(path, completed(path)):
            paths.append(path)
    return torch.cat(paths)


def steer(learner):
    """The controller still runs and learns, but its paths are replaced."""
    propose, options, dice = learner.router.propose, len(learner.config.kernels), generator(0)
    learner.router.propose = lambda images: propose(images)._replace(
        drawn=thirds(options, dice), greedy=thirds(options, dice)
    )
    return learner


def batch(task, index):
    dice = generator(0, task, index)
    images = torch.randint(256, (IMAGES, 3, 32, 32), dtype=torch.uint8, generator=dice)
    return Batch(images, 2 * task + torch.arange(IMAGES) % 2, task, progress=0.0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--method", default="instaparam-guided")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--norm", help="instead of the method's own")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5, help="timed updates of each engine")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    args = parser.parse_args()
    clock = time.process_time if args.cpu_time else time.perf_counter
    torch.set_num_threads(args.threads)
    keep_freed_memory()

    model = {"width": args.width} | ({"norm": args.norm} if args.norm else {})
    learner = build_learner(args.method, "task-incremental", method={"updates": 1}, model=model)
    learner.grow(Layout((2, 2)))
    learner.observe(batch(0, 0)[:2])
    learner.end_task(0)
    learners = {"plain": steer(copy.deepcopy(learner)), "auto": steer(learner)}
    seconds = {engine: [] for engine in learners}
    for index in range(1 + args.rounds):
        for engine, learner in learners.items():
            stream = batch(1, index)
            with use_engine(engine):
                start = clock()
                learner.observe(stream)
                seconds[engine].append(clock() - start)

    plain, auto = seconds["plain"][1:], seconds["auto"][1:]  # the first round warms up
    ratios = [slow / fast for slow, fast in zip(plain, auto, strict=True)]
    print(f"{args.method}, width {args.width}, {args.threads} thread(s), {args.rounds} rounds")
    print(f"plain {statistics.median(plain):.3f} s an update")
    print(f"auto  {statistics.median(auto):.3f} s an update")
    print(
        f"auto is {statistics.median(ratios):.2f} times as fast "
        f"({min(ratios):.2f} to {max(ratios):.2f})"
    )


if __name__ == "__main__":
    main()
