"""The choice between the plain engine and the fastest exact one."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, get_args

from everlearn.core.errors import unknown_name

Engine = Literal["auto", "plain"]

_current: ContextVar[Engine] = ContextVar("engine", default="auto")


def current_engine() -> Engine:
    return _current.get()


@contextmanager
def use_engine(engine: Engine) -> Iterator[None]:
    """Networks run on `engine` inside the block. Their state is the same on both."""
    if engine not in get_args(Engine):
        raise unknown_name("engine", str(engine), get_args(Engine))
    token = _current.set(engine)
    try:
        yield
    finally:
        _current.reset(token)
