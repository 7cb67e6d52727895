"""Addresses of cameras and receivers. Only their scheme, host and port are ever shown.

Cameras and webhooks keep secrets in the path and the query too.
"""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import SplitResult, quote, unquote, urlsplit

from everlearn.core.errors import InputError

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_ENCODE = "Write a password with @ / ? # [ or ] as ${NAME}, and set that environment variable."


@dataclass(frozen=True)
class Address:
    parts: SplitResult = field(repr=False)

    @classmethod
    def parse(cls, text: str, what: str, schemes: Collection[str]) -> "Address":
        """`${NAME}` is an environment variable. `what` names the address in errors."""
        text = _VARIABLE.sub(_escaped_value, whole_from_environment(text.strip()))
        scheme, separator, rest = text.partition("://")
        if not separator or scheme.lower() not in schemes:
            starts = " or ".join(f"{each}://" for each in schemes)
            raise InputError(f"The address of {what} must start with {starts}.")
        if re.match(r"[^/?#]*:[^/?#@]*[/?#].*@|.*@.*[/?#].*@", rest):
            # Part of a password would be taken for the host, and shown.
            raise InputError(
                f"The address of {what} has an @ after its host. Write it as %40. {_ENCODE}"
            )
        try:
            parts = urlsplit(text)
            is_whole = bool((parts.hostname or "").encode("idna")) and parts.port != 0
        except ValueError:
            is_whole = False
        if not is_whole or re.search(r"[\s\0]", parts.hostname or ""):
            raise InputError(f"The address of {what} has no valid host and port. {_ENCODE}")
        return cls(parts)

    def __str__(self) -> str:
        return f"{self.parts.scheme}://{self._place}"

    @property
    def user(self) -> str:
        return unquote(self.parts.username or "")

    @property
    def password(self) -> str:
        return unquote(self.parts.password or "")

    def url(self, with_login: bool = False) -> str:
        login = ""
        if with_login and (self.user or self.password):
            login = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}@"
        rest = self.parts.path + (f"?{self.parts.query}" if self.parts.query else "")
        rest = quote(rest, safe="%/?:@!$&'()*+,;=[]", errors="surrogateescape")
        return f"{self.parts.scheme}://{login}{self._place}{rest}"

    @property
    def _place(self) -> str:
        return self.parts.netloc.rpartition("@")[2]


def whole_from_environment(text: str) -> str:
    """`${NAME}` alone stands for a whole source or address."""
    match = _VARIABLE.fullmatch(text)
    return _value(match).strip() if match else text


def _escaped_value(match: re.Match[str]) -> str:
    return quote(_value(match), safe="", errors="surrogateescape")


def _value(match: re.Match[str]) -> str:
    if not (found := os.environ.get(match[1])):
        raise InputError(f"An address needs the environment variable {match[1]}. Set it.")
    return found


def may_hold_secret(text: str) -> bool:
    """Such as a mistyped address, which an error must not repeat."""
    return bool(re.search(r"[@?]|:/|//", text))
