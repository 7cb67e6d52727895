"""Where a paper's own preset already differs from the paper, or has to guess.

What a method departs in, whatever the preset, is in `methods/papers.toml`.
"""

from collections.abc import Iterator, Mapping
from typing import Any


def standing_departures(preset: str, benchmark: str, run: Mapping[str, Any]) -> Iterator[str]:
    """`run` holds dotted settings, and `benchmark` is the data set that `preset` names."""
    if preset.startswith("mufan-"):
        yield from _from_mufan(benchmark, run)
    if preset.startswith("instaparam-"):
        yield from _from_instaparam(run)
    if preset == "class-incremental-cifar100":
        yield from _from_survey(run)


def left_to_tuning(preset: str) -> tuple[str, ...]:
    """The settings that the paper searched without giving values, so that any value follows it."""
    if preset.startswith("instaparam-"):
        return ("method.lr", "method.updates", "method.controller_lr", "method.ewc_weight")
    return ()


def _from_mufan(benchmark: str, run: Mapping[str, Any]) -> Iterator[str]:
    method, has_encoder = run["method.name"], run["model.encoder"] is not None
    if benchmark == "mini-imagenet" and run["data.split_lists"] is None:
        yield "Without data.split_lists, the test split and class order are not the paper's."
    if benchmark in ("cifar100", "svhn") and run["scenario.class_order"] == "natural":
        yield "The paper keeps one class order for all seeds; label order is assumed."
    if has_encoder and not run["model.train_encoder"] and method != "slda":
        yield "The encoder's batch norms are frozen; the authors' code lets them adapt."
    if not has_encoder and method != "er-ring" and run["model.stem"] == "7x7-pool":
        yield "The stem is taken to be ER-Ring's, which the paper's parameter count shows."
    if method == "dualnet" and run["method.lookahead"] == 0.3:
        yield "The look-ahead is 0.3, as in DualNet's code; the paper lists both 0.5 and 0.3."
    if method == "derpp" and run["method.distill_weight"] != 1:
        yield "The paper's one trade-off, of 1, weighs only the label term here."
    if method == "der" and run["method.lr"] != 0.03:
        yield "DER's rate is not the paper's 0.03."
    if method in ("gem", "agem", "mer") and benchmark == "core50":
        yield "The paper has no settings for CORe50; those for CIFAR-100 stand in."


def _from_instaparam(run: Mapping[str, Any]) -> Iterator[str]:
    yield "The paper gives no rates or numbers of updates."
    if run["scenario.name"] == "blurry" and not run.get("method.drop_foreign"):
        yield "An exchanged image trains the head of its own task."


def _from_survey(run: Mapping[str, Any]) -> Iterator[str]:
    method = run["method.name"]
    if not run.get("method.balanced"):
        yield "The memory is one reservoir, where the survey's is balanced by class."
    if method == "er-ace":
        yield "The head scores by cosine, and the two losses weigh equally."
    if method == "derpp":
        yield "The survey's tuning leaves the stored logits almost no weight."
    if method == "mose":
        yield "The survey has no MOSE, so it keeps its own settings."
