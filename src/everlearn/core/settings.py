"""The base of every group of settings."""

from collections.abc import Mapping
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
        given = {key: None if value == "none" else value for key, value in values.items()}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError(_explain(error, section, values)) from None


def _explain(error: ValidationError, section: str, values: Mapping[str, Any]) -> str:
    problem = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return reason
    key = str(problem["loc"][0])
    if key not in values:
        return f"The setting {section}.{key} is required."
    if isinstance(problem["input"], list) and problem["type"] in _WANTS_ONE_VALUE:
        reason = "give one value. A sweep tries several, listed in sweep.grid"
    if problem["type"] in ("int_parsing", "float_parsing") and "," in str(problem["input"]):
        reason = "give one number, without a comma. A sweep's list needs brackets, as in [0.01,0.1]"
    return f"Bad setting {section}.{key}={values[key]!r}: {reason[0].lower()}{reason[1:]}."
