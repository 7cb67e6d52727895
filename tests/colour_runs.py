"""Runs of a tiny method on flat colours, whose right answers are known."""

import torch
from PIL import Image, ImageColor

import everlearn
from everlearn.core import flops
from everlearn.core.state import append

COLOURS = ["blue", "cyan", "lime", "magenta", "red", "yellow"]


class Means(everlearn.Learner):
    """The nearest mean colour. Each image costs `method.cost` FLOPs."""

    class Config(everlearn.Learner.Config):
        cost: int = 3

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.register_buffer("sums", torch.zeros(0, 3))
        self.register_buffer("counts", torch.zeros(0, 1))

    def grow(self, layout):
        new = layout.classes - self.layout.classes
        append(self.sums, torch.zeros(new, 3))
        append(self.counts, torch.zeros(new, 1))
        super().grow(layout)

    def observe(self, batch):
        self.sums.index_add_(0, batch.labels, batch.images[:, :, 0, 0].float())
        self.counts.index_add_(0, batch.labels, torch.ones(len(batch), 1))
        flops.count(self.config.cost * len(batch))
        return {"nothing": torch.zeros(())}

    def forward(self, images, task=None):
        means = self.sums / self.counts.clamp(min=1)
        return self.within(-torch.cdist(images[:, :, 0, 0].float(), means), task)


def pairs(names, each=4, shade=1.0):
    """(image, label) pairs. A second pixel makes each image different."""
    found = []
    for name in names:
        for number in range(each):
            colour = tuple(round(shade * value) for value in ImageColor.getrgb(name))
            found.append((Image.new("RGB", (8, 8), colour), name))
            found[-1][0].putpixel((7, 7), (number, 0, 0))
    return found


def write_folders(folder, data):
    for number, (image, name) in enumerate(data):
        (folder / name).mkdir(parents=True, exist_ok=True)
        image.save(folder / name / f"{number}.png")


def run(data, out, method=Means, scenario="class-incremental", callback=None, **settings):
    dotted = {key.replace("__", "."): value for key, value in settings.items()}
    arguments = {"scenario": scenario, "settings": dotted, "callback": callback, "quiet": True}
    return everlearn.run(method=method, data=data, out=out, **arguments)
