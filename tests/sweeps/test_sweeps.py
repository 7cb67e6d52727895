"""The driver, with its jobs done in this process. `test_on_ray.py` uses real workers."""

import json
import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
from filelock import FileLock
from small_sweeps import Inline, numbers, sweep_file

import everlearn
from everlearn import InputError
from everlearn.cli import main
from everlearn.sweeps import driver as sweep_module
from everlearn.sweeps.plan import plan_sweep

FIXTURE = Path(__file__).parents[1] / "fixtures" / "sweep-index-v1.json"


@pytest.fixture(autouse=True)
def worker(monkeypatch, tmp_path):
    inline = Inline()
    monkeypatch.setattr(sweep_module, "LocalExecutor", lambda _: nullcontext(inline))
    monkeypatch.chdir(tmp_path)
    return inline


def listed(folder):
    return json.loads((folder / "sweep.json").read_text())["runs"]


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["sweep", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


def test_finished_runs_are_skipped_even_with_only_their_results_left(tmp_path, worker):
    file = sweep_file(tmp_path, 'methods = ["finetune", "er"]')
    first = everlearn.sweep(file, settings={"sweep.only": "er"})
    for path in (first.folder / "er-seed0").iterdir():
        if path.name != "results.json":
            path.unlink()
    everlearn.sweep(file, settings={"sweep.only": "finetune"})
    assert [entry["label"] for entry in listed(first.folder)] == ["finetune", "er"]
    both = everlearn.sweep(file)
    assert worker.done == ["er-seed0", "finetune-seed0"]
    assert both.runs[1]["results"] == first.runs[0]["results"]

    index = (both.folder / "sweep.json").read_bytes()
    with pytest.raises(InputError, match=r"model\.width=2, not 4"):
        everlearn.sweep(file, out=both.folder, settings={"model.width": 4})
    assert (both.folder / "sweep.json").read_bytes() == index


def test_a_failed_run_stops_no_other_and_is_tried_again(tmp_path, worker, capsys):
    file = sweep_file(tmp_path, 'methods = ["finetune"]\ngrid.method.lr = [1e30, 0.1]')
    status, table, said = command(capsys, file, "--out", "out")
    assert status == 1 and "1 of 2 runs failed" in said and "Traceback" not in said
    assert "finetune lr=0.1" in table
    assert "1 run has failed, such as out/finetune-lr=1e+30-seed0" in said
    assert "diverged" in Path("out/finetune-lr=1e+30-seed0/error.txt").read_text()
    assert command(capsys, file, "--out", "out")[0] == 1
    assert worker.done[2:] == ["finetune-lr=1e+30-seed0"]


def test_the_best_on_validation_data_is_the_only_one_tested(tmp_path):
    file = sweep_file(
        tmp_path,
        'methods = ["finetune"]\nseeds = [5]\nchoose.method.lr = [0.01, 1e30, 0.1]\n'
        "validation = 0.25",
    )
    done = everlearn.sweep(file)
    assert [run["stage"] for run in done.runs] == ["validation"] * 3 + ["test"]
    assert [run["status"] for run in done.runs] == ["finished", "failed", "finished", "finished"]
    assert [entry["folder"] for entry in listed(done.folder)] == [r["folder"] for r in done.runs]
    trial, tested = done.runs[0]["results"], done.runs[3]["results"]
    assert (trial["data"]["evaluated_on"], trial["spec"]["data"]["validation"]) == (
        "validation",
        0.25,
    )
    assert (tested["data"]["evaluated_on"], tested["spec"]["run"]["seed"]) == ("test", 5)

    for scores, winner in (((60, 70), 0.1), ((70, 60), 0.01), ((0, 0), 0.01)):
        for run, score in zip(done.runs[0:3:2], scores, strict=True):
            run["results"]["metrics"]["acc"] = score
            (done.folder / run["folder"] / "results.json").write_text(json.dumps(run["results"]))
        assert everlearn.sweep(file).runs[3]["results"]["spec"]["method"]["lr"] == winner
    tested = [row for row in everlearn.report(done.folder) if row["evaluated_on"] == "test"]
    assert [row["label"] for row in tested] == ["finetune lr=0.01"]


def test_a_search_warns_of_an_edge_and_is_widened_in_place(tmp_path, worker, caplog):
    file = sweep_file(
        tmp_path, "rows.mine = { method.name = 'finetune', choose.method.lr = [0.1, 0.2] }"
    )

    def sweep(scores, **settings):
        """With made-up scores, which the trials get after they have run."""
        done = everlearn.sweep(file, settings=settings)
        for run in done.runs[:-1]:
            run["results"]["metrics"]["acc"] = scores[run["chosen"]["method.lr"]]
            (done.folder / run["folder"] / "results.json").write_text(json.dumps(run["results"]))
        caplog.clear()
        return everlearn.sweep(file)

    assert sweep({0.1: 50, 0.2: 60}).runs[-1]["label"] == "mine lr=0.2"
    assert "highest method.lr" in caplog.text
    done = sweep({0.1: 50, 0.2: 60, 0.3: 70, 0.4: 65}, **{"sweep.choose.method.lr": [0.3, 0.4]})
    assert done.runs[-1]["label"] == "mine lr=0.3" and not caplog.records
    assert len(worker.done) == 7  # four trials, and each of the three winners
    tested = [row for row in everlearn.report(done.folder) if row["evaluated_on"] == "test"]
    assert [row["label"] for row in tested] == ["mine lr=0.3"]
    assert everlearn.report(done.folder / "mine-lr=0.2-seed0")[0]["label"] == "mine lr=0.2"


def test_a_callback_runs_in_this_process_and_knows_its_run(tmp_path, worker):
    events = []
    file = sweep_file(tmp_path, 'methods = ["finetune"]\nseeds = 2')
    done = everlearn.sweep(file, callback=events.append)
    assert not worker.done and [event.kind for event in events].count("step") == 8
    scores = {(one.folder.name, one.settings["run.seed"]): one.accuracy for one in events}
    assert scores == {
        (run["folder"], run["seed"]): run["results"]["accuracy_matrix"][-1] for run in done.runs
    }


def test_ctrl_c_says_how_to_go_on(tmp_path, worker, capsys):
    def interrupt(_):
        raise KeyboardInterrupt

    worker.change = interrupt
    status, _, said = command(capsys, sweep_file(tmp_path, 'methods = ["er"]'))
    assert status == 130 and "The same command resumes" in said


def test_a_dry_run_names_the_row_that_does_not_fit_the_data(tmp_path, capsys):
    table = 'methods = ["er"]\ngrid.scenario.tasks = [2, 20]\nchoose.data.flip = [true, false]'
    status, _, said = command(capsys, sweep_file(tmp_path, table), "--dry-run")
    assert status == 2 and "In the row 'er tasks=20 flip=true': Cannot split" in said
    assert "Warning: Choosing data.flip" in said


def test_a_worker_without_the_folder_sends_the_run_back(tmp_path, worker):
    worker.change = lambda job: replace(job, folder=tmp_path / "unseen", marker=tmp_path / "none")
    file = sweep_file(tmp_path, 'methods = ["er"]')
    done = everlearn.sweep(file)
    assert not (tmp_path / "unseen").exists()
    assert numbers(done.runs[0]["results"]) == numbers(everlearn.run(file, method="er", out="one"))
    assert everlearn.load_learner(done.folder / "er-seed0").layout.classes == 4


def test_an_index_of_version_1_is_kept_and_a_newer_one_refused(tmp_path):
    file, out = sweep_file(tmp_path, 'methods = ["finetune"]'), tmp_path / "out"
    (out / "MuFAN-seed0").mkdir(parents=True)
    (out / "MuFAN-seed0" / "results.json").touch()
    shutil.copy(FIXTURE, out / "sweep.json")
    everlearn.sweep(file, out=out)
    old, new = json.loads(FIXTURE.read_text()), json.loads((out / "sweep.json").read_text())
    assert new["runs"][1:] == old["runs"]
    assert (new.keys() - old.keys(), new["settings_version"]) == ({"settings_version"}, 1)
    assert list(new["runs"][0]) == list(old["runs"][0])
    for text, message in (('{"format_version": 2}', "Upgrade"), ("[]", "damaged")):
        (out / "sweep.json").write_text(text)
        with pytest.raises(InputError, match=message):
            everlearn.sweep(file, out=out)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--workers", "2", "--ray", "auto"], "not both"),
        (["--workers", "0"], "at least 1"),
        (["--data", "no/such/folder"], "no/such/folder"),
        (["--data", "a", "--set", "data.source=b"], "given twice"),
        (["--set", "run.device=tpu"], "no device"),
        (["--out", "tiny.toml"], "is a file"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, capsys, arguments, message):
    file = sweep_file(tmp_path, 'methods = ["er"]')
    status, _, said = command(capsys, file, *arguments)
    assert status == 2 and message in said
    assert list(tmp_path.iterdir()) == [file]


def test_a_sweep_waits_for_a_claimed_run_and_shares_its_failure(tmp_path, worker, monkeypatch):
    file, theirs = sweep_file(tmp_path, 'methods = ["er", "finetune"]'), Path("out/er-seed0")
    with FileLock(theirs / ".claim"):
        monkeypatch.setattr(
            sweep_module.time, "sleep", lambda _: (theirs / "error.txt").write_text("No luck.\n")
        )
        done = everlearn.sweep(file, out="out")
    assert worker.done == ["finetune-seed0"]
    assert [run["error"] for run in done.runs] == ["No luck.", None]


def test_a_dry_run_writes_nothing_and_needs_no_download(tmp_path, worker, capsys, monkeypatch):
    monkeypatch.setattr(
        "everlearn.data.datasets.named.fetch", lambda _: pytest.fail("It downloaded")
    )
    file = sweep_file(tmp_path, 'methods = ["finetune"]\nseeds = 2\nchoose.method.lr = [0.1, 0.2]')
    status, table, _ = command(capsys, file, "--data", "cifar100", "--dry-run")
    assert status == 0 and "4 of 4 runs to do" in table
    assert table.count("validation") == table.count("to be chosen") == 2
    assert not worker.done and list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("method", ["finetune", "gem"])
def test_the_estimate_is_near_what_the_run_then_counts(tmp_path, method):
    file = sweep_file(tmp_path, f'methods = ["{method}"]')
    settings = {"data.classes": 7, "scenario.tasks": 7, "data.train_per_class": 20}
    (planned,) = everlearn.sweep(file, settings=settings, dry_run=True).runs
    (done,) = everlearn.sweep(file, settings=settings).runs
    assert planned["status"] == "new"
    assert planned["estimated_flops"] == pytest.approx(done["results"]["cost"]["train_flops"], 0.15)


def test_the_estimate_does_not_charge_every_batch_for_a_new_class(tmp_path):
    file = sweep_file(tmp_path, 'methods = ["mufan"]')
    settings = {"data.classes": 10, "data.train_per_class": 40, "model.encoder": "none"}
    settings |= {"scenario.tasks": 5, "scenario.name": "task-free", "method.classes_per_task": 2}
    settings |= {"method.replay_size": 10, "method.updates": 1}
    (planned,) = everlearn.sweep(file, settings=settings, dry_run=True).runs
    (done,) = everlearn.sweep(file, settings=settings).runs
    assert planned["estimated_flops"] == pytest.approx(done["results"]["cost"]["train_flops"], 0.07)


@pytest.mark.parametrize(("method", "backbone"), [("er", "test_resnet"), ("l2p", "test_vit")])
def test_the_estimate_prices_a_backbone(tmp_path, method, backbone):
    file = sweep_file(tmp_path, f'methods = ["{method}"]')
    model = {"backbone": backbone, "pretrained": False, "train": "head", "input_size": 32}
    # The estimate gives the first batch a replay too, which would be a fifth of a shorter stream.
    settings = {"model": model, "data.train_per_class": 30}
    (planned,) = everlearn.sweep(file, settings=settings, dry_run=True).runs
    (done,) = everlearn.sweep(file, settings=settings).runs
    assert planned["estimated_flops"] == pytest.approx(done["results"]["cost"]["train_flops"], 0.15)


def test_a_backbone_for_the_whole_sweep_passes_over_methods_with_their_own_network(tmp_path):
    file = sweep_file(tmp_path, 'methods = ["er", "hat"]')
    plan = plan_sweep(file, {"model.backbone": "resnet18", "model.train": "head"})
    assert [run.spec.model.backbone for run in plan.first_runs] == ["resnet18", None]
