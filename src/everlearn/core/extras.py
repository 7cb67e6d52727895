"""The check at the door of each optional part."""

from importlib.util import find_spec

from everlearn.core.errors import InputError

_MODULES = {
    "research": ("torch", "timm"),
    "ray": ("ray",),
    "video": ("av",),
    "mqtt": ("paho",),
}


def has_extra(extra: str) -> bool:
    """Whether it is installed. Nothing is imported."""
    return all(find_spec(module) is not None for module in _MODULES[extra])


def require_extra(extra: str, what: str) -> None:
    """`what` starts the message, as in "The encoder 'resnet18'"."""
    if not has_extra(extra):
        raise InputError(
            f"{what} needs the extra {extra!r}. Install everlearn again as 'everlearn[{extra}]'."
        )
