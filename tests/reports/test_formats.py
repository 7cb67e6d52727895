import csv
import json
import shutil
import subprocess
from html import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_runs import AWKWARD, ending_at, write_awkward_sweep, write_run, write_sweep
from markdown_it import MarkdownIt

import everlearn
from everlearn.core.text import printable
from everlearn.reports import markdown
from everlearn.reports.report import print_report
from everlearn.reports.summary import print_run
from everlearn.reports.tables import metric_prefix

RENDER = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return write_awkward_sweep(tmp_path_factory.mktemp("sweep"))


def words(text):
    return " ".join(text.split())


def test_the_terminal_marks_encoders_and_obeys_no_name(tmp_path, capsys):
    for seed in range(2):
        matrix, settings = ending_at(60.0 + 2 * seed), {"model.encoder": "net"}
        write_run(tmp_path / str(seed), "[red]\x1b[2J", seed, matrix, settings)
    print_report([tmp_path])
    output = words(capsys.readouterr().out)
    assert "[red]\\x1b[2J † 2 61.00 ± 1.41 34.00 ± 1.41 83.67 ± 0.47 3 G 4 MB 2.0" in output
    assert "† Uses a pre-trained encoder: net." in output


def test_a_narrow_terminal_drops_columns_instead_of_cutting_numbers(sweep, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "64")
    print_report(sweep)
    output = words(capsys.readouterr().out)
    assert "80.50 ± 0.71 14.50 ± 0.71 90.17 ± 0.24" in output
    assert "also shows: FLOPs, State, Seconds" in output


def test_published_costs_are_not_written_as_percent(tmp_path, capsys):
    write_run(tmp_path / "a")
    published = {"parameters": [11.2e6, None], "memory_bytes": [3e6, None]}
    write_sweep(tmp_path, [{"folder": "a", "label": "ER", "published": published}])
    print_report(tmp_path)
    output = words(capsys.readouterr().out)
    assert "Method Parameters Paper Parameters Paper memory" in output
    assert "ER 99 11.2 M 3 MB" in output


def test_a_run_ends_with_its_tasks_and_metrics(tmp_path, capsys):
    print_run(json.loads((write_run(tmp_path) / "results.json").read_text()))
    output = words(capsys.readouterr().out)
    assert "2 c2, c3 80.00 50.00" in output
    assert "er 1 60.00 30.00 80.00 -30.00" in output


def test_csv_has_numbers_and_no_formula(sweep, tmp_path):
    everlearn.report(sweep, out=tmp_path / "new" / "table.CSV")
    with (tmp_path / "new" / "table.CSV").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows] == ["<b>", "'=1+1", "50% $off_$", "ひまわり"]
    assert [name for task in json.loads(rows[0]["tasks"]) for name in task] == AWKWARD
    keys = ("acc", "bwt", "published_acc", "published_fm_std", "seeds")
    assert [rows[0][key] for key in keys] == ["80.5", "-14.5", "75.86", "", "2"]


def test_markdown_renders_names_as_text_beside_the_published_figures(sweep, tmp_path):
    everlearn.report(sweep, out=tmp_path / "table.md")
    text = (tmp_path / "table.md").read_text(encoding="utf-8")
    assert "| =1+1 | 70.50 ± 0.71 | 75.86 ± 0.35 | 24.50 ± 0.71 | 4.24 |" in text.replace("\\", "")
    page = RENDER(text)
    assert all(escape(name) in page for name in [*AWKWARD, "[1] 5% <i>"])
    assert "<strong>80.50 ± 0.71</strong>" in page


@given(st.text("ab1 .)_*`~<>&|\\[]()!#-+=$:/\nひ", min_size=1).filter(str.strip))
def test_any_text_survives_markdown(text):
    shown = escape(printable(text).strip())
    assert RENDER(markdown.escape(text)) == f"<p>{shown}</p>\n"
    assert f"<td>{shown}</td>" in RENDER(f"| a |\n|---|\n| {markdown.escape(text)} |")


@pytest.mark.parametrize(
    ("engine", "in_a_paper"), [("pdflatex", False), ("pdflatex", True), ("lualatex", False)]
)
def test_latex_compiles_alone_and_in_a_paper(sweep, tmp_path, engine, in_a_paper):
    if not (shutil.which(engine) and shutil.which("pdftotext")):
        pytest.skip(f"needs {engine} and pdftotext")
    everlearn.report(sweep, out=tmp_path / "tables.tex")
    body = r"\input{tables} \input{tables} The end."
    paper = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(paper)
    name = "paper" if in_a_paper else "tables"
    command = [engine, "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", name]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1500:]
    assert "Missing character" not in (tmp_path / f"{name}.log").read_text(errors="replace")
    text = subprocess.check_output(["pdftotext", f"{name}.pdf", "-"], cwd=tmp_path).decode()
    assert all(part in text for part in ("<b>", "=1+1", "50% $o", "80.50", "75.86", "5% <i>"))
    assert "ひまわり" in text or "[U+3072 U+307E U+308F U+308A]" in words(text)
    assert ("The end." in text, "Tasks of" in text) == (in_a_paper, not in_a_paper)


@pytest.mark.parametrize(
    ("value", "text"), [(12, "12"), (999_999, "1 M"), (30_900_326_400, "30.9 G"), (2e15, "2 P")]
)
def test_large_numbers_get_a_prefix(value, text):
    assert metric_prefix(value) == text
