"""Methods by name: those in this package, and others by decorator or entry point."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import Any, TypeVar

import everlearn.methods
from everlearn.core.errors import EverlearnError, InputError, unknown_name
from everlearn.core.layout import Scenario
from everlearn.learner.base import Learner, Setup
from everlearn.learner.calls import build

Method = TypeVar("Method", bound=type[Learner])

_methods: dict[str, type[Learner]] = {}


def register(name: str) -> Callable[[Method], Method]:
    """A class decorator that makes a learner available as `method=name`."""

    def add(method: Method) -> Method:
        if (module := name.replace("-", "_")) in _built_in_modules():
            importlib.import_module(f"everlearn.methods.{module}")  # so that it claims its name
        taken = _methods.get(name)
        # A notebook cell that runs again defines the same class anew.
        if taken is not None and _origin(taken) != _origin(method):
            raise InputError(f"The method name {name!r} is taken by {_origin(taken)}.")
        method.name = name
        _methods[name] = method
        return method

    return add


def method_names() -> list[str]:
    for module in _built_in_modules():
        importlib.import_module(f"everlearn.methods.{module}")
    return sorted({*_methods, *entry_points(group="everlearn.methods").names})


def get_method(name: str) -> type[Learner]:
    if (module := name.replace("-", "_")) in _built_in_modules():
        importlib.import_module(f"everlearn.methods.{module}")
    if name not in _methods and name not in (known := method_names()):
        raise unknown_name("method", name, known)
    if name not in _methods:
        entry = entry_points(group="everlearn.methods")[name]
        try:
            register(name)(entry.load())
        except (ImportError, AttributeError) as error:
            raise EverlearnError(f"Cannot load the method {name!r}: {error}.") from error
    return _methods[name]


def build_learner(
    name: str,
    scenario: Scenario = "class-incremental",
    *,
    method: Mapping[str, Any] | None = None,
    model: Mapping[str, Any] | None = None,
    image_size: int = 32,
    flip: bool = True,
    seed: int = 0,
) -> Learner:
    """A new learner with no classes yet. `method` and `model` override its default settings."""
    kind = get_method(name)
    setup = Setup(scenario, kind.model_config(model or {}), image_size, flip, seed)
    return build(kind, kind.Config.parse(method or {}, "method"), setup)


def _built_in_modules() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(everlearn.methods.__path__)]


def _origin(method: type) -> str:
    return f"{method.__module__}.{method.__qualname__}"
