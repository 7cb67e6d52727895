import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from made_up_runs import ending_at, write_run, write_sweep

import everlearn
from everlearn import InputError
from everlearn.cli import main

FIXTURE = Path(__file__).parents[1] / "fixtures" / "report-v1"


def columns(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def test_seeds_give_a_mean_and_a_sample_deviation_and_rows_are_ranked(tmp_path):
    for seed, accuracy in enumerate([50.0, 60.0, 70.0]):
        write_run(tmp_path / f"er-{seed}", "er", seed, ending_at(accuracy))
    write_run(tmp_path / "deep" / "down", "not-installed", 0, ending_at(65.0))
    assert columns(everlearn.report(tmp_path), "rank", "label", "seeds", "acc", "acc_std") == [
        (1, "not-installed", 1, 65, None),
        (2, "er", 3, 60, 10),
    ]


@pytest.mark.parametrize(
    "difference",
    [
        {"settings": {"data.source": "other"}},
        {"settings": {"data.validation": 0.1}},
        {"settings": {"data.train_per_class": 20}},
        {"settings": {"scenario.name": "task-incremental"}},
        {"settings": {"scenario.epochs": 5}},
        {"settings": {"scenario.setting_of_a_later_version": 1}},
        {"matrix": [[50.0], [40.0, 50.0]]},
        {"data": {"fingerprint": "beef", "image_size": 32, "evaluated_on": "test"}},
    ],
)
def test_other_protocols_are_neither_averaged_nor_ranked_together(tmp_path, difference):
    write_run(tmp_path / "a", seed=0)
    write_run(tmp_path / "b", seed=1, **difference)
    rows = everlearn.report(tmp_path)
    assert columns(rows, "rank", "seeds") == [(1, 1), (1, 1)]
    assert rows[0]["protocol"] != rows[1]["protocol"]


def test_where_and_how_a_run_executed_does_not_split_a_row(tmp_path):
    write_run(tmp_path / "a", seed=0)
    execution = {"run.device": "cuda", "run.engine": "plain", "run.tensorboard": True}
    write_run(tmp_path / "b", seed=1, settings=execution | {"data.source": "D:\\sets\\toys"})
    write_run(tmp_path / "c", seed=2, settings={"method.new": None})
    assert columns(everlearn.report(tmp_path), "seeds") == [(3,)]


@pytest.mark.parametrize(
    ("settings", "labels"),
    [
        ({"method.lr": 0.1}, ["er (lr=0.03)", "er (lr=0.1)"]),
        ({"model.width": 20}, ["er (width=8)", "er (width=20)"]),
        ({"run.precision": "b"}, ["er (run.precision=none)", "er (run.precision=b)"]),
    ],
)
def test_any_other_setting_makes_a_row_that_is_named_after_it(tmp_path, settings, labels):
    write_run(tmp_path / "a", seed=0)
    write_run(tmp_path / "b", seed=1, settings=settings)
    assert [row["label"] for row in everlearn.report(tmp_path)] == labels


def test_the_commonest_of_many_variants_does_not_pass_for_the_plain_method(tmp_path):
    changes = [{}, {"method.lr": 0.1}, {"model.width": 20}, {"run.precision": "b"}]
    for number, settings in enumerate(changes):
        write_run(tmp_path / str(number), settings=settings)
    assert {row["label"] for row in everlearn.report(tmp_path)} == {
        "er (width=8, lr=0.03, run.precision=none)",
        "er (lr=0.1)",
        "er (width=20)",
        "er (run.precision=b)",
    }
    with pytest.raises(ValueError, match="er has several rows"):
        everlearn.report(tmp_path, against="er")


def test_a_published_column_without_figures_says_where_they_come_from(tmp_path, caplog):
    write_run(tmp_path / "a")
    everlearn.report(tmp_path, columns=["acc", "published_acc"])
    assert "sweep.published" in caplog.text


def test_other_weights_under_one_name_make_another_row(tmp_path):
    for seed, digest in enumerate(["aaaa", "bbbb"]):
        write_run(tmp_path / digest, seed=seed, encoder={"name": "net", "sha256": digest})
    assert columns(everlearn.report(tmp_path), "label", "encoder") == [
        ("er (encoder.sha256=aaaa)", "net"),
        ("er (encoder.sha256=bbbb)", "net"),
    ]


def test_a_copy_of_a_run_is_not_another_seed(tmp_path, caplog):
    shutil.copytree(write_run(tmp_path / "a"), tmp_path / "copy")
    assert columns(everlearn.report(tmp_path, tmp_path / "a"), "seeds", "acc_std") == [(1, None)]
    assert "such as copy" in caplog.text


def test_undefined_metrics_stay_undefined_and_rank_last(tmp_path):
    write_run(tmp_path / "a", "untested", matrix=[[None], [None, None]])
    write_run(tmp_path / "b", "joint", matrix=[[None], [0.0, 0.0]])
    assert columns(everlearn.report(tmp_path), "label", "acc", "fm", "la") == [
        ("joint", 0, None, None),
        ("untested", None, None, None),
    ]


def test_a_sweep_gives_labels_and_published_figures_also_to_a_part_of_it(tmp_path, caplog):
    listed = {"label": "Ours", "published": {"acc": [75.86, 0.35]}, "departures": ["Narrower."]}
    write_run(tmp_path / "er" / "0")
    runs = [{"folder": "er/0", **listed}, {"folder": "er/1", **listed}]
    write_sweep(tmp_path, runs, source="Table 1")
    keys = ("label", "published_acc", "published_acc_std", "published_source", "departures")
    expected = [("Ours", 75.86, 0.35, "Table 1", ["Narrower."])]
    assert columns(everlearn.report(tmp_path / "er" / "0"), *keys) == expected
    assert caplog.text == ""
    assert columns(everlearn.report(tmp_path), *keys) == expected
    assert "1 run has not finished" in caplog.text


def test_one_label_does_not_merge_different_settings(tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", seed=1, settings={"method.lr": 0.1})
    write_sweep(tmp_path, [{"folder": name, "label": "ER"} for name in "ab"])
    assert [row["label"] for row in everlearn.report(tmp_path)] == ["ER (lr=0.03)", "ER (lr=0.1)"]


def test_linked_runs_are_found_and_a_circle_of_links_ends(tmp_path):
    (chosen := tmp_path / "chosen").mkdir()
    (chosen / "best").symlink_to(write_run(tmp_path / "elsewhere"))
    (chosen / "circle").symlink_to(chosen)
    assert len(everlearn.report(chosen)) == 1


@pytest.mark.parametrize(
    "damage",
    [
        {"format_version": 99},
        {"metrics": {"acc": "high"}},
        {"metrics": {"acc": float("nan")}},
        {"accuracy_matrix": [[1.0]]},
        {"spec": {}},
        {"tasks": []},
        {"routing": [[[0.5]]]},
    ],
)
def test_a_damaged_file_is_named_and_does_not_hide_the_rest(tmp_path, caplog, damage):
    write_run(tmp_path / "good")
    write_run(tmp_path / "bad", seed=1, **damage)
    assert columns(everlearn.report(tmp_path), "seeds") == [(1,)]
    assert str(Path("bad", "results.json")) in caplog.text
    with pytest.raises(InputError, match=r"results\.json"):
        everlearn.report(tmp_path / "bad")


def test_a_damaged_sweep_file_costs_only_its_labels(tmp_path, caplog):
    write_run(tmp_path / "a")
    (tmp_path / "sweep.json").write_text("{")
    assert columns(everlearn.report(tmp_path), "label") == [("er",)]
    assert "sweep.json is damaged" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "There is no folder missing"),
        (["empty"], "no finished run in empty"),
        (["run", "--out", "table.docx"], "must end in one of"),
        (["run", "--out", "run/results.json"], "must end in one of"),
        (["run", "--out", "empty"], "is a folder"),
    ],
)
def test_mistakes_end_with_status_2(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    write_run(tmp_path / "run")
    with pytest.raises(SystemExit, match="2"):
        main(["report", *arguments])
    assert message in capsys.readouterr().err


def test_the_first_format_still_reads_and_needs_no_torch(tmp_path):
    code = (
        "import everlearn, json, sys; rows = everlearn.report(sys.argv[1]);"
        "print(json.dumps([rows[0]['label'], rows[0]['published_acc'], 'torch' in sys.modules]))"
    )
    shutil.copytree(FIXTURE, tmp_path / "sweep")
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "sweep"])
    assert json.loads(output) == ["Fine-tuning", 50.0, False]
