"""The part of an exported graph that inspects: `heads/patches.py` in ONNX, for one image."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from onnx import ModelProto

from everlearn.classifier.export.exported import ANOMALY_OUTPUTS
from everlearn.encoders.graph import Graph, Value
from everlearn.heads.patches import COMPARED, NEIGHBOURS, RIDGE, WORST, key_step

if TYPE_CHECKING:
    from everlearn.classifier.inspection.model import InspectingModel


def inspection_graph(classifier: ModelProto, model: InspectingModel) -> ModelProto:
    """The classifier's graph, with the inputs of a `Detail` and the anomaly's two outputs added."""
    graph, encoder = Graph("inspection"), model.patch_encoder
    patches, covers = encoder.add_to_graph(graph)

    best = graph.node("ArgMax", Value(graph, "probabilities"), axis=1, keepdims=0)
    memory = _memory(model, Value(graph, "embeddings"), best).reshape(-1, encoder.width).unit()
    limits = np.array([model.limit(name) for name in model.classes], np.float32)
    anomalies = _patch_scores(patches, memory) / graph.node("Gather", limits, best)
    worst, _ = graph.node_with_outputs(2, "TopK", anomalies, [WORST])
    anomaly, anomaly_map = ANOMALY_OUTPUTS
    graph.output(anomaly, worst.mean(0, keepdims=True), [1])
    on_map = (covers.cast(np.float32) * anomalies).max(2)
    graph.output(anomaly_map, graph.node("Unsqueeze", on_map, [0]), [1, "rows", "columns"])

    added = graph.model().graph
    for part in ("node", "initializer", "input", "output"):
        getattr(classifier.graph, part).extend(getattr(added, part))
    return classifier


def _memory(model: InspectingModel, embeddings: Value, best: Value) -> Value:
    """The kept patches of the best class's images that this one is compared with."""
    graph, memories = best.graph, [product.memory for product in model.products.values()]
    counts = np.array([len(each.kept) for each in memories], np.int64)
    start = graph.node("Gather", counts.cumsum() - counts, best)
    end = graph.node("Gather", counts.cumsum(), best)
    keys = graph.node("Slice", np.concatenate([each.keys for each in memories]), start, end, [0])
    width = model.embedder.encoding.width
    key = graph.node("Slice", embeddings, [0], [width], [1], [key_step(width)]).unit()
    count = graph.node("Gather", np.minimum(counts, COMPARED), best)
    bonus = graph.node("Slice", np.concatenate([each.bonus for each in memories]), start, end, [0])
    preference = (keys @ key.transpose(1, 0)).reshape(-1) + bonus
    _, nearest = graph.node_with_outputs(2, "TopK", preference, count)
    kept = np.stack([patches for each in memories for patches in each.kept])
    return graph.node("Gather", kept, graph.node("Add", nearest, start)).cast(np.float32)


def _patch_scores(patches: Value, memory: Value) -> Value:
    """ONNX solves no equations, so the neighbours are eliminated from the Gram matrix in turn."""
    graph = patches.graph
    _, nearest = graph.node_with_outputs(2, "TopK", patches @ memory.transpose(1, 0), [NEIGHBOURS])
    rows = graph.concat([graph.node("Gather", memory, nearest), patches.reshape(0, 1, -1)], axis=1)
    gram = rows @ rows.transpose(0, 2, 1) + np.diag([RIDGE] * NEIGHBOURS + [0])
    for _ in range(NEIGHBOURS):
        first, rest = gram.slice(0, 1, axis=1), gram.slice(1, None, axis=1)
        multiples = rest.slice(0, 1, axis=2) / first.slice(0, 1, axis=2)
        gram = (rest - multiples * first).slice(1, None, axis=2)
    return gram.reshape(-1)
