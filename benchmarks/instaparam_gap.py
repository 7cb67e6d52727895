"""Why `instaparam` lies below its paper.

    python benchmarks/instaparam_gap.py DATA/cifar10

Each run has 2,000 images of each class of the first task, and is scored on validation images.
"""

import sys

from trial import trial

SETTINGS = {
    "method.name": "instaparam",
    "data.classes": 2,
    "data.train_per_class": 2000,
    "data.validation": 0.2,
    "scenario.tasks": 1,
}
ROWS = {
    "One update": {},
    "One update, a fixed random path": {"method.routing": "random-per-task"},
    "Ten updates at 0.001, as in the authors' code": {"method.updates": 10, "method.lr": 0.001},
    "independent": {"method.name": "independent"},
}

if __name__ == "__main__":
    for name, settings in ROWS.items():
        results = trial("full-cifar10", sys.argv[1], SETTINGS | settings)
        print(f"{name}: {results['metrics']['acc']:.1f}", flush=True)
