"""Where a paper's own preset already differs from the paper, or has to guess."""

from collections.abc import Iterator, Mapping
from typing import Any


def standing_departures(preset: str, benchmark: str, run: Mapping[str, Any]) -> Iterator[str]:
    """`run` holds dotted settings, and `benchmark` is the data set that `preset` names."""
    if preset.startswith("mufan-"):
        yield from _from_mufan(benchmark, run)
    if preset.startswith("instaparam-"):
        yield from _from_instaparam(run)


def _from_mufan(benchmark: str, run: Mapping[str, Any]) -> Iterator[str]:
    method = run["method.name"]
    if benchmark == "mini-imagenet" and run["data.split_lists"] is None:
        yield "Without data.split_lists, the test split and class order are not the paper's."
    if run["model.encoder"] is not None:
        if run["model.csm_kernel"] != 3 or not run["model.ccm_keeps_channels"]:
            yield "The pyramid follows the authors' code where that differs from the paper."
        if not run["model.train_encoder"]:
            yield "The encoder's batch norms are frozen; the authors' code lets them adapt."
    if method == "mufan":
        yield "The distillation losses follow the authors' code where that differs from the paper."
        if run["method.replay_size"] == 50:
            yield "Replay draws 50 images, as in the authors' code; the paper says 64."
    if method == "er-ring" and run["model.encoder"] is None and run["model.stem"] != "7x7-pool":
        yield "The paper's parameter count for CORe50 implies model.stem=7x7-pool."
    if method == "dualnet" and run["method.lookahead"] == 0.3:
        yield "The look-ahead is 0.3, as in DualNet's code; the paper lists both 0.5 and 0.3."
    if method == "derpp" and run["method.distill_weight"] != 1:
        yield "The paper's one trade-off, of 1, weighs only the label term here."
    if method in ("gem", "agem", "mer") and benchmark == "core50":
        yield "The paper has no settings for CORe50; those for CIFAR-100 stand in."


def _from_instaparam(run: Mapping[str, Any]) -> Iterator[str]:
    yield "The paper gives no hyperparameters; each method's defaults stand in."
    if run["method.name"] in ("instaparam", "instaparam-single"):
        yield "The blocks, the reward and the exploration counts follow the authors' code."
        if run["method.score_spread"] or run["method.information_weight"]:
            yield "The controller's scores are standardised, or it has an information bonus."
        if run["method.task_statistics"] and run["model.norm"] != "gn":
            yield "Each task is tested with its own running statistics."
        if run["method.standardise_features"]:
            yield "Pooled features are standardised before the head; the paper's are not."
    elif run["method.name"] != "hat" and run["model.stem"].endswith("-pool"):  # HAT has no ResNet
        yield "The ResNet has a max-pool after its stem, which the paper's InstAParam lacks."
    if run["scenario.name"] == "blurry" and not run.get("method.drop_foreign"):
        yield "An exchanged image trains the head of its own task."
