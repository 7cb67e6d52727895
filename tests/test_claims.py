"""The verdicts in the docs are those that the stored results give."""

import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_docs_hold_the_tables_that_the_script_prints():
    page = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    for table in runpy.run_path(str(ROOT / "benchmarks/claims.py"))["tables"]():
        assert table in page
