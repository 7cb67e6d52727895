"""How alike two images are, in the views that matter to a model."""

import torch
from torch import Tensor
from torch.nn import functional as F

from everlearn.classifier.models.closed_form import ClosedFormModel
from everlearn.classifier.results import Neighbour

_ROWS_AT_ONCE = 4096


def _unit_vectors(model: ClosedFormModel, embeddings: Tensor, centre: Tensor) -> Tensor:
    """Their inner product is the weighted mean of the views' cosines about `centre`."""
    views = (embeddings.float() - centre).split(list(model.heads.widths.values()), 1)
    pairs = zip(views, model.view_weights.values(), strict=True)
    return torch.cat([F.normalize(view, dim=1) * weight**0.5 for view, weight in pairs], 1)


def _taught_mean(model: ClosedFormModel) -> Tensor:
    sums = [model.heads[view].sums.sum(0)[:width] for view, width in model.heads.widths.items()]
    return (torch.cat(sums) / (model.counts.sum() + 1)).float()  # 1 keeps a lone image off it


def nearest(model: ClosedFormModel, embedding: Tensor, count: int) -> list[Neighbour]:
    centre = _taught_mean(model)
    query = _unit_vectors(model, embedding[None], centre)[0]
    batches = model.embeddings.split(_ROWS_AT_ONCE)
    cosines = torch.cat([_unit_vectors(model, batch, centre) @ query for batch in batches])
    values, positions = cosines.topk(min(count, len(cosines)))
    rows = [model.index.rows[position] for position in positions.tolist()]
    return [
        Neighbour(row.id, row.name, row.label, value)
        for row, value in zip(rows, values.tolist(), strict=True)
    ]
