"""Why rows of InstAParam's Table 2 differ from the paper's.

    python benchmarks/pretrained_gap.py DATA/cifar100

`independent` pre-trains for five epochs, and is scored on the next two tasks. `instaparam` has one
pass over the first task alone. The scores are on validation images.
"""

import sys
from statistics import fmean

from trial import trial

SETTINGS = {
    "method.name": "independent",
    "model.width": 32,
    "data.classes": 30,
    "data.validation": 0.1,
    "scenario.tasks": 3,
    "scenario.pretrain_epochs": 5,
    "scenario.pretrain_batch_size": 20,
}
ONE_TASK = {
    "method.name": "instaparam",
    "data.classes": 10,
    "scenario.tasks": 1,
    "scenario.pretrain_epochs": 0,
}
ROWS = {
    "independent": {},
    "independent at 0.001, as in the authors' code": {"method.lr": 0.001},
    "independent from scratch": {"scenario.pretrain_epochs": 0},
    "instaparam": ONE_TASK,
    "instaparam at 0.03": ONE_TASK | {"method.lr": 0.03},
    "instaparam with ten updates at 0.001, as in the authors' code": ONE_TASK
    | {"method.updates": 10, "method.lr": 0.001},
    "instaparam with batch norm": ONE_TASK | {"model.norm": "bn"},
    "instaparam with a fixed random path": ONE_TASK | {"method.routing": "random-per-task"},
    "instaparam-guided": ONE_TASK | {"method.name": "instaparam-guided"},
    "A ResNet-18": ONE_TASK | {"method.name": "independent"},
    "A ResNet-18 with group norm": ONE_TASK | {"method.name": "independent", "model.norm": "gn"},
}

if __name__ == "__main__":
    for name, settings in ROWS.items():
        results = trial("pretrained-cifar100", sys.argv[1], SETTINGS | settings)
        print(f"{name}: {fmean(results['accuracy_matrix'][-1][-2:]):.1f}", flush=True)
