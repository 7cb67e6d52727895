"""Why a model gave an answer: the nearest taught images, and where the evidence lies."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from everlearn.classifier.models.closed_form import ClosedFormModel
from everlearn.classifier.reading import Framing, unlabelled
from everlearn.classifier.results import Neighbour, Prediction
from everlearn.classifier.upkeep.similarity import nearest
from everlearn.core.errors import InputError
from everlearn.data.sources import Item

_CELLS = 16
_PICTURE_PIXELS = 768
_HEAT = np.array([[255, 40, 0], [255, 235, 60]], dtype=np.float32)


@dataclass(frozen=True)
class Explanation:
    prediction: Prediction
    label: str
    """The class that the heat map shows the evidence for."""
    neighbours: list[Neighbour]
    heat_map: list[list[float]]
    """Rows from the top, from 0 to 1. It covers the crop, if the model has one."""
    crop: tuple[float, ...] | None = None
    white_level: float | None = None

    def picture(self, image: Any) -> Image.Image:
        """The explained image, dimmed, and glowing where the evidence is."""
        region = Framing(_PICTURE_PIXELS, self.crop, self.white_level).region(
            one_item(image), _PICTURE_PIXELS
        )
        zoom = _PICTURE_PIXELS / max(region.size)
        size = max(1, round(zoom * region.width)), max(1, round(zoom * region.height))
        grid = Image.fromarray(np.array(self.heat_map, dtype=np.float32))
        heat = np.asarray(grid.resize(size, Image.Resampling.BICUBIC)).clip(0, 1)[..., None]
        pixels = np.asarray(region.resize(size, Image.Resampling.BICUBIC)) * (0.55 + 0.45 * heat)
        colour = _HEAT[0] + heat * (_HEAT[1] - _HEAT[0])
        return Image.fromarray((pixels + 0.55 * heat * (colour - pixels)).astype(np.uint8))


def one_item(image: Any) -> Item:
    items = unlabelled(image)
    if len(items) != 1:
        raise InputError(f"explain takes one image, and was given {len(items):,}.")
    return items[0]


def explain(
    model: ClosedFormModel, item: Item, label: str | None, neighbours: int, top: int, heat_map: bool
) -> Explanation:
    pixels = model.spec.framing.pixels(item)[None].copy()
    embedding = model.encoding(pixels)
    probabilities, familiarity = model.scorer(embedding)
    scores = probabilities.numpy(), familiarity.numpy()
    (prediction,) = model.predictor.answers([item.name], scores, top)
    label = label or prediction.top[0].label
    heat = _evidence(model, pixels, model.index.classes.index(label)).tolist() if heat_map else []
    near = nearest(model, embedding[0], neighbours)
    return Explanation(
        prediction, label, near, heat, model.spec.data.crop, model.spec.data.white_level
    )


def _evidence(model: ClosedFormModel, pixels: np.ndarray, label: int) -> Tensor:
    """A class activation map: what each place adds to the logit, beyond a typical place."""
    embedder, heat = model.encoding.embedder, torch.zeros(_CELLS, _CELLS)
    if not embedder.shows_maps:
        return heat
    with torch.inference_mode(False), torch.enable_grad():
        x = embedder.standardise(torch.from_numpy(pixels).to(model.device).float())
        last, maps = embedder.maps(x)
        inputs = [each.requires_grad_() for each in (last, *maps.values())]
        parts = [F.normalize(part, dim=1) for part in embedder.parts_from(x, last, maps)]
        logit = model.scorer.logits(torch.cat(parts, 1).cpu())[0, label]
        if not logit.requires_grad:  # the edges view alone reads no map
            return heat
        grads = torch.autograd.grad(logit, inputs, allow_unused=True)
    # An image of one colour shows what the encoder does with a place whatever is there.
    blank_last, blank = embedder.maps(x.flatten(2).median(2).values[..., None, None].expand_as(x))
    for each, empty, grad in zip(inputs, (blank_last, *blank.values()), grads, strict=True):
        # A transformer's last features are tokens, and only its class token is read.
        if grad is not None and each.ndim == 4:
            content = each.detach() - empty
            content -= content.flatten(2).median(2).values[..., None, None]
            added = (grad * content).sum(1, keepdim=True).relu().cpu() * content[0, 0].numel()
            heat += F.interpolate(added, _CELLS, mode="bilinear", antialias=True)[0, 0]
    # An object's outline gathers heat, so a narrow blur would leave the peak just outside it.
    heat = F.avg_pool2d(heat[None], 5, 1, 2)[0]
    return heat / heat.max().clamp(min=1e-12)
