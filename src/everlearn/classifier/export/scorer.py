"""A `Scorer` as an ONNX graph, of plain operators that OpenCV and TensorRT also know."""

import numpy as np
from onnx import ModelProto

from everlearn.encoders.graph import Graph, Value
from everlearn.heads.familiarity import KIN_SPREAD, LOGISTIC, SHARPNESS, TINY, UNDER_ONE
from everlearn.heads.scorer import Scorer
from everlearn.heads.solution import noise_factor


def scorer_graph(scorer: Scorer) -> ModelProto:
    """From "embeddings" to "probabilities" and "familiarity"."""
    graph, sums, familiarity = Graph("scorer"), scorer.sums, scorer.calibration.familiarity
    classes, widths = len(sums.counts), list(sums.widths.values())
    embeddings = graph.input("embeddings", ["batch", sum(widths)])

    # About the centre of the classes, because float32 cannot afford a large common part.
    views, terms = [], []
    shift = scorer.fusion.shift.sum(0)
    for solution, part, end, scale in zip(
        sums.solutions, sums.views.values(), np.cumsum(widths), scorer.fusion.scale, strict=True
    ):
        means = part.sums / sums.counts[:, None]
        columns = embeddings.slice(int(end) - len(part.projection), int(end), axis=1)
        features = _features(columns, part.projection) - means.mean(0)
        weight, bias = solution.linear()
        terms.append(features @ (weight * scale))
        shift = shift + (means.mean(0) @ weight + bias) * scale
        views.append((features, means - means.mean(0), solution.whitener))
    logits = sum(terms[1:], terms[0]) + shift

    best = _first_maximum(logits, classes)
    distances = []
    for features, means, whitener in views:
        residuals = (features - best @ means) @ whitener
        distances.append((residuals * residuals).sum(1, keepdims=True))
    noise = best @ noise_factor(sums.counts)[:, None]
    weights, usual, spreads, slopes, ceiling = familiarity.strangeness
    logs = graph.node("Log", graph.concat(distances, 1) / noise + TINY) - usual

    distance = _log_sum_exp(logs * (SHARPNESS / spreads) + np.log(weights))
    best_logit = _at_most(logits.max(1, keepdims=True), float(ceiling))
    strangeness = distance * (slopes[0] / SHARPNESS) + best_logit * slopes[1]
    centre, spread = best @ familiarity.centres[:, None], best @ familiarity.spreads[:, None]
    kin = best @ (familiarity.kin - usual[0])[:, None]
    excesses = [(strangeness - centre) / spread, (logs.slice(0, 1, axis=1) - kin) / KIN_SPREAD]
    excess = graph.concat(excesses, 1).max(1, keepdims=True)
    familiar = graph.node("Sigmoid", excess * -LOGISTIC) * UNDER_ONE

    remoteness = graph.node("Exp", _at_most(logs @ (weights[:, None] / 2), 0))
    doubt = (best @ scorer.doubts[:, None]) * remoteness
    probabilities = _capped(graph.node("Softmax", logits, axis=1), doubt, classes)
    graph.output("probabilities", probabilities, ["batch", classes])
    graph.output("familiarity", familiar.reshape(-1), ["batch"])
    return graph.model()


def _features(columns: Value, projection: np.ndarray) -> Value:
    if not projection.size:
        return columns
    random = columns.graph.node("Relu", columns @ projection).unit()
    length = (columns * columns).sum(1, keepdims=True).sqrt()
    return columns.graph.concat([columns, random * length], 1)


def _first_maximum(logits: Value, classes: int) -> Value:
    """One-hot, without the integer operators that some runtimes lack."""
    graph = logits.graph
    gaps = logits.max(1, keepdims=True) - logits
    ranks = graph.node("Relu", 1 - _at_most(gaps, 1) * 1e30) * np.arange(classes, 0, -1)
    return graph.node("Relu", ranks - ranks.max(1, keepdims=True) + 1)


def _log_sum_exp(terms: Value) -> Value:
    largest = terms.max(1, keepdims=True)
    total = terms.graph.node("Exp", terms - largest).sum(1, keepdims=True)
    return terms.graph.node("Log", total) + largest


def _capped(probabilities: Value, doubt: Value, classes: int) -> Value:
    even = 1 / classes
    lead = probabilities.graph.node("Relu", probabilities.max(1, keepdims=True) - even - TINY)
    kept = _at_most((1 - doubt) * (1 - even) / (lead + TINY), 1)
    return kept * probabilities + (1 - kept) * even


def _at_most(values: Value, limit: float) -> Value:
    return values.graph.node("Min", values, np.array([limit], np.float32))
