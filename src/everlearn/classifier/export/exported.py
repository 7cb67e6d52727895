"""An exported model that answers like the classifier it came from, without torch or a network."""

import copy
import json
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from everlearn.classifier.inspection.inspector import Inspector, Look
from everlearn.classifier.predicting import Predictor, Predicts, Scores
from everlearn.classifier.reading import Framing
from everlearn.core.errors import InputError
from everlearn.core.folders import user_path
from everlearn.core.versions import require_version
from everlearn.encoders.patches import Detail
from everlearn.encoders.session import Session

FORMAT_VERSION, VERSION_WITHOUT_INSPECTION = 3, 2
OUTPUTS = ["probabilities", "familiarity"]
ANOMALY_OUTPUTS = ["anomaly", "anomaly_map"]

_KEYS = {
    *("format_version", "classes", "input_size", "crop", "white_level", "resizes", "info"),
    *("unknown_threshold", "confidence_threshold"),
}


class ExportedClassifier(Predicts):
    """A file that `Classifier.export` wrote. Any number of threads may use it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = user_path(path)
        self._session, facts = _open(path)
        self._facts = facts
        crop = facts["crop"] and tuple(facts["crop"])
        self._framing = Framing(facts["input_size"], crop, facts["white_level"], _detail(facts))
        if (crop and facts["resizes"]) or self._framing.detail:
            from everlearn.classifier.export.framing import for_framed_images

            self._session = Session(for_framed_images(path.read_bytes(), self._framing))

    @property
    def classes(self) -> dict[str, int | None]:
        """Each class and its number of taught images, which a file of version 1 does not know."""
        return dict(self._facts["info"]["classes"])

    def info(self) -> dict[str, Any]:
        """What the classifier's `info` gave, as far as the file has it."""
        own = {key: value for key, value in self._facts.items() if key != "info"}
        return copy.deepcopy(
            self._facts["info"] | own | {"classes": self.classes, "editable": False}
        )

    @property
    def _predictor(self) -> Predictor:
        facts = self._facts
        parts = facts["classes"], self._framing, self._score, facts["confidence_threshold"]
        if self._framing.detail:
            return Inspector(*parts, look=partial(look_with, self._session))
        return Predictor(*parts)

    def _score(self, pixels: np.ndarray) -> Scores:
        probabilities, familiarity = self._session.each(pixels.transpose(0, 2, 3, 1))
        return probabilities, familiarity


def look_with(session: Session, square: np.ndarray, detail: Detail) -> Look:
    """`session` is an inspecting model's graph for framed images."""
    inputs = (each[None].astype(np.float32) for each in (square, *detail))
    probabilities, familiarity, (anomaly,), (anomalies,) = session.run(*inputs)
    return Look((probabilities, familiarity), float(anomaly), anomalies)


def _detail(facts: dict[str, Any]) -> int | None:
    return facts["info"].get("settings", {}).get("classifier.inspect_size")


def _open(path: Path) -> tuple[Session, dict[str, Any]]:
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"Cannot read the exported model {path}: {error.strerror}.") from None
    try:
        session = Session(path)
        facts = {key: json.loads(text) for key, text in session.properties.items() if key in _KEYS}
    except ImportError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no base
        reason = str(error).partition("\n")[0].rpartition(" : ")[2][:200]
        raise InputError(f"{path} is cut short, damaged or not an ONNX file ({reason})") from None
    if "format_version" in facts and "classes" in facts:
        require_version(path, facts["format_version"], FORMAT_VERSION)
    if facts.get("format_version") == 1:
        facts = _from_version_1(facts)
    classes, size = facts.get("classes"), facts.get("input_size")
    ours = facts.keys() == _KEYS and list(session.outputs) in (OUTPUTS, OUTPUTS + ANOMALY_OUTPUTS)
    if not (ours and isinstance(classes, list) and isinstance(size, int)):
        raise InputError(f"{path} is an ONNX model, but not one that everlearn exported.")
    if session.outputs[OUTPUTS[0]][1:] != [len(classes)]:
        raise InputError(f"{path} is damaged: its list of classes does not match its outputs.")
    return session, facts


def _from_version_1(facts: dict[str, Any]) -> dict[str, Any]:
    added = {"confidence_threshold": 0.0, "crop": None, "white_level": None, "resizes": True}
    counts = dict.fromkeys(facts.get("classes", ()))  # it does not know them
    return added | {"info": {"classes": counts}} | facts
