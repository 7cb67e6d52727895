"""Methods and presets, described for people and scripts."""

from typing import Any

from pydantic_core import to_jsonable_python

from everlearn.core.settings import Settings
from everlearn.experiments.settings_file import load_settings, preset_path
from everlearn.methods.registry import get_method
from everlearn.streams.config import REVEALS


def describe_method(name: str) -> dict[str, Any]:
    method = get_method(name)
    settings = {
        f"method.{key}": _describe(method.Config, key) for key in method.Config.model_fields
    }
    model = method.model_config({})
    for key, default in method.model_defaults.items():
        settings[f"model.{key}"] = _describe(type(model), key) | {"default": default}
    alike = [name for name, told in REVEALS.items() if told in method.scenarios]
    return {
        "name": name,
        "description": (method.__doc__ or "").strip().partition("\n")[0],
        "scenarios": [*method.scenarios, *([] if method.needs_new_classes else alike)],
        "settings": settings,
    }


def describe_preset(name: str) -> dict[str, Any]:
    file = load_settings(preset_path(name))
    return {"name": name, "description": file.description, "settings": file.settings({})}


def _describe(config: type[Settings], key: str) -> dict[str, Any]:
    # A method that changes only a default keeps the description of the setting it inherits.
    fields = [base.model_fields.get(key) for base in config.__mro__ if issubclass(base, Settings)]
    descriptions = [field.description for field in fields if field and field.description]
    field = config.model_fields[key]
    return {
        "default": None if field.is_required() else to_jsonable_python(field.get_default()),
        "description": " ".join(descriptions[0].split()) if descriptions else "",
    }
