"""The verdicts and derived figures in the docs are those that the stored results give."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]


def test_the_docs_hold_the_tables_that_the_script_prints():
    page = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    for table in runpy.run_path(str(ROOT / "benchmarks/claims.py"))["tables"]():
        assert table in page


@pytest.mark.parametrize("row", ["InstAParam-at-width-64", "InstAParam", "InstAParam-single"])
def test_the_docs_hold_the_accuracy_of_guessing_the_class_from_one_block(row):
    file = ROOT / f"benchmarks/results/full-cifar10/{row}-seed0/results.json"
    run = json.loads(file.read_bytes())
    shares = np.reshape(run["routing"], (5, 2, -1))  # tasks, classes, blocks
    accuracy = 50 + 50 * abs(shares[:, 0] - shares[:, 1])
    ranked = np.sort(accuracy).mean(0)
    shuffled = run["routing_diagnostics"]["shuffled_accuracy"]
    cells = f"| {shuffled:.1f} | {ranked[-1]:.1f} | {ranked[-10]:.1f} |"
    assert cells in (ROOT / "docs/results.md").read_text(encoding="utf-8")
