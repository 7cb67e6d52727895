"""Leave-one-group-out cross-validation, in closed form.

Taking a group of images out of a class changes a head's metric by a matrix of low rank, so
Woodbury's identity gives their scores without solving again. Only the shrinkage stays as it was.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from everlearn.nn.closed_form.head import SolvedHead

_ROWS_AT_ONCE = 1024


def batches_of_groups(groups: Tensor, class_sizes: Tensor) -> Iterator[Tensor]:
    """Row numbers shaped (group, member). A group that is its whole class cannot be left out."""
    order = groups.argsort(stable=True)
    sizes = groups.bincount()[groups[order]]
    for size in sizes.unique().tolist():
        rows = order[(sizes == size) & (class_sizes[order] > size)].view(-1, size)
        if len(rows):
            yield from rows.split(max(1, _ROWS_AT_ONCE // size))


def leave_out(head: SolvedHead, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's scores and squared distances for every class, had its group not been taught.

    `embeddings` are (group, member, width), and `labels` number the classes that have images.
    """
    solved, (groups, size) = head.solve(), embeddings.shape[:2]
    features = head.features(embeddings.flatten(0, 1).double()).unflatten(0, (groups, size))
    own = solved.means[labels, None]
    residuals = features - own
    # All that changes lies in the span of a group's residuals and its class's mean.
    basis = torch.cat([residuals, own], 1)
    duals = torch.cat([residuals @ solved.inverse, solved.duals[labels, None]], 1)
    gram, with_means = duals @ basis.mT, duals @ solved.means.T

    left = solved.counts[labels] - size
    old_mean = torch.eye(size + 1, dtype=torch.float64)[-1].expand(groups, -1)
    new_mean = old_mean + (old_mean - 1) / left[:, None]
    removed = solved.metric.means_share * (_outer(old_mean) - _outer(new_mean))
    removed[:, :size, :size] += solved.metric.scatter_share * (
        torch.eye(size) + 1 / left[:, None, None]
    )
    woodbury = torch.linalg.inv(torch.eye(size + 1) - gram @ removed)
    new_gram, new_with_means = woodbury @ gram, woodbury @ with_means
    norms = solved.norms + (with_means * (removed @ new_with_means)).sum(1)

    images = new_gram[:, :size] + new_gram[:, size:]  # an image is its residual plus the mean
    lengths = images.diagonal(dim1=1, dim2=2) + images[:, :, size]
    inner = new_with_means[:, :size] + new_with_means[:, size:]
    counts, each = solved.counts.repeat(groups, 1), torch.arange(groups)
    inner[each, :, labels] = (images * new_mean[:, None]).sum(2)
    norms[each, labels] = (new_gram * _outer(new_mean)).sum((1, 2))
    counts[each, labels] = left

    scores = head.score(inner, norms[:, None], counts[:, None], solved.noise)
    distances = (lengths[..., None] - 2 * inner + norms[:, None]) / noise_factor(counts[:, None])
    return (scores - scores.mean(2, keepdim=True)).flatten(0, 1), distances.flatten(0, 1)


def noise_factor(counts: Tensor) -> Tensor:
    """A mean of few images is itself noisy, which lengthens squared distances to it this much."""
    return 1 + 1 / counts


def _outer(vectors: Tensor) -> Tensor:
    return vectors[:, :, None] * vectors[:, None]
