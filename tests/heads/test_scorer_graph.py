import numpy as np
import onnx
import onnxruntime
import pytest
from made_up_embeddings import METHODS, around, teach, things

from everlearn.classifier.export.scorer import scorer_graph


def assert_equal_answers(scorer, asked):
    graph = scorer_graph(scorer)
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    found = session.run(["probabilities", "familiarity"], {"embeddings": asked.astype(np.float32)})
    for each, expected in zip(found, scorer(asked), strict=True):
        np.testing.assert_allclose(each, expected, atol=3e-5, equal_nan=False, strict=True)


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
@pytest.mark.parametrize(
    ("classes", "count", "spread"), [(1, 1, 1), (1, 9, 1), (3, 1, 1), (4, 12, 1), (2, 20, 0.03)]
)
def test_the_graph_answers_as_the_scorer_does(method, classes, count, spread):
    scorer = teach(*around(things(classes), count, spread, seed=1), method).scorer
    asked = [around(things(classes + 1), 4, each, seed=2)[0] for each in (spread, 0.3, 2)]
    assert_equal_answers(scorer, np.concatenate(asked))


def test_classes_that_tie():
    embeddings = around(things(1), 5, 1, seed=1)[0]
    scorer = teach(np.tile(embeddings, (2, 1)), np.repeat([0, 1], 5)).scorer
    assert_equal_answers(scorer, around(things(1), 4, 1, seed=2)[0])
