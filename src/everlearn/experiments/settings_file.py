"""Presets and users' TOML files. Both have one format, and either may extend a preset."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli  # unlike tomllib, it refuses a key so long that reading it would take minutes

from everlearn.core.errors import InputError, unknown_name
from everlearn.core.folders import user_path
from everlearn.core.settings import flatten
from everlearn.experiments.migrations import SETTINGS_VERSION, upgrade_settings
from everlearn.experiments.spec import DEFAULT_METHOD, Spec
from everlearn.methods.registry import get_method

PRESETS = Path(__file__).with_name("presets")
_LARGEST_FILE = 1 << 20
_IN_EVERY_STORED_SPEC = {"data.holdout", "scenario.blur", "model.ccm", "run.checkpoint_seconds"}


@dataclass(frozen=True)
class SettingsFile:
    description: str = ""
    layers: list[tuple[str | None, dict[str, Any]]] = field(default_factory=list)
    """Dotted settings, later winning, each for every method (None) or for the one named."""
    sweep: dict[str, Any] = field(default_factory=dict)
    """The `[sweep]` table, which a single run ignores."""

    def settings(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        layers = [*self.layers, (None, flatten(overrides))]
        names = [values["method.name"] for _, values in layers if "method.name" in values]
        method = names[-1] if names else DEFAULT_METHOD
        chosen = [values for only, values in layers if only in (None, method)]
        return {key: value for values in chosen for key, value in values.items()}

    def spec(self, overrides: Mapping[str, Any]) -> Spec:
        return Spec.resolve(self.settings(overrides))


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def preset_path(name: str) -> Path:
    if name not in preset_names():
        raise unknown_name("preset", name, preset_names())
    return PRESETS / f"{name}.toml"


def is_folder(preset: str | Path | None) -> bool:
    """A preset's name means the preset, even beside a folder of that name."""
    return preset is not None and preset not in preset_names() and user_path(preset).is_dir()


def load_settings(preset_or_file: str | Path | None) -> SettingsFile:
    if preset_or_file is None:
        return SettingsFile()
    path = user_path(preset_or_file)
    if is_folder(preset_or_file):
        hint = f"For images, use --data {path}."
        if (path / "sweep.json").exists():
            hint = f"To resume that sweep, give its preset or file, with --out {path}."
        elif (path / "spec.toml").exists():
            hint = f"To resume that run, use `everlearn run {path}`."
        raise InputError(f"{path} is a folder, not a preset. {hint}")
    is_name = isinstance(preset_or_file, str) and path.name == preset_or_file and not path.suffix
    document = _read(preset_path(path.name) if is_name else path)
    version = document.pop("format_version", SETTINGS_VERSION)
    parent = document.pop("extends", None)
    if str(parent).endswith(".toml"):
        raise InputError(f"{path} extends the file {parent}, but only a preset can be extended.")
    base = load_settings(None if parent is None else preset_path(str(parent)))
    description = str(document.pop("description", ""))
    sweep = _table(document, "sweep", path)
    by_method = _table(document, "for", path)
    settings = upgrade_settings(document, version, path)
    if version < SETTINGS_VERSION and not settings.keys() >= _IN_EVERY_STORED_SPEC:
        raise InputError(
            f"{path} asks for an earlier release's defaults with format_version = {version}. "
            "Delete that line, and write out the values that you want."
        )
    layers = [*base.layers, (None, settings)]
    for method in list(by_method):
        if not is_name and path.parent != PRESETS:
            get_method(method)  # a mistyped name would otherwise be ignored
        layers.append((method, flatten(_table(by_method, method, path))))
    return SettingsFile(description, layers, sweep or base.sweep)


def _table(document: dict[str, Any], key: str, path: Path) -> dict[str, Any]:
    table = document.pop(key, {})
    if not isinstance(table, dict):
        raise InputError(f"In {path}, {key} must be a table.")
    return table


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > _LARGEST_FILE:
        raise InputError(f"{path} is larger than 1 MB, so it is not a settings file.")
    try:
        document = tomli.loads(content.decode("utf-8-sig"))
        flatten(document)
        return document
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a settings file.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
