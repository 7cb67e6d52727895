"""The small sizes at which every method is tested."""

import tomllib
from pathlib import Path

from everlearn.methods.registry import get_method

_SIZES = tomllib.loads((Path(__file__).parent / "methods/contract_sizes.toml").read_text())


def known_settings(name, settings):
    """Those that the method has. MIR's second kind of memory, unset by default, stays unset."""
    fields = get_method(name).Config.model_fields
    known = {key: value for key, value in settings.items() if key in fields}
    if "memory_per_task" in known and fields["memory_per_task"].default is None:
        del known["memory_per_task"]
    return known


def sizes(name):
    """Arguments of `check_method` and of `build_learner`."""
    own = _SIZES["for"].get(name, {})
    method = known_settings(name, _SIZES["method"]) | own.get("method", {})
    return {"model": {}, "image_size": 16} | own | {"method": method}
