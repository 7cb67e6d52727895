"""Online continual learning: image classifiers that learn from a stream, without forgetting."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from everlearn.core.extras import has_extra, require_extra

if TYPE_CHECKING:
    from everlearn.classifier.api import Classifier as Classifier
    from everlearn.classifier.export.exported import ExportedClassifier as ExportedClassifier
    from everlearn.core.batch import Batch as Batch
    from everlearn.core.errors import EverlearnError as EverlearnError
    from everlearn.core.errors import InputError as InputError
    from everlearn.core.layout import Layout as Layout
    from everlearn.core.seeding import RandomStream as RandomStream
    from everlearn.experiments.runner import load_learner as load_learner
    from everlearn.experiments.runner import run as run
    from everlearn.learner.base import Learner as Learner
    from everlearn.learner.sgd import ReplayLearner as ReplayLearner
    from everlearn.learner.sgd import SgdLearner as SgdLearner
    from everlearn.methods.registry import build_learner as build_learner
    from everlearn.methods.registry import get_method as get_method
    from everlearn.methods.registry import register as register
    from everlearn.nn.encoders.custom import register_backbone as register_backbone
    from everlearn.nn.teacher import MeanTeacher as MeanTeacher
    from everlearn.reports.report import report as report
    from everlearn.streams.stream import Stream as Stream
    from everlearn.sweeps.driver import sweep as sweep
    from everlearn.testing.contract import check_method as check_method

# The public interface. Each name is imported on first use, because torch takes seconds to load.
_HOMES = {
    "Batch": "core.batch",
    "Classifier": "classifier.api",
    "EverlearnError": "core.errors",
    "ExportedClassifier": "classifier.export.exported",
    "InputError": "core.errors",
    "Layout": "core.layout",
    "Learner": "learner.base",
    "MeanTeacher": "nn.teacher",
    "RandomStream": "core.seeding",
    "ReplayLearner": "learner.sgd",
    "SgdLearner": "learner.sgd",
    "Stream": "streams.stream",
    "build_learner": "methods.registry",
    "check_method": "testing.contract",
    "get_method": "methods.registry",
    "load_learner": "experiments.runner",
    "register": "methods.registry",
    "register_backbone": "nn.encoders.custom",
    "report": "reports.report",
    "run": "experiments.runner",
    "sweep": "sweeps.driver",
}

_WITHOUT_TORCH = ("Classifier", "EverlearnError", "ExportedClassifier", "InputError")

__all__ = sorted(_HOMES if has_extra("research") else _WITHOUT_TORCH)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("everlearn")
    if name not in _HOMES:
        raise AttributeError(f"module 'everlearn' has no attribute {name!r}")
    if name not in _WITHOUT_TORCH:
        require_extra("research", f"everlearn.{name}")
    return getattr(import_module(f"everlearn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
