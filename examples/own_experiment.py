"""A method, a backbone, a stream and an optimiser of one's own, in a report beside `er`.

Run it with `python examples/own_experiment.py`. Stop it at any time: it resumes.
"""

from pathlib import Path
from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import Subset, TensorDataset

import everlearn
from everlearn import Batch

FEATURES = 64
SETTINGS = {
    "model.backbone": "small-cnn",
    "method.optimizer": "adamw",
    "method.lr": 0.003,
    "method.weight_decay": 0.01,
    "method.updates": 2,
    "method.augment": False,
    "budget.images": 100,
}


@everlearn.register_backbone("small-cnn")
def small_cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, FEATURES),
        nn.ReLU(),
    )


class Redraw(everlearn.ReplayLearner):
    """Replay, with a decoder that must redraw each image from its features."""

    class Config(everlearn.ReplayLearner.Config):
        memory_size: int = 200
        """Images kept in all."""
        redraw_weight: float = 1.0
        """Weight of the decoder's loss."""

    def __init__(self, config: Any, setup: Any) -> None:
        super().__init__(config, setup)
        self.decoder = nn.Linear(FEATURES, 3 * setup.image_size**2)

    def build_memory(self) -> Any:
        return self.reservoir(self.config.memory_size)

    def observe(self, batch: Batch) -> dict[str, Tensor]:
        for _ in self.updates(batch):
            past = self.memory.sample(self.config.replay_size)
            both = Batch(
                torch.cat([batch.images, past.images]), torch.cat([batch.labels, past.labels])
            )
            (features,) = self.net.features_groups(both.images)
            error = F.mse_loss(self.decoder(features), both.images.flatten(1) / 255)
            losses = self.step(
                {
                    "classify": self.cross_entropy(self.net.head(features), both),
                    "redraw": self.config.redraw_weight * error,
                }
            )
        self.memory.add(batch)
        return losses


def digit_stream() -> everlearn.Stream:
    """Round digits, then straight ones, then the rest."""
    digits = load_digits()
    images = (torch.tensor(digits.images) * 15).to(torch.uint8)[:, None]
    dataset = TensorDataset(images, torch.tensor(digits.target))

    def tasks(rows: range) -> list[Subset]:
        groups = [(0, 6, 8, 9), (1, 4, 7), (2, 3, 5)]
        return [Subset(dataset, [r for r in rows if digits.target[r] in g]) for g in groups]

    train, test = tasks(range(600)), tasks(range(1500, len(dataset)))
    return everlearn.Stream.from_datasets(train, test, name="digit-shapes")


def run(method: Any, seed: int, out: Path, callback: Any = None) -> dict[str, Any]:
    return everlearn.run(
        method=method,
        data=digit_stream(),
        scenario="class-incremental",
        seed=seed,
        settings=SETTINGS,
        out=out,
        callback=callback,
        quiet=True,
    )


def main(folder: Path = Path("runs/own"), seeds: int = 3) -> None:
    for seed in range(seeds):
        run(Redraw, seed, folder / f"redraw-{seed}")
        run("er", seed, folder / f"er-{seed}")
    for row in everlearn.report(folder, out=folder / "report.md", against="er"):
        print(f"{row['label']}: ACC {row['acc']:.1f} ({row['acc_diff']:+.1f} against er)")


if __name__ == "__main__":
    main()
