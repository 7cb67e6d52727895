import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from PIL import Image
from small_learners import tiny_encoder

import everlearn
from everlearn import EverlearnError, InputError
from everlearn.core.settings import flatten
from everlearn.experiments.checkpoints import read_checkpoint
from everlearn.experiments.evaluation import Evaluator
from everlearn.methods.er_ring import ErRing
from everlearn.methods.finetune import Finetune

FIXTURES = Path(__file__).parents[1] / "fixtures"
TINY = {
    "data.source": "digits",
    "data.classes": 6,
    "data.train_per_class": 15,
    "data.test_per_class": 10,
    "model.width": 4,
    "method.name": "er-ring",
}


def run(out, **settings):
    dotted = {key.replace("__", "."): value for key, value in settings.items()}
    return everlearn.run(settings=TINY | dotted, out=out, quiet=True)


def state(out):
    return read_checkpoint(out / "checkpoint.safetensors")[0]


def same_state(first, second):
    first, second = state(first), state(second)
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def stop_in(monkeypatch, owner, method, call, number=signal.SIGINT):
    """Send this process a signal during that call of the method."""
    original, calls = getattr(owner, method), []

    def counted(*arguments):
        calls.append(None)
        if len(calls) == call:
            signal.raise_signal(number)
        return original(*arguments)

    monkeypatch.setattr(owner, method, counted)
    return calls


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    return out, run(out)


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_in(patch, ErRing, "observe", 5)
        run(tmp_path / "run")
    return tmp_path / "run"


