"""Noticing edits to a user's method or backbone, so that none is answered with old results."""

import dis
import hashlib
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from everlearn.core.settings import Settings
from everlearn.nn.encoders.custom import REGISTERED

_PLAIN = (int, float, complex, str, bytes, type(None), Enum, np.generic)
_ROUTINES = (FunctionType, property, cached_property, classmethod, staticmethod)

_before_runs: dict[str | None, str | None] = {}


def code_digest(method: type, backbone: str | None = None) -> str | None:
    """Of a user's method and backbone, and all the code and values that they reach.

    It reads compiled code, so it works in a notebook, and ignores comments. None if built in.
    """
    network = REGISTERED[backbone].build if backbone in REGISTERED else None
    if network is None and not is_own(method.__module__):
        return None
    text = "\n".join(_describe((method, network), {}))
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
    code = f"{sys.implementation.cache_tag}-{digest}"
    return _before_runs.get(code, code)


@contextmanager
def ignoring_side_effects(method: type, backbone: str | None) -> Iterator[None]:
    """A method may fill a global log or cache as it runs. That is no edit."""
    before = code_digest(method, backbone)
    try:
        yield
    finally:
        _before_runs[code_digest(method, backbone)] = before


def was_edited(before: str | None, now: str | None) -> bool:
    """Digests from two versions of Python say nothing about each other."""
    return bool(before and now and before != now and before[:-8] == now[:-8])


def is_own(module: str | None) -> bool:
    """Whether the module is the user's, and neither everlearn's nor an installed library's."""
    module = str(module)
    folders = Path(getattr(sys.modules.get(module), "__file__", None) or "").parts
    installed = "site-packages" in folders or "dist-packages" in folders
    return not installed and module.partition(".")[0] not in ("everlearn", *sys.stdlib_module_names)


def _describe(value: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[str]:
    """`seen` ends cycles. It keeps its values alive, so that no other takes their ids."""
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, tuple):
        yield f"({len(value)})"
        for item in value:
            yield from _describe(item, seen)
    elif isinstance(value, set | frozenset):
        yield repr(sorted(list(_describe(item, dict(seen))) for item in value))
    elif id(value) in seen:
        yield f"#{seen[id(value)][0]}"
    else:
        seen[id(value)] = len(seen), value
        yield from _describe(_parts(value), seen)


def _parts(value: Any) -> Any:
    """What makes `value` what it is. A library's code counts by its name alone."""
    match value:
        case list():
            return tuple(value)
        case Mapping():
            return tuple(value.items())
        case Tensor() | np.ndarray():
            return _contents(value)
        case CodeType():
            return value.co_code, value.co_names, value.co_consts
        case FunctionType() if is_own(value.__globals__.get("__name__")):
            return _function_parts(value)
        case type() if is_own(value.__module__):
            return _class_parts(value)
        case type() | ModuleType():
            return value.__name__
        case property():
            return value.fget, value.fset
        case cached_property():
            return value.func
        case partial():
            return value.func, value.args, value.keywords
        case MethodType():
            return value.__func__, value.__self__
    if isinstance(value, nn.Module) or (
        is_own(type(value).__module__) and hasattr(value, "__dict__")
    ):
        return type(value), {key: each for key, each in vars(value).items() if key != "training"}
    if callable(value) and hasattr(value, "__name__"):  # perhaps a decorator around the user's code
        return value.__name__, getattr(value, "__wrapped__", None)
    text = re.sub(r" at 0x\w+", "", repr(value))
    return type(value), None if text.startswith("<") else text  # such as a logger or an open file


def _contents(array: Tensor | np.ndarray) -> Any:
    if isinstance(array, np.ndarray):
        if array.dtype.hasobject:
            return array.tolist()
        data = array.tobytes()
    elif nn.parameter.is_lazy(array):
        return None
    else:
        flat = array.detach().cpu().to_dense().flatten().contiguous()
        data = flat.view(torch.uint8).numpy().tobytes() if len(flat) else b""
    trains = getattr(array, "requires_grad", False)
    return str(array.dtype), tuple(array.shape), trains, hashlib.sha256(data).hexdigest()


def _class_parts(kind: type) -> tuple[Any, ...]:
    def counts(key: str, member: Any) -> bool:
        # Python adds dunder values as a class is used, and settings are compared as settings.
        is_data = key == "name" or key.startswith("__") or issubclass(kind, Settings)
        return isinstance(member, _ROUTINES) or not is_data

    return *kind.__bases__, *(item for item in sorted(vars(kind).items()) if counts(*item))


def _function_parts(function: FunctionType) -> tuple[Any, ...]:
    steps = list(_instructions(function.__code__))
    names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    used = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it has no value yet
            used.append(cell.cell_contents)
    attributes = [step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")]
    for module in [each for each in used if isinstance(each, ModuleType) and is_own(each.__name__)]:
        used += [vars(module).get(name) for name in attributes]
    return function.__code__, function.__defaults__, function.__kwdefaults__, *used


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)
