import csv

import pytest
from made_up_runs import ending_at, write_run, write_sweep

import everlearn
from everlearn import InputError
from everlearn.cli import main


@pytest.fixture
def runs(tmp_path):
    scores = {"er": [50, 60, 70, 10], "mine": [51, 62, 73], "once": [40]}
    for method, by_seed in scores.items():
        for seed, score in enumerate(by_seed):
            write_run(tmp_path / f"{method}{seed}", method, seed, ending_at(score))
    return tmp_path


def test_differences_are_paired_by_seed_and_have_students_interval(runs):
    rows = {row["label"]: row for row in everlearn.report(runs, against="er")}
    keys = [f"acc_diff{ending}" for ending in ("", "_pairs", "_low", "_high")]
    margin = 4.302653 / 3**0.5  # the differences are 1, 2 and 3
    assert [rows["mine"][key] for key in keys] == pytest.approx([2, 3, 2 - margin, 2 + margin])
    assert [rows["once"][key] for key in keys] == [-10, 1, None, None]


@pytest.mark.parametrize("suffix", [".md", ".tex", ".html"])
def test_the_command_shows_differences_and_each_seed(runs, capsys, suffix):
    out = runs / f"out{suffix}"
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["report", str(runs), "--against", "er", "--per-seed", "--out", str(out)])
    printed = " ".join(capsys.readouterr().out.split())
    assert "mine 3 +2.00 -0.48 to +4.48" in printed
    assert "er 3 10.00" in printed
    assert all(part in out.read_text(encoding="utf-8") for part in ("0.48 to +4.48", "73.00"))


def test_per_seed_records_are_the_runs(runs):
    everlearn.report(runs, out=runs / "out.csv", against="er", per_seed=True)
    rows = list(csv.DictReader((runs / "out.csv").read_text(encoding="utf-8-sig").splitlines()))
    mine = [(row["seed"], row["acc"], row["acc_diff"]) for row in rows if row["label"] == "mine"]
    assert mine == [("0", "51.0", "1.0"), ("1", "62.0", "2.0"), ("2", "73.0", "3.0")]


def test_the_baseline_must_be_one_row(runs):
    with pytest.raises(InputError, match="Did you mean 'er'"):
        everlearn.report(runs, against="err")
    write_run(runs / "fast", "er", settings={"method.lr": 0.1})
    with pytest.raises(InputError, match=r"several rows.*'er \(lr=0.1\)'"):
        everlearn.report(runs, against="er")
    assert everlearn.report(runs, against="er (lr=0.1)")[0]["against"] == "er (lr=0.1)"


@pytest.mark.parametrize("against", ["er (lr=0.1)", "Replay (lr=0.1)"])
def test_a_renamed_baseline_answers_to_both_names(runs, against):
    write_run(runs / "fast", "er", 0, ending_at(30), settings={"method.lr": 0.1})
    rows = everlearn.report(runs, against=against, names={"er": "Replay"})
    (mine,) = (row for row in rows if row["label"] == "mine")
    assert (mine["against"], mine["acc_diff"]) == ("Replay (lr=0.1)", 21)


def test_a_new_name_that_begins_with_another_finds_its_own_row(runs):
    rows = everlearn.report(runs, against="ER plus", names={"er": "ER", "mine": "ER plus"})
    assert {row["label"]: row["acc_diff"] for row in rows}["ER"] == -2


def test_given_class_orders_are_pooled_and_paired(tmp_path):
    entries = []
    for place, order in enumerate([[0, 1], [1, 0]]):
        for method, gain in {"er": 0, "mine": 5}.items():
            name, matrix = f"{method}{place}", ending_at(50 + 20 * place + gain)
            write_run(tmp_path / name, method, 0, matrix, {"scenario.class_order": order})
            entries.append({"folder": name, "label": f"{method} class_order={order}"})
    write_sweep(tmp_path, entries)
    rows = everlearn.report(tmp_path, against="er")
    found = [(row["label"], row["seeds"], row["acc"], row["acc_diff_low"]) for row in rows]
    assert found == [("mine", 2, 65, 5), ("er", 2, 60, 0)]
