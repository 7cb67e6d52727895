"""From an empty model to a false reject that is mended."""

import io

import parts
import pytest
from serving import in_thread

from everlearn import Classifier
from everlearn.live.exported import ExportedFile
from everlearn.server.service import Service


def encoded(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_a_reject_shows_its_spot_goes_to_review_and_can_be_marked_good(path, tmp_path):
    settings = parts.settings(parts.write_weights(tmp_path / "weights.safetensors"))
    stained = encoded(parts.defective("brick", 50))
    with in_thread(Service(Classifier.shared(path, defaults=settings), path)) as line:
        assert line.ok("POST", "/inspect")["kind"] == "inspect"
        assert line.ok("GET", "/status")["inspect"]
        files = [("f", (f"{n}.png", encoded(parts.part("brick", n)))) for n in range(12)]
        line.ok("POST", "/learn?label=brick", files=files)

        (good,) = line.ok("POST", "/predict?keep=false", content=encoded(parts.part("brick", 50)))
        assert (good["defective"], good["spots"]) == (False, [])
        found = line.ok("POST", "/explain?name=stained", content=stained)["prediction"]
        left, top, right, bottom = found["spots"][0]["box"]
        assert (found["defective"], left < 0.625 < right, top < 0.375 < bottom) == (True,) * 3

        (exported := tmp_path / "line.onnx").write_bytes(line.get("/model.onnx").content)
        with in_thread(Service(ExportedFile(exported), exported)) as replica:
            (answer,) = replica.ok("POST", "/predict", content=stained)
        assert answer["anomaly"] == pytest.approx(found["anomaly"], rel=0.02)

        (group,) = line.ok("GET", "/review")
        (kept,) = group["images"]
        assert (group["kind"], group["suggested"]) == ("defective", "brick")
        assert kept["prediction"] == found
        taught = line.ok("POST", "/review/label", json={"images": [kept["id"]], "label": "brick"})
        assert not line.ok("POST", "/predict", content=stained)[0]["defective"]
        line.undo(taught)
        assert line.kept()["stained"]["kind"] == "defective"

        line.ok("POST", "/tune", json={"false_rejects": 0.2})
        assert line.ok("GET", "/info")["thresholds"]["brick"]["false_rejects"] == 0.2
        assert line.ok("GET", "/evaluate")["good"] == len(line.ok("GET", "/audit")) == 12


def test_a_model_with_images_cannot_start_inspecting(shop):
    assert shop.refusal("POST", "/inspect") == (400, "cannot_edit")
