"""Why rows of InstAParam's Table 2 differ from the paper's.

    python benchmarks/pretrained_gap.py DATA/cifar100

Each run pre-trains for five epochs, and is scored on validation images of the next two tasks.
"""

import sys
import tempfile
from statistics import fmean

import everlearn

SETTINGS = {
    "method.name": "independent",
    "model.width": 32,
    "data.classes": 30,
    "data.validation": 0.1,
    "scenario.tasks": 3,
    "scenario.pretrain_epochs": 5,
    "scenario.pretrain_batch_size": 20,
}
ROWS = {
    "independent": {},
    "independent at 0.001, as in the authors' code": {"method.lr": 0.001},
    "independent from scratch": {"scenario.pretrain_epochs": 0},
}

if __name__ == "__main__":
    for name, settings in ROWS.items():
        with tempfile.TemporaryDirectory() as out:
            results = everlearn.run(
                "pretrained-cifar100",
                data=sys.argv[1],
                settings=SETTINGS | settings,
                out=out,
                quiet=True,
            )
        print(f"{name}: {fmean(results['accuracy_matrix'][-1][1:]):.1f}", flush=True)
