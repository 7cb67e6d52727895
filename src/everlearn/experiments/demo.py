"""MuFAN beside its baselines, on digits that come with scikit-learn."""

from pathlib import Path

from everlearn.experiments.results import Results
from everlearn.experiments.runner import run

# MuFAN goes first, so that a failure to fetch its encoder shows at once.
METHODS = ("mufan", "slda", "er-ring", "finetune", "joint")


def run_demo(out: Path) -> list[Results]:
    return [run("demo", method=method, out=out / method) for method in METHODS]
