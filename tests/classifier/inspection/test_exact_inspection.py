"""However a model came by its images, it inspects like one that was taught them at once."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from parts import PRODUCTS, defective, good, inspector, part, pin

from everlearn import Classifier, ExportedClassifier, InputError
from everlearn.classifier.export import inspection
from everlearn.heads import patches

POOL = good(*PRODUCTS, numbers=range(6))
PROBES = [part("brick", 99), defective("moss", 99), part("slate", 99)]
lessons = st.lists(st.sets(st.sampled_from(range(len(POOL))), min_size=1), min_size=2, max_size=3)


def taught(weights, *lessons):
    classifier = inspector(weights)
    for lesson in lessons:
        classifier.learn([POOL[number] for number in lesson])
    return classifier


def verdicts(classifier):
    """Against each product in turn, so that a close call between products plays no part."""
    return {
        name: [
            classifier.explain(each, label=name, neighbours=0).prediction.anomaly for each in PROBES
        ]
        for name in classifier.classes
    }


@pytest.fixture(autouse=True)
def a_choice_of_images(monkeypatch):
    for module in (patches, inspection):
        monkeypatch.setattr(module, "COMPARED", 3)
    monkeypatch.setattr(patches, "VARIED", 2)


@settings(max_examples=6)
@given(lessons=lessons)
def test_order_merge_undo_and_forget(weights, tmp_path_factory, lessons):
    everything, last = set().union(*lessons), lessons[-1]
    wanted = verdicts(taught(weights, sorted(everything, reverse=True)))
    in_turn = taught(weights, *lessons)
    assert verdicts(in_turn) == wanted
    assert verdicts(taught(weights, last).merge(taught(weights, *lessons[:-1]))) == wanted

    in_turn.undo()
    assert verdicts(in_turn) == verdicts(taught(weights, set().union(*lessons[:-1])))
    in_turn.redo()
    file = tmp_path_factory.mktemp("exact") / "line.everlearn"
    in_turn.save(file)
    reopened = Classifier.shared(file)
    assert verdicts(reopened) == wanted

    gone = POOL[min(last)][0]
    reopened.forget(images=[gone])
    if rest := everything - {min(last)}:
        assert verdicts(reopened) == verdicts(taught(weights, rest))


@pytest.mark.parametrize(
    "more",
    [{}, {"classifier__fast": True, "data__crop": (0.125, 0, 1, 0.875)}],
    ids=["float", "fast"],
)
def test_the_export_agrees(weights, tmp_path, more):
    classifier, file = inspector(weights, **more), tmp_path / "line.onnx"
    classifier.learn(good("brick", "moss") + good("slate", numbers=range(2)))
    classifier.tune_rejects(0.1, label="moss")
    classifier.export(file)
    onnx.checker.check_model(file, full_check=True)
    sizes = [(64, 64), (200, 48), (36, 90), (8, 400), (700, 500)]
    images = PROBES + [defective("moss", 5, size) for size in sizes] + [pin(0, 130)]
    wanted = classifier.predict(images)
    assert {each.defective for each in wanted} == {True, False}
    for found, own in zip(ExportedClassifier(file).predict(images), wanted, strict=True):
        assert (found.label, found.defective) == (own.label, own.defective)
        assert found.anomaly == pytest.approx(own.anomaly, abs=1e-4)
        assert [spot.box for spot in found.spots] == [spot.box for spot in own.spots]

    # The graph's own resize rounds an occasional pixel differently, and int8 magnifies that.
    session = onnxruntime.InferenceSession(file)
    assert json.loads(session.get_modelmeta().custom_metadata_map["format_version"]) == 3
    for image, own in zip(images, wanted, strict=True):
        *_, (anomaly,), (anomalies,) = session.run(None, {"images": np.asarray(image)[None]})
        assert anomaly == pytest.approx(own.anomaly, rel=0.05)
        assert anomalies.shape == np.shape(classifier.explain(image, neighbours=0).heat_map)
    with pytest.raises(InputError):
        classifier.export(file, resize=False)
