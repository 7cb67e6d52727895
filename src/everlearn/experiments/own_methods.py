"""Methods from outside this package: loading one from a file, and noticing edits to its code."""

import hashlib
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from torch import nn

from everlearn.core.errors import InputError, unknown_name
from everlearn.core.folders import user_path
from everlearn.core.settings import Settings
from everlearn.learner.base import Learner
from everlearn.methods.registry import register

Method = str | type[Learner]
"""A registered name, a class, or `FILE.py:Class`."""

_PLAIN = (bool, int, float, str, type(None))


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
    words = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_", "-", method.__name__)
    return register(vars(method).get("name") or words.lower().strip("-"))(method).name


def code_digest(method: type[Learner], backbone: Any = None) -> str | None:
    """Of a user's method and backbone, and the functions, classes and CONSTANTS that they name.

    It reads compiled code, so it works in a notebook, and ignores comments. None if built in.
    """
    backbone = type(backbone) if isinstance(backbone, nn.Module) else backbone
    if not (text := "\n".join(_describe((method, backbone) if backbone else method, set()))):
        return None
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
    return f"{sys.implementation.cache_tag}-{digest}"


def was_edited(before: str | None, now: str | None) -> bool:
    """Digests from two versions of Python say nothing about each other."""
    return bool(before and now and before != now and before[:-8] == now[:-8])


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
    return isinstance(value, type) and issubclass(value, Learner) and _is_own(value)


def _is_own(value: type | FunctionType) -> bool:
    """Whether it is the user's, and neither everlearn's nor an installed library's."""
    package = str(value.__module__).partition(".")[0]
    folders = Path(getattr(sys.modules.get(value.__module__), "__file__", None) or "").parts
    installed = "site-packages" in folders or "dist-packages" in folders
    return not installed and package not in ("everlearn", *sys.stdlib_module_names)


def _describe(value: Any, seen: set[int]) -> Iterator[str]:
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, tuple | frozenset):
        for item in value if isinstance(value, tuple) else sorted(value, key=repr):
            yield from _describe(item, seen)
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names}"
        yield from _describe(value.co_consts, seen)
    elif isinstance(value, property | classmethod | staticmethod):
        yield from _describe(getattr(value, "fget", None) or value.__func__, seen)  # type: ignore[union-attr]
    elif isinstance(value, FunctionType | type) and id(value) not in seen:
        seen.add(id(value))
        value = inspect.unwrap(value) if isinstance(value, FunctionType) else value
        if _is_own(value):
            yield from _describe(_parts(value), seen)


def _parts(value: type | FunctionType) -> tuple[Any, ...]:
    if isinstance(value, type):
        if issubclass(value, Settings):  # its values are compared as settings
            return ()
        hidden = ("name", "__module__", "__doc__", "__firstlineno__", "__static_attributes__")
        members = [member for key, member in sorted(vars(value).items()) if key not in hidden]
        return (*(base.__name__ for base in value.__bases__), *value.__bases__, *members)
    named = [(name, value.__globals__.get(name)) for name in _names(value.__code__)]
    used = [item for name, item in named if name.isupper() or callable(item)]
    return (value.__code__, value.__defaults__, tuple((value.__kwdefaults__ or {}).items()), *used)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
