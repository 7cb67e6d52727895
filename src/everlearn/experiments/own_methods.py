"""Methods from outside this package, given as a class or as a file."""

import hashlib
import importlib.util
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from everlearn.core.errors import InputError, unknown_name
from everlearn.core.folders import user_path
from everlearn.core.settings import Settings
from everlearn.experiments.code_digest import is_own
from everlearn.learner.base import Learner
from everlearn.methods.registry import register

Method = str | type[Learner]
"""A registered name, a class, or `FILE.py:Class`."""


def method_name(method: Method) -> str:
    """Register a method that the caller gives as code. Never call this with a stored value."""
    if isinstance(method, str):
        file, _, name = method.rpartition(":")
        if method.endswith(".py"):
            raise InputError(f"Name the class too, as in {method}:MyMethod.")
        if not file.endswith(".py"):
            return method
        defined = vars(_load(user_path(file)))
        if name not in defined:
            classes = [key for key, value in defined.items() if _is_own_method(value)]
            raise unknown_name(f"class in {file}", name, classes)
        method = defined[name]
    if not (isinstance(method, type) and issubclass(method, Learner)):
        raise InputError(f"A method must be a name or a subclass of Learner, not {method!r}.")
    if not issubclass(method.Config, Settings):
        raise InputError(
            f"{method.__name__}.Config must extend its parent's settings: "
            f"write `class Config({method.__mro__[1].__name__}.Config):`."
        )
    words = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_", "-", method.__name__)
    return register(vars(method).get("name") or words.lower().strip("-"))(method).name


def _load(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    path = path.resolve()
    name = f"_everlearn_method_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the modules beside it
    try:
        # Python's cached bytecode would miss an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        where = f"{path}{lines[-1] if lines else ''}"
        raise InputError(f"Cannot load {where}: {type(error).__name__}: {error}") from error
    cloudpickle.register_pickle_by_value(module)  # a worker could not import it
    return module


def _is_own_method(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Learner) and is_own(value.__module__)
