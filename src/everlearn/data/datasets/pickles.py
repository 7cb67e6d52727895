"""Read a pickle of plain values and integer arrays, without letting it run code.

NumPy's own functions are not handed to it either: with them, a file can forge object pointers.
"""

import io
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from everlearn.core.errors import InputError
from everlearn.data.readers.files import File, read_bytes


class _Dtype:
    def __init__(self, code: str | bytes, *flags: object) -> None:
        self.code, self.byte_order = _text(code), "<"

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = _text(state[1])


class _Array:
    """Stands in for an array until the whole file has been read."""

    def __init__(self, *placeholders: object) -> None:
        self.value = np.empty(0, np.uint8)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        self.value = _from_buffer(data, dtype, shape, "F" if is_fortran else "C")


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    if dtype.code not in ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8"):
        raise ValueError(f"it holds an array of type {dtype.code!r}")
    kind = np.dtype(dtype.code).newbyteorder(">" if dtype.byte_order == ">" else "<")
    return np.frombuffer(data, kind).reshape(shape, order=order)


_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.ndarray": _Array,
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, data: int(_from_buffer(data, dtype, (), "C")),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, encoding: text.encode("latin1"),
}


def read_pickle(file: File) -> dict[str, Any]:
    """A pickled dictionary, with text keys whichever Python wrote it."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            wanted = f"{module}.{name}"
            if stand_in := _STAND_INS.get(wanted.replace("numpy._core", "numpy.core")):
                # A new function each time, because a pickle can set attributes on what it gets.
                return lambda *arguments: stand_in(*arguments)
            raise InputError(f"{file.name} is refused: it asks to run {wanted!r:.80}.")

    content = Unpickler(io.BytesIO(read_bytes(file)), encoding="bytes").load()
    return {_text(k): v.value if isinstance(v, _Array) else v for k, v in content.items()}


def _text(value: str | bytes) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else value
