"""A release that adds a setting or changes a default, as the earlier release's folders meet it."""

import json
from contextlib import nullcontext
from typing import Annotated

import pytest
from small_sweeps import Inline, sweep_file

import everlearn
from everlearn.core.settings import Before, Settings, resolve
from everlearn.experiments.settings_file import load_settings
from everlearn.methods import registry
from everlearn.methods.finetune import Finetune
from everlearn.sweeps import driver


class Earlier(Finetune):
    name = "growing"

    class Config(Finetune.Config):
        lr: float = 0.03


class Later(Finetune):
    name = "growing"

    class Config(Finetune.Config):
        lr: Annotated[float, Before(0.03)] = 0.01
        views: Annotated[int, Before(1)] = 4
        harmless: bool = True


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(driver, "LocalExecutor", lambda _: nullcontext(Inline()))
    monkeypatch.setattr("everlearn.experiments.spec.code_digest", lambda *_: None)  # as if built in
    monkeypatch.setitem(registry._methods, "growing", Earlier)
    return sweep_file(tmp_path, 'methods = ["growing"]')


def upgrade(folder):
    """Make the folder's files look as version 1 wrote them, and install the later method."""
    for path in folder.rglob("*.json"):
        stored = json.loads(path.read_text())
        kept = {key: stored[key] for key in stored.keys() - {"settings_version", "non_default"}}
        path.write_text(json.dumps(kept))
    registry._methods["growing"] = Later


def test_each_version_has_its_own_defaults():
    class Twice(Settings):
        size: Annotated[int, Before(20, version=3), Before(10)] = 30

    sizes = [resolve({}, {"data": Twice}, "", version)["data"].size for version in (1, 2, 3)]
    assert sizes == [10, 20, 30]
    assert resolve({"data.size": 5}, {"data": Twice}, "", 1)["data"].size == 5
    assert (Twice(size=10).non_default(), Twice().non_default()) == ({}, {"size": 30})


@pytest.mark.parametrize("out", [None, "runs/mine"])
def test_the_old_command_finds_its_run(file, tmp_path, out, caplog):
    old = everlearn.run(file, method="growing", out=out)
    upgrade(tmp_path)
    assert everlearn.run(file, method="growing", out=out)["cost"] == old["cost"]
    assert "method.lr=0.03, not 0.01" in caplog.text
    assert len(list((tmp_path / "runs").iterdir())) == 1


def test_old_and_new_runs_share_a_row_only_at_the_same_values(file, tmp_path):
    everlearn.run(file, method="growing")
    upgrade(tmp_path)
    everlearn.run(file, method="growing", seed=1, settings={"method.lr": 0.03, "method.views": 1})
    assert everlearn.run(file, method="growing", seed=1)["spec"]["method"]["views"] == 4
    rows = everlearn.report("runs")
    assert {row["settings"]["method.views"]: row["seeds"] for row in rows} == {1: 2, 4: 1}


def test_an_old_sweep_goes_on_with_its_old_values(file, tmp_path):
    everlearn.sweep(file, out="out")
    upgrade(tmp_path)
    runs = everlearn.sweep(file, out="out", settings={"sweep.seeds": 2}).runs
    assert [run["results"]["spec"]["method"]["lr"] for run in runs] == [0.03, 0.03]
    assert [row["seeds"] for row in everlearn.report("out")] == [2]


def test_a_preset_remembers_its_earlier_values(tmp_path):
    text = 'data.source = "x"\nmodel.width = 8\nmodel.norm = "gn"\n[before]\nmodel.width = 4'
    (tmp_path / "preset.toml").write_text(text)
    models = [load_settings(tmp_path / "preset.toml", version).spec({}).model for version in (1, 2)]
    assert [(model.width, model.norm) for model in models] == [(4, "gn"), (8, "gn")]
