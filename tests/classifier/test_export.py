import json
import re
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import parts
import pytest
from PIL import Image
from teaching import COLOURS, pairs, photo, tiny

from everlearn import ExportedClassifier, InputError
from everlearn.classifier.export.framing import add_framing
from everlearn.classifier.reading import Framing

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"
CROP = (0.125, 0.25, 0.625, 0.75)


def teach(kind, weights, resnet_weights):
    small = {"data__size": 28}
    timm = {"model__encoder": "test_resnet", "data__size": 28}
    if kind == "ridge":
        return tiny(weights, "ridge", data__crop=CROP, **small)
    if kind == "mufan":
        return tiny(resnet_weights, "mufan", model__width=8, classifier__epochs=1, **timm)
    if kind == "timm":
        return tiny(resnet_weights, **timm)
    return tiny(weights, classifier__fast=kind == "fast", method__depths=[4], **small)


@pytest.fixture(scope="module", params=["slda", "fast", "ridge", "timm", "mufan"])
def exported(request, weights, resnet_weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    classifier = teach(request.param, weights, resnet_weights)
    classifier.learn(pairs("red", "green", "blue"))
    classifier.rename("green", "grün")
    classifier.export(folder / "shop.onnx")
    return classifier, folder / "shop.onnx"


def photos(size):
    return [photo(colour, 99, size) for colour in COLOURS]


def numbers(predictions):
    table = {(each.path, None): each.familiarity for each in predictions}
    return table | {(each.path, g.label): g.confidence for each in predictions for g in each.top}


def assert_same(found, wanted):
    assert [each.label for each in found] == [each.label for each in wanted]
    assert numbers(found) == pytest.approx(numbers(wanted), abs=1e-4)


@pytest.mark.parametrize("resized", [False, True])
def test_the_graph_and_the_model_agree(exported, resized):
    classifier, path = exported
    session = onnxruntime.InferenceSession(path)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert classes == list(classifier.classes)
    cropped = classifier.info()["settings"]["data.crop"]
    images = photos((101, 23) if resized else (56, 56) if cropped else (28, 28))
    # The two resizes can round an occasional pixel differently, and int8 magnifies that.
    tolerance = 1e-4 if not resized else 2e-2 if classifier.info()["fast"] else 2e-3
    probabilities, familiarity = session.run(None, {"images": np.stack(images)})
    for row, wanted in enumerate(classifier.predict(images)):
        assert familiarity[row] == pytest.approx(wanted.familiarity, abs=tolerance)
        by_name = dict(zip(classes, probabilities[row].tolist(), strict=True))
        assert by_name == pytest.approx({g.label: g.confidence for g in wanted.top}, abs=tolerance)


def test_an_exported_classifier_answers_like_its_source(exported):
    classifier, path = exported
    opened, images = ExportedClassifier(path), photos((101, 57))
    assert_same(opened.predict(images), classifier.predict(images))
    assert opened.classes == classifier.classes
    for key in ("method", "encoder_sha256", "views", "fast", "images"):
        assert opened.info()[key] == classifier.info()[key]


def test_the_file_is_valid_and_holds_no_path_of_this_computer(exported, tmp_path_factory):
    classifier, path = exported
    content = path.read_bytes()
    onnx.checker.check_model(content, full_check=True)
    for folder in ("site-packages", ROOT, tmp_path_factory.getbasetemp()):
        assert str(folder).encode() not in content
    assert (b"MatMulInteger" in content) == classifier.info()["fast"]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A model with a crop in pixels and a confidence threshold, exported without the resize."""
    folder = tmp_path_factory.mktemp("tuned")
    # These weights see the photos' noise, so the photos are not near-duplicates.
    classifier = tiny(
        parts.write_weights(folder / "weights"), data__crop=(4, 2, 30, 20), data__white_level=8000
    )
    classifier.learn(pairs("green", numbers=range(30)) + pairs("red", numbers=range(15)))
    classifier.learn([(photo("red", n), "rose") for n in range(30, 45)])
    classifier.tune(0.9)
    path = folder / "shop.onnx"
    classifier.export(path, resize=False)
    return classifier, path


def test_an_export_without_resize_keeps_the_crop_and_the_threshold(tuned):
    classifier, path = tuned
    graph = onnx.load(path).graph
    assert "Resize" not in {node.op_type for node in graph.node}
    assert [side.dim_value for side in graph.input[0].type.tensor_type.shape.dim] == [0, 56, 56, 3]
    images = [photo(colour, n, (40, 30)) for colour in ("red", "green") for n in range(20, 25)]
    wanted = classifier.predict(images, unknown_threshold=1e-9)
    assert {None, "green"} <= {each.label for each in wanted}
    assert_same(ExportedClassifier(path).predict(images, unknown_threshold=1e-9), wanted)


def test_an_export_keeps_the_white_level(tuned, tmp_path):
    classifier, path = tuned
    Image.fromarray(np.full((30, 40), 4000, np.uint16)).save(tmp_path / "deep.png")
    Image.fromarray(np.full((30, 40), 3000, np.uint16)).save(tmp_path / "darker.png")
    assert ExportedClassifier(path).info()["white_level"] == 8000
    assert_same(ExportedClassifier(path).predict(tmp_path), classifier.predict(tmp_path))


def test_the_graph_crops_in_pixels_and_refuses_a_smaller_image():
    text = '<ir_version: 8, opset_import: ["" : 18]> g (float pixels) => (float[n,3,2,2] y)'
    model = onnx.parser.parse_model(text + "{ y = Identity(pixels) }")
    add_framing(model, Framing(2, (3, 1, 5, 3)), resize=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    image = np.arange(60, dtype=np.uint8).reshape(1, 4, 5, 3)
    (found,) = session.run(None, {"images": image})
    assert found.tolist() == image[:, 1:3, 3:5].transpose(0, 3, 1, 2).tolist()
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"images": image[:, :, :4]})


def test_the_commands_and_the_documented_programs_need_no_torch(tmp_path):
    (tmp_path / "shop.onnx").write_bytes((FIXTURES / "export-v2.onnx").read_bytes())
    photo("blue", 99, (64, 48)).save(tmp_path / "photo.jpg")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/onnx.md").read_text(), re.DOTALL)
    lines = [
        "import sys; sys.modules['torch'] = sys.modules['huggingface_hub'] = None",
        *examples,
        "from everlearn.cli import main; main(['predict', 'shop.onnx', 'photo.jpg', '--json'])",
    ]
    command = [sys.executable, "-X", "utf8", "-c", "\n".join(lines)]
    ours, plain, printed = subprocess.check_output(command, cwd=tmp_path, text=True).split("\n", 2)
    (wanted,) = ExportedClassifier(tmp_path / "shop.onnx").predict(tmp_path / "photo.jpg")
    assert ours.split()[0] == plain.split()[0] == wanted.label == "blue"
    assert json.loads(printed) == [asdict(wanted) | {"path": "photo.jpg"}]


@pytest.mark.parametrize("version", [1, 2])
def test_stored_exports_give_their_stored_answers(version, everlearn):
    path = FIXTURES / f"export-v{version}.onnx"
    wanted = json.loads(path.with_suffix(".json").read_text())
    found = ExportedClassifier(path).predict(photos((20, 20)))
    assert [each.label for each in found] == [each["label"] for each in wanted]
    for key in ("confidence", "familiarity"):
        values = [getattr(each, key) for each in found]
        assert values == pytest.approx([each[key] for each in wanted], abs=1e-4)
    assert list(json.loads(everlearn("info", str(path), "--json")[1])["classes"]) == ["red", "blue"]
    assert "blue" in everlearn("info", str(path))[1]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf8(tmp_path):
    path = tmp_path / "caf\udce9.onnx"
    path.write_bytes((FIXTURES / "export-v2.onnx").read_bytes())
    assert ExportedClassifier(path).classes == {"red": 20, "blue": 20}


def test_files_that_cannot_be_used_are_named(tmp_path):
    content = (FIXTURES / "export-v2.onnx").read_bytes()

    def edited(**changes):
        model = onnx.load_from_string(content)
        facts = {each.key: each.value for each in model.metadata_props} | changes
        onnx.helper.set_model_props(model, {key: text for key, text in facts.items() if text})
        return model.SerializeToString()

    cases = [
        (content[:-5000], "cut short"),
        (b"", "not an ONNX file"),
        (edited(format_version="4"), "Upgrade everlearn"),
        (edited(classes=None), "not one that everlearn exported"),
        (edited(classes='["one"]'), "does not match its outputs"),
    ]
    for bad, reason in cases:
        (tmp_path / "bad.onnx").write_bytes(bad)
        with pytest.raises(InputError, match=reason):
            ExportedClassifier(tmp_path / "bad.onnx")
    with pytest.raises(InputError, match=r"Cannot read .*missing"):
        ExportedClassifier(tmp_path / "missing.onnx")


def test_a_model_file_cannot_be_overwritten_by_mistake(tuned, tmp_path):
    with pytest.raises(InputError, match=r"must end in \.onnx"):
        tuned[0].export(tmp_path / "shop.safetensors")
