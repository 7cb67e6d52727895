"""Runs and sweeps of the earlier releases, as today's defaults meet them."""

import json
import shutil
import tarfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from small_sweeps import Inline

import everlearn
from everlearn import InputError
from everlearn.experiments.folder import stored_settings
from everlearn.experiments.migrations import upgrade_label, upgrade_settings
from everlearn.methods import registry
from everlearn.sweeps import driver

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Unpack the second release's sweep, and give `er` another default rate than it had."""
    monkeypatch.chdir(tmp_path)
    with tarfile.open(FIXTURES / "stopped-sweep-v2.tar.xz") as archive:
        archive.extractall(filter="data")
    earlier = registry.get_method("er")

    class Later(earlier):
        name = "er"

        class Config(earlier.Config):
            lr: float = 0.5

    monkeypatch.setitem(registry._methods, "er", Later)
    monkeypatch.setattr("everlearn.experiments.spec.code_digest", lambda *_: None)  # as if built in
    monkeypatch.setattr(driver, "LocalExecutor", lambda _: nullcontext(Inline()))
    return json.loads(Path("expected.json").read_text())


def test_a_sweep_ends_as_its_release_would_have_ended_it(expected):
    # This run had not begun, and its accuracy differs between torch versions, in the release too.
    # So it must equal a run made here, from the settings that the release stored for its row.
    alone = everlearn.run("sweep/der-seed0/spec.toml", seed=1, out="alone")
    assert alone["spec"]["method"]["distill_weight"] == 1
    expected["der-seed1"] = alone["accuracy_matrix"]
    shutil.rmtree("alone")
    runs = everlearn.sweep("sweep.toml", out="sweep").runs
    assert {run["folder"] for run in runs} == expected.keys()
    for run in runs:
        found = np.concatenate(run["results"]["accuracy_matrix"])
        assert found == pytest.approx(np.concatenate(expected[run["folder"]]), abs=2.6)  # an image
    rows = everlearn.report("sweep")
    assert [row["seeds"] for row in rows] == [2, 2, 2]
    assert all(row["label"] == row["method"] for row in rows)


def test_an_old_sweep_refuses_a_setting_that_the_caller_changes(expected):
    with pytest.raises(InputError, match=r"model\.width=2, not 4"):
        everlearn.sweep("sweep.toml", out="sweep", settings={"model.width": 4})


def test_a_folder_resumes_with_its_own_settings_and_no_others(expected):
    folder, rate = "sweep/er-seed1", stored_settings(Path("sweep/er-seed0")).spec({}).method.lr
    with pytest.raises(InputError, match=r"method\.lr"):
        everlearn.run("sweep.toml", method="er", seed=1, out=folder)
    with pytest.raises(InputError, match=r"run\.seed"):
        everlearn.run(folder, seed=2)
    results = everlearn.run(folder, settings={"run.engine": "plain"})
    assert results["spec"]["method"]["lr"] == rate != 0.5
    assert '"resume", "step": 3' in Path(folder, "events.jsonl").read_text()
    assert everlearn.run(folder)["cost"] == results["cost"]


def test_a_run_of_the_first_release_shares_a_row_with_its_repetition(tmp_path):
    shutil.copytree(FIXTURES / "run-v1", tmp_path / "old")
    everlearn.run(tmp_path / "old" / "spec.toml", seed=1, out=tmp_path / "new")
    assert [row["seeds"] for row in everlearn.report(tmp_path)] == [2]


def test_a_stored_value_is_never_replaced():
    stored = {"method": {"name": "rpsnet", "momentum": 0.9}, "model": {"csm_kernel": 3}}
    settings = upgrade_settings(stored, 1, "here")
    found = [settings[key] for key in ("method.momentum", "method.optimizer", "model.csm_kernel")]
    assert found == [0.9, "adam", 3]


def test_an_early_run_of_version_2_gets_the_settings_that_came_later():
    assert upgrade_settings({"method": {"name": "er"}}, 2, "here")["scenario.imbalance"] == 1


def test_a_folder_never_loads_its_method(tmp_path):
    text = (FIXTURES / "run-v1/spec.toml").read_text().replace("er-ring", "mine.py:Mine")
    (tmp_path / "spec.toml").write_text(text)
    with pytest.raises(InputError, match="--method"):
        everlearn.run(tmp_path)


def test_a_users_file_cannot_ask_for_old_defaults(tmp_path):
    (tmp_path / "mine.toml").write_text('format_version = 1\ndata.source = "digits"')
    with pytest.raises(InputError, match="format_version"):
        everlearn.run(tmp_path / "mine.toml")


def test_the_instaparam_of_the_earlier_releases_is_named_guided(expected):
    assert stored_settings(Path("sweep/instaparam-seed0")).spec({}).method.shortcut
    methods = {row["method"] for row in everlearn.report("sweep")}
    assert methods == {"er", "der", "instaparam-guided"}
    assert upgrade_label("InstAParam at 64", "instaparam-guided") == "InstAParam-guided at 64"
    assert upgrade_label("InstAParam", "instaparam") == "InstAParam"


@pytest.mark.parametrize(
    ("version", "stored", "today"),
    [
        (1, "instaparam-single", {"name": "instaparam-single-guided", "information_weight": 0}),
        (2, "l2p", {"key_start": "wide", "prompt_start": "wide", "head_lr": None}),
        (2, "dualprompt", {"key_start": "wide"}),
        (2, "joint", {"epochs": 1, "augment": False}),
        (3, "instaparam", {"name": "instaparam"}),
    ],
)
def test_a_stored_method_keeps_its_meaning(version, stored, today):
    settings = upgrade_settings({"method": {"name": stored}}, version, "here")
    assert {key: settings[f"method.{key}"] for key in today} == today
