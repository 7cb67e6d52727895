"""For `Learner.require`: a setting that would do nothing is an error, not a surprise."""

from collections.abc import Iterable

from everlearn.core.errors import InputError
from everlearn.nn.config import ModelConfig


def refuse_model_settings(name: str, model: ModelConfig, keys: Iterable[str], why: str) -> None:
    """Raise if any of these `model` settings differs from its default."""
    for key in keys:
        value = getattr(model, key)
        if value != ModelConfig.model_fields[key].default:
            raise InputError(f"{name} cannot use model.{key}={value!r}: {why}. Leave it unset.")
