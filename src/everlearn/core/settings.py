"""Typed groups of settings, and the resolver that fills them from dotted keys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from everlearn.core.errors import InputError, unknown_name

_WANTS_ONE_VALUE = ("int_type", "float_type", "bool_type", "string_type", "literal_error")


class Settings(BaseModel):
    """Frozen, typed settings. The docstring under a field is its help text."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], section: str) -> Self:
        """Validate what a user gave under `section`; errors name the dotted key."""
        for key in values:
            if key not in cls.model_fields:
                known = (f"{section}.{name}" for name in cls.model_fields)
                raise unknown_name("setting", f"{section}.{key}", known)
        # TOML has no null, so the word "none" unsets a setting.
        given = dict(values)
        given |= {key: None for key, v in values.items() if isinstance(v, str) and v == "none"}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError(_explain(error, section, values)) from None


def resolve(
    settings: Mapping[str, Any], sections: Mapping[str, type[Settings]], method: str
) -> dict[str, Any]:
    """Each section's checked settings, from dotted keys and the defaults."""
    known = [f"{name}.{key}" for name, group in sections.items() for key in group.model_fields]
    given: dict[str, dict[str, Any]] = {name: {} for name in sections}
    for key, value in settings.items():
        section, _, name = key.partition(".")
        if key not in known:
            # `lr` or `model.lr` most likely means `method.lr`.
            if elsewhere := [full for full in known if full.endswith(f".{name or section}")]:
                raise InputError(f"Unknown setting {key!r}. Did you mean {elsewhere[0]!r}?")
            if section == "method":
                # Methods differ in their settings, so a loose match is likely to be another thing.
                own = [full for full in [*known, "method.name"] if full.startswith("method.")]
                raise unknown_name(f"setting of {method}", key, own, likeness=0.85)
            raise unknown_name("setting", key, [*known, "method.name"])
        given[section][name] = value
    return {name: group.parse(given[name], name) for name, group in sections.items()}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = str(value) if isinstance(value, Path) else value
    return flat


def _explain(error: ValidationError, section: str, values: Mapping[str, Any]) -> str:
    problem = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return reason
    key = str(problem["loc"][0])
    if key not in values:
        required = f"The setting {section}.{key} is required."
        if key == "source":
            return f"{required} Name the images with --data SOURCE, or choose a preset."
        return required
    if problem["type"] != "literal_error":
        for other in error.errors()[1:]:  # a union reports each of its types in turn
            if other["type"] == "literal_error" and other["loc"][:1] == (key,):
                reason += f". It can also be {other['ctx']['expected']}"
    if isinstance(problem["input"], list) and problem["type"] in _WANTS_ONE_VALUE:
        reason = "give one value. A sweep tries several, listed in sweep.grid"
    if problem["type"] in ("int_parsing", "float_parsing") and "," in str(problem["input"]):
        reason = "give one number, without a comma. A sweep's list needs brackets, as in [0.01,0.1]"
    return f"Bad setting {section}.{key}={values[key]!r}: {reason[0].lower()}{reason[1:]}."
