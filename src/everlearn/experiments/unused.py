"""Settings that have no effect on a run, or do not suit its classes, so that it can say so."""

from typing import Any

from everlearn.experiments.spec import Spec
from everlearn.optim.optimizer import OptimizerConfig

_CONTROLLER_SETTINGS = (
    "controller_lr",
    "score_spread",
    "score_offset",
    "information_weight",
    "threshold",
    "probability_bound",
    "entropy_weight",
    "exploration",
    "exploration_counts",
)


def unused_settings(spec: Spec, train_images: int, listed: bool = False) -> list[str]:
    """One warning for each. They are no errors, because a sweep sets them for many runs at once.

    `listed` says that the tasks are those of a user's `Stream`.
    """
    changed = {
        **{f"scenario.{key}": True for key in spec.scenario.model_dump(exclude_defaults=True)},
        **{f"method.{key}": True for key in spec.method.model_dump(exclude_defaults=True)},
        **{f"run.{key}": True for key in spec.run.model_dump(exclude_defaults=True)},
        **{
            f"model.{key}": value != spec.learner.model_defaults.get(key)
            for key, value in spec.model.model_dump(exclude_defaults=True).items()
        },
    }
    reasons = _reasons(spec, train_images)
    if listed:
        keys = ("tasks", "task_sizes", "class_order", "returning")
        reasons |= {f"scenario.{key}": "on a Stream, which has its own tasks" for key in keys}
        reasons.pop("scenario.domain_order", None)
    unused = [f"{key} has no effect {why}." for key, why in reasons.items() if changed.get(key)]
    return unused + [
        f"{spec.learner.name} declares its own method.{key}, which has no effect on self.step. "
        "If it should, annotate it with its type from everlearn.optim.optimizer."
        for key in OptimizerConfig.model_fields
        if isinstance(spec.method, OptimizerConfig) and not spec.method.sets_optimizer(key)
    ]


def unsuited_settings(spec: Spec, class_names: list[str]) -> list[str]:
    """One warning for each setting, even a default, that these classes defeat."""
    method, warnings = spec.method.model_dump(), []
    if spec.data.flip and method.get("augment") and set(class_names) == set("0123456789"):
        warnings.append("Replayed images are mirrored. If they show digits, set data.flip=false.")
    if spec.budget.images == 0 and method.keys() & {"memory_size", "memory_per_task"}:
        warnings.append(f"With budget.images=0, {spec.learner.name} has nothing to replay.")
    per_task = method.get("classes_per_task", 0)
    relates = per_task and method.get("relation_weight") and spec.scenario.reveals == "task-free"
    if relates and len(class_names) <= 2 * per_task:
        warnings.append(
            f"The structure-wise loss starts after {2 * per_task} classes, and the stream has "
            f"{len(class_names)}. Lower method.classes_per_task."
        )
    has_bonus = method.get("routing") == "controller" and method.get("information_weight")
    if has_bonus and spec.scenario.batch_size == 1:
        warnings.append(
            "The controller's bonus compares the classes in a batch, so with one image it is "
            "always 0, and the paths may not depend on the class. Raise scenario.batch_size."
        )
    return warnings


def _reasons(spec: Spec, train_images: int) -> dict[str, str]:
    scenario, model, method = spec.scenario, spec.model, spec.method.model_dump()
    reasons = {}
    if scenario.name not in ("blurry", "si-blurry"):
        reasons["scenario.blur"] = "outside the blurry scenarios"
    if scenario.name != "si-blurry":
        reasons["scenario.disjoint"] = "outside the si-blurry scenario"
    if scenario.name == "domain-incremental":
        reasons["scenario.tasks"] = "where each domain is a task"
    else:
        reasons["scenario.domain_order"] = "outside the domain-incremental scenario"
    if scenario.task_sizes and len(scenario.task_sizes) != scenario.tasks:
        reasons["scenario.tasks"] = "beside scenario.task_sizes"
    if scenario.imbalance == 1:
        reasons["scenario.imbalance_order"] = "without scenario.imbalance"
    if not scenario.pretrain_epochs:
        reasons["scenario.pretrain_batch_size"] = "without scenario.pretrain_epochs"
    if (spec.run.evaluate_every or 0) > train_images * spec.epochs:
        reasons["run.evaluate_every"] = "on a stream that is shorter"
    if model.encoder:
        reasons["model.stem"] = "behind an encoder"
    if model.backbone:
        reasons |= dict.fromkeys(("model.width", "model.norm", "model.stem"), "on a backbone")
    if model.pyramid != "top-down":
        reasons["model.norm"] = f"with model.pyramid={model.pyramid}, which has no ResNet"
    if not model.ccm:
        reasons["model.ccm_keeps_channels"] = "while model.ccm is false"
    if model.pyramid == "standard":
        keys = ("ccm", "ccm_keeps_channels", "csm_kernel", "width")
        reasons |= {f"model.{key}": "with model.pyramid=standard" for key in keys}
    if method.get("relation_weight") == 0:
        others = (key for key in method if key.startswith("relation_") and key != "relation_weight")
        reasons |= {f"method.{key}": "while method.relation_weight is 0" for key in others}
    if method.get("memory_per_task") is not None and "memory_size" in method:
        if scenario.reveals == "task-free":
            reasons["method.memory_per_task"] = "in a task-free stream; set method.memory_size"
        else:
            reasons["method.memory_size"] = "where tasks are told; set method.memory_per_task"
            reasons["method.classes_per_task"] = "where tasks are told"
    if spec.budget.images is not None:
        reasons["method.memory_size"] = reasons["method.memory_per_task"] = "beside budget.images"
    if "routing" in method and "random_share" in method:
        reasons |= _routing_reasons(method)
    return reasons


def _routing_reasons(method: dict[str, Any]) -> dict[str, str]:
    if method["routing"] != "controller":
        return {f"method.{key}": "under random routing" for key in _CONTROLLER_SETTINGS}
    reasons = {"method.random_share": "while the controller picks the paths"}
    if method.get("score_spread") == 0:
        reasons["method.score_offset"] = "while method.score_spread is 0"
    return reasons
