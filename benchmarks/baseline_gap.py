"""Why baselines can score above those of MuFAN's paper: the stem, the encoder's use, or a leak.

    python benchmarks/baseline_gap.py DATA/cifar100

Each run has the first three tasks, and is scored on validation images. `ROWS` vary Table 3.
"""

import sys
from dataclasses import replace

import torch
from trial import trial

import everlearn
from everlearn.methods import ErRing

SETTINGS = {
    "data.classes": 15,
    "data.validation": 0.1,
    "scenario.tasks": 3,
    "model.encoder": "timm/efficientnet_lite0.ra_in1k",
    "model.pyramid": "standard",
    "model.stem": "3x3-pool",
}


class UnitPixels(ErRing):
    """The encoder reads pixels from 0 to 1, as in the authors' code."""

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.net.encoder.encoder.mean.fill_(0)
        self.net.encoder.encoder.std.fill_(255)


class RandomLabels(ErRing):
    """Learns labels that are drawn within each task, so that only a leak could beat chance."""

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.draws = everlearn.RandomStream(setup.seed, "labels")

    def observe(self, batch):
        drawn = torch.randint(5, batch.labels.shape, generator=self.draws.roll())
        return super().observe(replace(batch, labels=5 * batch.task + drawn.to(batch.labels)))


def run(method, settings, preset="split-cifar100"):
    return trial(preset, sys.argv[1], settings, method)


def shared_images():
    """How many test images of the whole stream a learner is ever shown in training."""
    taught, tested = set(), set()

    class Witness(everlearn.Learner):
        def observe(self, batch):
            taught.update(image.cpu().numpy().tobytes() for image in batch.images)
            return {}

        def forward(self, images, task=None):
            tested.update(image.cpu().numpy().tobytes() for image in images)
            return torch.zeros(len(images), self.layout.classes)

    run(Witness, {})
    return f"{len(taught & tested)} of {len(tested)}"


ROWS = {
    "Frozen": ("er-ring", {}),
    "Pixels from 0 to 1": (UnitPixels, {}),
    "Batch norms in training mode": ("er-ring", {"model.train_encoder": "statistics"}),
    "Trained": ("er-ring", {"model.train_encoder": True}),
    "Trained at a tenth of the rate": (
        "er-ring",
        {"model.train_encoder": True, "method.lr": 0.003},
    ),
    "Random labels": (RandomLabels, {}),
    "Trained bottom-up": ("er-ring", {"model.pyramid": "bottom-up", "model.train_encoder": True}),
    "Top-down": ("er-ring", {"model.pyramid": "top-down"}),
    "Top-down, with both of the authors' habits": (
        UnitPixels,
        {"model.pyramid": "top-down", "model.train_encoder": "statistics"},
    ),
}

STEMS = {"data.classes": 15, "data.validation": 0.1, "scenario.tasks": 3, "model.width": 20}

if __name__ == "__main__":
    for stem in ("3x3-pool", "7x7-pool"):
        scores = run("er-ring", STEMS | {"model.stem": stem})["metrics"]
        print(f"ER-Ring at width 20, stem {stem}: {scores['acc']:.1f}", flush=True)
        for method in ("er", "derpp"):
            settings = STEMS | {"model.stem": stem, "method.replay_size": 10}
            scores = run(method, settings, "mufan-table2-cifar100")["metrics"]
            print(f"Task-free {method} at width 20, stem {stem}: {scores['acc']:.1f}", flush=True)
    for name, (method, settings) in ROWS.items():
        print(f"{name}: {run(method, SETTINGS | settings)['metrics']['acc']:.1f}", flush=True)
    print(f"Test images that are also training images: {shared_images()}")
