"""The base of replay methods that predict by the nearest class mean of their stored images."""

import torch
from torch import Tensor
from torch.nn import functional as F

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.learner.sgd import MemorySize, ReplayLearner
from everlearn.memory.reservoir import Reservoir
from everlearn.nn.cached import CachedWeights
from everlearn.nn.network import evaluating

_IMAGES_AT_ONCE = 100
_LOGIT_SCALE = 10  # changes no answer, but makes a softmax over the logits usable
_NO_MEAN = -2.0  # below every cosine


class NearestMeanLearner(ReplayLearner, CachedWeights):
    """A subclass's `observe` must end with `remember(batch)`, which also outdates the means."""

    class Config(ReplayLearner.Config):
        memory_size: MemorySize = 1000
        """Images kept in all, in a reservoir. Their class means are the classifier."""

    def build_memory(self) -> Reservoir:
        return self.reservoir(self.config.memory_size)

    def grow(self, layout: Layout) -> None:
        super().grow(layout)
        self._derived.clear()

    def remember(self, batch: Batch) -> None:
        self.memory.add(batch)
        self._derived.clear()

    def embed(self, images: Tensor) -> Tensor:
        """Features, shaped (image, expert, feature). Each expert has class means of its own."""
        return self.net.features_groups(images)[0][:, None]

    def forward(self, images: Tensor, task: int | None = None) -> Tensor:
        # For unit vectors, the highest mean cosine is the lowest mean squared distance.
        with evaluating(self.net):
            means, stored = self.derive("means", self._class_means)
            features = F.normalize(self.embed(images), dim=2)
        cosines = torch.einsum("ief,cef->ic", features, means) / features.shape[1]
        return self.within(_LOGIT_SCALE * cosines.masked_fill(~stored, _NO_MEAN), task)

    def _class_means(self) -> tuple[Tensor, Tensor]:
        """Each class's unit-length mean of unit-length features, and which classes have one."""
        past = self.memory.read(self.memory.filled())
        parts = past.images.split(_IMAGES_AT_ONCE)
        features = F.normalize(torch.cat([self.embed(images) for images in parts]), dim=2)
        members = past.labels == torch.arange(self.layout.classes).to(past.labels)[:, None]
        sums = torch.einsum("ci,ief->cef", members.to(features), features)
        return F.normalize(sums, dim=2), members.any(1)
