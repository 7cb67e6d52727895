"""The figures in the docs are those that the stored results give."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from everlearn.experiments.results import read_results
from everlearn.experiments.settings_file import load_settings
from everlearn.experiments.spec import Spec

ROOT = Path(__file__).parents[1]
CLAIMS = runpy.run_path(str(ROOT / "benchmarks/claims.py"))
ROWS = [row for rows in CLAIMS["FULL_SCALE"].values() for row in rows]
PAGE = (ROOT / "docs/results.md").read_text(encoding="utf-8")


def test_the_tables_are_those_of_the_stored_runs():
    assert PAGE.count("<!-- claims.py: ") == 3
    assert CLAIMS["rewritten"](PAGE) == PAGE, "run python benchmarks/claims.py"


@pytest.mark.parametrize("gap", ["", "\n"])
def test_one_blank_line_parts_a_table_from_the_next_paragraph(gap):
    page = CLAIMS["rewritten"](f"<!-- claims.py: full-scale -->\n\n| old |\n{gap}Next.\n")
    assert page.endswith(" |\n\nNext.\n") and "| old |" not in page


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.folder)
def test_a_full_scale_row_resolves_and_its_stored_run_has_its_settings(row):
    planned = load_settings(row.preset).spec(row.settings)
    assert planned.data.classes is None
    if row.file.exists():
        stored = Spec.resolve(read_results(row.file)["spec"])
        keys = {line.partition("=")[0] for line in planned.differences(stored)}
        assert keys <= {"data.source", "model.encoder_weights"}


def test_the_docs_hold_the_accuracy_of_guessing_the_class_from_one_block():
    run = read_results(ROOT / "benchmarks/results/full-cifar10/InstAParam-seed0/results.json")
    shares = np.reshape(run["routing"], (5, 2, -1))  # tasks, classes, blocks
    ranked = np.sort(50 + 50 * abs(shares[:, 0] - shares[:, 1])).mean(0)
    for figure in (run["routing_diagnostics"]["shuffled_accuracy"], ranked[-1], ranked[-10]):
        assert f"{figure:.1f}" in PAGE
