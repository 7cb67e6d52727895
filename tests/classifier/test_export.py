import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from teaching import COLOURS, pairs, photo, tiny, write_weights

from everlearn import Classifier, InputError

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module", params=["slda", "ridge", "mufan"])
def exported(request, weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    if request.param == "slda":
        vit = write_weights(folder / "vit", "test_vit")
        classifier = tiny(vit, model__encoder="test_vit", method__depths=[4])
    elif request.param == "ridge":
        classifier = tiny(weights, "ridge")
    else:
        settings = {"model.encoder": "test_resnet", "model.encoder_weights": weights}
        settings |= {"model.width": 8, "data.size": 32, "classifier.epochs": 1}
        classifier = Classifier("mufan", settings=settings)
    classifier.learn(pairs("red", "green", "blue"))
    classifier.rename("green", "grün")
    classifier.export(folder / "shop.onnx")
    return classifier, folder / "shop.onnx"


# At other sizes the two resizes can round an occasional pixel differently.
@pytest.mark.parametrize(("size", "tolerance"), [((32, 32), 1e-4), ((101, 23), 2e-3)])
def test_onnx_and_torch_agree(exported, size, tolerance):
    classifier, path = exported
    session = onnxruntime.InferenceSession(path)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert classes == list(classifier.classes)
    images = [photo(colour, 99, size) for colour in COLOURS]
    probabilities, familiarity = session.run(None, {"images": np.stack(images)})
    for row, wanted in enumerate(classifier.predict(images)):
        assert familiarity[row] == pytest.approx(wanted.familiarity, abs=tolerance)
        by_name = dict(zip(classes, probabilities[row].tolist(), strict=True))
        assert by_name == pytest.approx({g.label: g.confidence for g in wanted.top}, abs=tolerance)


def test_the_documented_server_needs_no_torch(exported):
    classifier, path = exported
    photo("blue", 99, (64, 48)).save(path.parent / "photo.jpg")
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / "onnx.md").read_text(), re.DOTALL)
    script = f"import sys; sys.modules['torch'] = None\n{example}"
    command = [sys.executable, "-X", "utf8", "-c", script]
    printed = subprocess.check_output(command, cwd=path.parent, encoding="utf-8")
    (wanted,) = classifier.predict(path.parent / "photo.jpg")
    assert printed.split()[0] == (wanted.label or "unknown")


def test_the_file_holds_no_path_of_this_computer(exported):
    content = exported[1].read_bytes()
    assert b"site-packages" not in content
    assert str(DOCS.parent).encode() not in content


def test_a_model_file_cannot_be_overwritten_by_mistake(exported, tmp_path):
    with pytest.raises(InputError, match=r"must end in \.onnx"):
        exported[0].export(tmp_path / "shop.safetensors")
