"""Tables that go into a paper as they are."""

import csv
import shutil
import subprocess

import pytest
from made_up_runs import ending_at, write_run, write_sweep

import everlearn
from everlearn import InputError
from everlearn.cli import main


@pytest.fixture
def runs(tmp_path):
    """Two searches, as 0.1.0 listed them. `der` ran only on toys, and with one seed."""
    for source, rate, accuracy in (("toys", 0.1, 60.0), ("pets_&_co", 0.3, 70.0)):
        folder, label = tmp_path / "runs" / source, f"er lr={rate}"
        settings = {"data.source": source, "method.lr": rate}
        entries = [{"folder": "validation/er", "label": label}]
        write_run(folder / "validation/er", settings=settings | {"data.validation": 0.1})
        for seed in range(2):
            write_run(folder / f"er{seed}", "er", seed, ending_at(accuracy + 2 * seed), settings)
            entries.append({"folder": f"er{seed}", "label": label, "published": {"acc": [55, 1]}})
        write_sweep(folder, entries, source="Table 9")
    write_run(tmp_path / "runs/toys/der", "der", matrix=ending_at(50.0))
    return tmp_path / "runs"


def table_lines(runs, **options):
    everlearn.report(runs, out=runs / "table.md", **options)
    lines = (runs / "table.md").read_text().splitlines()
    return [
        line.strip("| ").split(" | ") for line in lines if line[:1] == "|" and "---" not in line
    ]


def test_chosen_columns_and_plain_names_make_the_only_table(runs):
    assert table_lines(runs / "toys", columns="acc, published_acc", names={"der": "DER"}) == [
        ["Method", "ACC", "Paper ACC"],
        ["er", "**61.00 ± 1.41**", "55.00 ± 1.00"],
        ["DER", "50.00 (n=1)", "-"],
    ]


def test_either_name_may_hold_an_equals_sign(runs):
    names = ["--name", "er lr=0.1=ER", "--name", "der=DER (α=1)"]
    with pytest.raises(SystemExit, match="0"):
        main(["report", str(runs / "toys"), *names, "--out", str(runs / "table.md")])
    text = (runs / "table.md").read_text(encoding="utf-8")
    assert "| ER |" in text and "| DER (α=1) |" in text


def test_trials_are_shown_when_they_are_all_there_is(runs):
    assert table_lines(runs / "toys/validation", columns=["acc"])[1] == ["er lr=0.1", "60.00"]


def test_data_sets_stand_side_by_side_although_their_rates_differ(runs):
    names = {"er": "ER", "toys": "Toys"}
    assert table_lines(runs, columns=["acc"], names=names, side_by_side=True) == [
        ["Method", "pets\\_&amp;\\_co ACC", "Toys ACC"],
        ["ER", "71.00 ± 1.41", "**61.00 ± 1.41**"],
        ["der", "-", "50.00 (n=1)"],
    ]


@pytest.mark.parametrize("order", [("toys", "pets_&_co"), ("pets_&_co", "toys")])
def test_data_sets_stand_in_the_order_given(runs, order):
    records = everlearn.report([runs / source for source in order])
    titles = [one["protocol"] for one in records if one["evaluated_on"] == "test"]
    assert tuple(dict.fromkeys(title.partition(",")[0] for title in titles)) == order


def test_a_name_reaches_every_row_of_a_grid_and_no_other(tmp_path):
    labels = ["er images=10 lr=0.1", "er images=20 lr=0.3", "er with SPN", "er-ace images=10"]
    entries = []
    for place, label in enumerate(labels):
        write_run(tmp_path / str(place), "er", 0, ending_at(80.0 - place), {"model.width": place})
        entries.append({"folder": str(place), "label": label, "search": label.split(" lr")[0]})
    write_sweep(tmp_path, entries)
    names = {"er": "ER", "er images=20": "Large ER"}
    shown = [line[0] for line in table_lines(tmp_path, columns="acc", names=names)[1:]]
    assert shown == ["ER images=10", "Large ER", "er with SPN", "er-ace images=10"]


def test_paired_differences_have_the_chosen_metrics(runs):
    *_, header, der = table_lines(runs / "toys", columns="bwt,train_flops,seeds", against="er")
    assert header == ["Method", "Pairs", "BWT difference", "Interval"]
    assert der[:3] == ["der", "1", "-10.00"]


def test_notes_group_equal_replay_and_advise_no_budget_that_is_set(tmp_path, capsys):
    for place, (method, size) in enumerate([("a", 64), ("b", 10), ("c", 64)]):
        settings = {"method.replay_size": size, "budget.images": 10 + 10 * place}
        cost = {"stored_images": 10 + 10 * place}
        write_run(tmp_path / method, method, 0, ending_at(80.0 - place), settings, cost=cost)
    with pytest.raises(SystemExit, match="0"):
        main(["report", str(tmp_path)])
    text = capsys.readouterr().out
    assert "64 for a, c; 10 for b." in text
    assert "from 10 to 30 images" in text and "budget.images" not in text


@pytest.mark.parametrize("side_by_side", [False, True])
def test_latex_has_no_trials_and_no_tuned_values(runs, side_by_side):
    everlearn.report(runs, out=runs / "main.tex", columns="acc,fm", side_by_side=side_by_side)
    text = (runs / "main.tex").read_text()
    assert "validation" not in text and "lr=" not in text and r"\label{tab:main}" in text
    assert text.count(r"\begin{table}") == (1 if side_by_side else 2)
    assert (r"\multicolumn{2}{c}{pets\_\&\_co}" in text) == side_by_side


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
@pytest.mark.parametrize("packages", ["booktabs,graphicx", "graphicx"])
def test_a_side_by_side_table_compiles_in_a_paper(runs, packages):
    everlearn.report(runs, out=runs / "main.tex", side_by_side=True)
    paper = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (runs / "paper.tex").write_text(paper + r"\input{main}\input{main}\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    assert subprocess.run(command, cwd=runs, capture_output=True).returncode == 0


def test_a_csv_file_has_the_chosen_columns_and_keeps_the_tuned_values(runs):
    everlearn.report(runs / "toys", out=runs / "table.csv", columns="fm", names={"er": "ER"})
    with (runs / "table.csv").open(encoding="utf-8-sig") as file:
        header, first, *_ = csv.reader(file)
    assert (header, first[2]) == (
        ["protocol", "evaluated_on", "label", "fm", "fm_std"],
        "ER lr=0.1",
    )


@pytest.mark.parametrize(
    "options",
    [
        {"columns": "accuracy"},
        {"names": {"err": "ER"}},
        {"side_by_side": True, "against": "er"},
        {"side_by_side": True, "names": {"der": "X", "er lr=0.1": "X"}},
    ],
)
def test_a_slip_is_refused_and_nothing_is_written(runs, options):
    with pytest.raises(InputError):
        everlearn.report(runs, out=runs / "main.tex", **options)
    assert not (runs / "main.tex").exists()


@pytest.mark.parametrize("suffix", [".md", ".tex", ".html"])
def test_every_format_has_the_metrics_along_the_stream(tmp_path, capsys, suffix):
    metrics = {"acc": 60.0, "worst_case_acc": 12.34, "test_then_train_acc": 56.78}
    write_run(tmp_path / "er", metrics=metrics)
    with pytest.raises(SystemExit, match="0"):
        main(["report", str(tmp_path), "--out", str(out := tmp_path / f"report{suffix}")])
    for text in (capsys.readouterr().out, out.read_text(encoding="utf-8")):
        assert "12.34" in text and "56.78" in text