@pytest.fixture
def colours(tmp_path):
    for name in ("red", "lime", "blue", "yellow"):
        (tmp_path / "colours" / name).mkdir(parents=True)
        for number in range(10):
            image = Image.new("RGB", (8, 8), name)
            image.putpixel((number % 8, number // 8), (0, 0, 0))
            image.save(tmp_path / "colours" / name / f"{number}.png")
    return tmp_path / "colours"


def test_results_hold_the_documented_fields_and_rerun_to_the_same_numbers(unbroken, tmp_path):
    out, results = unbroken
    assert results == json.loads((out / "results.json").read_text())
    assert results["tasks"] == [["0", "1"], ["2", "3"], ["4", "5"]]
    assert [len(row) for row in results["accuracy_matrix"]] == [1, 2, 3]
    assert TINY.items() <= flatten(results["spec"]).items()
    costs = ("train_seconds", "train_flops", "parameters", "state_bytes", "peak_memory_bytes")
    assert all(results["cost"][key] > 0 for key in costs)
    again = everlearn.run(out / "spec.toml", out=tmp_path, quiet=True)
    assert again["curve"] == results["curve"]
    assert same_state(out, tmp_path)


def test_evaluating_after_every_batch_changes_nothing(unbroken, tmp_path):
    results = run(tmp_path, run__evaluate_every=10)
    assert same_state(unbroken[0], tmp_path)
    assert [point["images"] for point in results["curve"]] == list(range(10, 100, 10))
    assert results["metrics"]["worst_case_acc"] <= results["metrics"]["acc"]


def test_a_finished_run_returns_without_reading_data(unbroken, monkeypatch):
    out, results = unbroken
    monkeypatch.delattr("everlearn.experiments.runner.load_data")
    assert run(out, run__engine="plain", run__checkpoint_seconds=5) == results


@pytest.mark.parametrize(
    ("owner", "method", "call", "number", "exit"),
    [
        (ErRing, "observe", 5, signal.SIGINT, KeyboardInterrupt),
        (ErRing, "end_task", 1, signal.SIGTERM, SystemExit),
        (Evaluator, "_score", 3, signal.SIGINT, KeyboardInterrupt),
    ],
)
def test_a_signal_saves_and_no_batch_is_repeated(
    unbroken, tmp_path, monkeypatch, owner, method, call, number, exit
):
    observed = stop_in(monkeypatch, ErRing, "observe", 0)
    stop_in(monkeypatch, owner, method, call, number)
    with pytest.raises(exit):
        run(tmp_path)
    assert not (tmp_path / "results.json").exists()
    results = run(tmp_path)
    assert len(observed) == 9
    assert same_state(unbroken[0], tmp_path)
    assert results["curve"] == unbroken[1]["curve"]
    assert results["cost"]["train_flops"] == unbroken[1]["cost"]["train_flops"]


def test_mufan_killed_mid_task_ends_with_identical_weights(tmp_path):
    settings = TINY | {"method.name": "mufan", "data.size": 16, "data.train_per_class": 30}
    settings |= {"method.replay_size": 10, "data.classes": 8}
    settings |= flatten({"model": tiny_encoder(tmp_path)})
    arguments = [f"--set={key}={value}" for key, value in settings.items()]
    out, log = tmp_path / "killed", tmp_path / "killed/events.jsonl"
    # Even this small encoder is to get the file for frozen weights.
    split = "import everlearn.experiments.checkpoints as c; c._WORTH_A_FILE = 1"
    start = f"{split}; import everlearn.cli as cli; cli.main()"
    command = [sys.executable, "-c", start, "run", "--out", out, *arguments]
    with subprocess.Popen([*command, "--set=run.checkpoint_seconds=0"]) as process:
        try:
            while not log.exists() or log.read_text().count("evaluation") < 2:
                assert process.poll() is None
                time.sleep(0.02)
            with pytest.raises(InputError, match="Another process"):
                process.send_signal(signal.SIGSTOP)
                everlearn.run(settings=settings, out=out)
            process.send_signal(signal.SIGCONT)
            saved = (out / "checkpoint.safetensors").stat().st_mtime_ns
            while (out / "checkpoint.safetensors").stat().st_mtime_ns == saved:
                assert process.poll() is None
                time.sleep(0.005)
        finally:
            process.kill()
    assert 12 < read_checkpoint(out / "checkpoint.safetensors")[1]["position"]["step"] < 24
    assert (out / "frozen.safetensors").exists()
    resumed = everlearn.run(settings=settings, out=out, quiet=True)
    whole = everlearn.run(settings=settings, out=tmp_path / "whole", quiet=True)
    assert same_state(out, tmp_path / "whole")
    assert resumed["curve"] == whole["curve"]
    assert len(resumed["encoder"]["sha256"]) == 64
    assert not list(out.glob(".*.partial"))


def test_a_checkpoint_moves_between_engines_and_flops_agree(stopped, unbroken):
    results = run(stopped, run__engine="plain")
    assert results["cost"]["train_flops"] == unbroken[1]["cost"]["train_flops"]


def test_other_settings_are_refused_and_change_nothing(stopped, unbroken):
    for folder in (stopped, unbroken[0]):
        before = contents(folder)
        with pytest.raises(InputError, match=r"method.lr=0.03, not 0.1"):
            run(folder, method__lr=0.1)
        with pytest.raises(InputError, match=r"method.name=er-ring, not joint"):
            run(folder, method__name="joint")
        assert contents(folder) == before
    (stopped / "spec.toml").unlink()
    with pytest.raises(InputError, match="other settings"):
        run(stopped, run__seed=1)


def test_a_users_own_settings_file_in_the_folder_is_kept(tmp_path):
    text = "# mine\n" + "\n".join(f"{key} = {value!r}" for key, value in TINY.items())
    (tmp_path / "spec.toml").write_text(text)
    everlearn.run(tmp_path / "spec.toml", out=tmp_path)
    assert (tmp_path / "spec.toml").read_text() == text


def test_a_truncated_checkpoint_is_named_and_left_alone(stopped):
    checkpoint = stopped / "checkpoint.safetensors"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    before = contents(stopped)
    with pytest.raises(InputError, match=r"checkpoint.safetensors is cut short.*delete it"):
        run(stopped)
    assert contents(stopped) == before


def test_a_full_disk_keeps_the_checkpoint(stopped, unbroken, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents(stopped)
    with monkeypatch.context() as patch, pytest.raises(EverlearnError, match="No space left"):
        patch.setattr(os, "fsync", full)
        run(stopped)
    assert contents(stopped) | {"events.jsonl": b""} == before | {"events.jsonl": b""}
    run(stopped)
    assert same_state(stopped, unbroken[0])


@pytest.mark.parametrize(("method", "lr"), [("er-ring", 1e20), ("finetune", 1e6)])
def test_divergence_stops_the_run_and_keeps_a_good_checkpoint(tmp_path, method, lr):
    with pytest.raises(EverlearnError, match=r"diverged at step \d.*method.lr than 1e\+"):
        run(tmp_path, method__name=method, method__lr=lr, run__checkpoint_seconds=0)
    assert everlearn.load_learner(tmp_path)(torch.zeros(1, 3, 8, 8)).isfinite().all()
    assert all(tensor.isfinite().all() for tensor in state(tmp_path).values())
    assert not (tmp_path / "results.json").exists()


def test_changed_images_are_refused_on_resume(colours, tmp_path, monkeypatch):
    stop_in(monkeypatch, Finetune, "observe", 1)
    with pytest.raises(KeyboardInterrupt):
        everlearn.run(
            method="finetune", data=colours, settings={"model.width": 2}, out=tmp_path / "o"
        )
    (colours / "red/0.png").unlink()
    with pytest.raises(InputError, match="have changed"):
        everlearn.run(
            method="finetune", data=colours, settings={"model.width": 2}, out=tmp_path / "o"
        )


def test_finetuning_forgets_and_joint_training_does_not(colours, tmp_path):
    def metrics(method):
        settings = {"model.width": 8, "model.norm": "ln", "scenario.epochs": 25, "method.lr": 0.01}
        return everlearn.run(
            method=method,
            data=colours,
            scenario="class-incremental",
            settings=settings,
            out=tmp_path / method,
        )["metrics"]

    finetune, joint = metrics("finetune"), metrics("joint")
    assert (finetune["la"], finetune["fm"]) == (100, 100)
    assert finetune["task_acc"] > finetune["acc"]
    assert (joint["acc"], joint["fm"], joint["la"]) == (100, None, None)
    red = torch.tensor([255, 0, 0], dtype=torch.uint8).view(1, 3, 1, 1).expand(1, 3, 8, 8)
    assert everlearn.load_learner(tmp_path / "joint")(red).argmax() == 2  # blue, lime, red, yellow


def test_with_no_test_images_no_number_is_given(colours, tmp_path, caplog):
    results = run(tmp_path / "o", data__source=colours, data__classes=4, data__holdout=0)
    assert set(results["metrics"].values()) == {None}
    assert "No image to evaluate on" in caplog.text


def test_a_perfect_learner_scores_100_with_a_class_that_has_no_test_image(colours, tmp_path):
    shutil.copytree(colours, tmp_path / "split/train")
    shutil.copytree(colours, tmp_path / "split/test", ignore=lambda *_: ["lime"])
    settings = {"model": tiny_encoder(tmp_path), "method.input_size": 32}
    results = everlearn.run(
        method="slda",
        data=tmp_path / "split",
        scenario="task-free",
        settings=settings,
        out=tmp_path,
    )
    assert results["accuracy_matrix"] == [[100], [100, 100]]
    assert results["data"]["evaluation_images"] == 30


def test_a_checkpoint_does_not_grow_with_the_stream(tmp_path):
    for count in (10, 100):
        settings = {"method__name": "er", "method__memory_size": 20, "method__updates": 1}
        run(tmp_path / f"{count}", data__train_per_class=count, scenario__batch_size=50, **settings)
    short, long = ((tmp_path / f"{n}/checkpoint.safetensors").stat().st_size for n in (10, 100))
    assert long == pytest.approx(short, abs=500)


def test_a_mistyped_folder_gives_no_learner(tmp_path):
    with pytest.raises(InputError, match="no checkpoint file"):
        everlearn.load_learner(tmp_path / "typo")


@pytest.mark.parametrize("source", ["svhn-sample", "/usr/share/datasets/fashion-mnist"])
def test_real_data_sets_run(real_data, tmp_path, source):
    if not (real_data / source).is_dir():
        pytest.skip(f"{source} is not here")
    results = run(tmp_path, data__source=real_data / source, data__classes=10)
    assert [len(names) for names in results["tasks"]] == [2] * 5
    assert (results["data"]["train_images"], results["data"]["evaluation_images"]) == (150, 100)


def test_a_task_free_learner_hears_of_no_task(tmp_path, monkeypatch):
    monkeypatch.setattr(Finetune, "end_task", None)
    results = run(
        tmp_path, method__name="finetune", scenario__name="task-free", run__evaluate_every=20
    )
    assert [point["images"] for point in results["curve"] if point["periodic"]] == [20, 40, 60, 80]
    assert everlearn.load_learner(tmp_path).layout == everlearn.Layout((6,))
    assert len(results["accuracy_matrix"][-1]) == 3


def test_the_pretrained_task_is_left_out_of_the_average(tmp_path):
    results = run(tmp_path, scenario__name="blurry", scenario__pretrain_epochs=2)
    assert results["metrics"]["acc"] == pytest.approx(sum(results["accuracy_matrix"][-1][1:]) / 2)


def test_format_1_opens(tmp_path):
    shutil.copytree(FIXTURES / "run-v1", tmp_path, dirs_exist_ok=True)
    stored = json.loads((tmp_path / "results.json").read_text())
    assert everlearn.run(tmp_path / "spec.toml", out=tmp_path)["cost"] == stored["cost"]
    (tmp_path / "results.json").unlink()
    assert read_checkpoint(tmp_path / "checkpoint.safetensors")[1]["position"]["step"] == 5
    resumed = everlearn.run(tmp_path)
    assert resumed["accuracy_matrix"][0] == stored["accuracy_matrix"][0]
    assert len(resumed["accuracy_matrix"]) == 3
    assert stored.keys() <= resumed.keys()
