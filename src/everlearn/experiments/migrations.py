"""What earlier releases stored, brought up to date as it is read.

A run stores every one of its settings, so a changed default needs nothing here. A setting that
is added, renamed or removed does, and so does a renamed method. This module imports no torch.
"""

import re
from collections.abc import Mapping
from typing import Any

from everlearn.core.settings import flatten
from everlearn.core.versions import require_version

SETTINGS_VERSION = 3
"""Of stored settings. Versions 1 and 2 are those of the two releases numbered 0.1.0."""

RENAMED_IN_3 = {"instaparam": "instaparam-guided", "instaparam-single": "instaparam-single-guided"}
"""Each method's name until version 2, and its name since."""

_SGD = {"optimizer": "sgd", "momentum": 0.0, "weight_decay": 0.0}
_ADAM = _SGD | {"optimizer": "adam"}
_FIRST_INSTAPARAM = _SGD | {
    "score_spread": 0.0,
    "score_offset": -0.5,
    "information_weight": 0.0,
    "task_statistics": False,
    "exploration_counts": "tasks",
}
_OTHER_SGD_METHODS = """agem ctn der derpp dualnet er er-ace er-ring ewc finetune gem gss hat
independent joint mer mir"""

# By version: the settings that it added, with the values that describe the runs before it.
_ADDED: dict[int, dict[str, Any]] = {
    2: {
        "data": dict.fromkeys(
            ("path_column", "label_column", "split_column", "domain_column", "white_level")
        ),
        "scenario": {
            "task_sizes": None,
            "imbalance": 1.0,
            "imbalance_order": "ordered",
            "returning": 0.0,
            "disjoint": 0.5,
            "domain_order": "natural",
        },
        "model": {
            "ccm_keeps_channels": False,
            "csm_kernel": 1,
            "backbone": None,
            "backbone_weights": None,
            "pretrained": None,
            "train": "all",
            "lora_rank": 8,
            "input_size": None,
        },
        "budget": {"images": None, "flops_per_image": None},
    },
    3: {"run": {"test_then_train": False}},
}
# The same for each method's own settings, under the name that it has in that version.
_ADDED_TO_METHODS: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        **dict.fromkeys(_OTHER_SGD_METHODS.split(), _SGD),
        "er-mkd": _ADAM | {"teacher_start": 1.0},
        "instaparam": _FIRST_INSTAPARAM,
        "instaparam-single": _FIRST_INSTAPARAM,
        "mufan": _SGD
        | {"augment_each_image": True, "distill_per_image": None, "distill_new_classes": False},
        "ridge": {"views": ["summary"]},
        "rpsnet": _ADAM,
        "slda": {"views": ["summary"]},
    },
    3: {
        "dualprompt": {"key_start": "wide"},
        "er": {"one_batch": False, "balanced": False},
        "joint": {"epochs": 1, "augment": False},
        "l2p": {"key_start": "wide", "prompt_start": "wide", "head_lr": None},
    },
}


def upgrade_settings(stored: Mapping[str, Any], version: Any, where: object) -> dict[str, Any]:
    """A run's stored settings, as the dotted keys that describe the same run today."""
    require_version(where, version, SETTINGS_VERSION)
    settings = flatten(stored)
    if version == SETTINGS_VERSION:
        return settings
    # Every step runs, because version 2 got its settings one by one.
    for step in range(2, SETTINGS_VERSION + 1):
        method = str(settings.get("method.name"))
        if step == 3 and method in RENAMED_IN_3:
            method = settings["method.name"] = RENAMED_IN_3[method]
        added = _ADDED[step] | {"method": _ADDED_TO_METHODS[step].get(method, {})}
        for key, value in flatten(added).items():
            settings.setdefault(key, value)
    return settings


def upgrade_results(results: Mapping[str, Any], where: object) -> dict[str, Any]:
    """For `results.json`. Its `settings_version` goes on saying which release began the run."""
    version = results.get("settings_version", 1)
    spec: dict[str, dict[str, Any]] = {}
    for key, value in upgrade_settings(results["spec"], version, where).items():
        section, _, name = key.partition(".")
        spec.setdefault(section, {})[name] = value
    return {**results, "spec": spec, "settings_version": version}


def upgrade_checkpoint(notes: Mapping[str, Any], where: object) -> dict[str, Any]:
    """For the notes beside a checkpoint's tensors."""
    upgraded = upgrade_results(notes, where)
    upgraded.setdefault("classes", [name for task in notes["tasks"] for name in task])
    # Version 1 took the fingerprint of a whole source, even if the run used a part of it.
    upgraded["fingerprints_whole_source"] = upgraded["settings_version"] == 1
    return upgraded


def upgrade_index(index: Mapping[str, Any]) -> dict[str, Any]:
    """For `sweep.json`. Until version 2, only its labels told which runs a search had chosen."""
    version, runs = index.get("settings_version", 1), [dict(run) for run in index["runs"]]
    tried = {run["label"] for run in runs if run["folder"].startswith("validation/")}
    for run in runs:
        if run["label"] in tried and run.get("search") is None:
            run["search"] = re.sub(r"( [\w.]+=\S+)+$", "", run["label"])
    return {**index, "settings_version": version, "runs": runs}


def upgrade_label(label: str, method: str) -> str:
    """A sweep's label for a run of `method`, which may begin with that method's former name."""
    name, space, rest = label.partition(" ")
    if RENAMED_IN_3.get(name.lower()) == method:
        return name + method.removeprefix(name.lower()) + space + rest
    return label
