from pathlib import Path

import pytest
import torch

import everlearn
from everlearn.experiments import tensorboard_log
from everlearn.experiments.embeddings import read_embeddings, recorded_tasks
from everlearn.experiments.training import Training

FIXTURE = Path(__file__).parents[1] / "fixtures" / "report-v1" / "finetune"
TINY = {
    "data.size": 8,
    "data.classes": 4,
    "data.train_per_class": 10,
    "data.test_per_class": 6,
    "model.width": 2,
}
RECORDING = {"run.tensorboard": True, "run.record_embeddings": True}


def run(out, settings):
    options = {"method": "finetune", "data": "digits", "tasks": 2, "device": "cpu", "quiet": True}
    return everlearn.run(**options, out=out, settings=TINY | settings)


def scalars(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder / "tensorboard")).Reload()
    tags = events.Tags()["scalars"]
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in tags}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    pytest.importorskip("tensorboard")
    folder = tmp_path_factory.mktemp("run")
    return folder, run(folder, RECORDING)


def test_recording_changes_no_weight(recorded, tmp_path):
    run(tmp_path, {})
    assert not {"tensorboard", "embeddings"} & {path.name for path in tmp_path.iterdir()}
    states = [everlearn.load_learner(folder).state_dict() for folder in (tmp_path, recorded[0])]
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_tensorboard_shows_the_run_by_images(recorded):
    folder, results = recorded
    logged, matrix = scalars(folder), results["accuracy_matrix"]
    expected = [(20, pytest.approx(matrix[0][0])), (40, pytest.approx(matrix[1][0]))]
    assert logged["accuracy/task_1"] == expected
    assert logged["accuracy/tasks_so_far"][-1] == (40, pytest.approx(results["metrics"]["acc"]))
    assert [step for step, _ in logged["loss/stream"]] == [10, 20, 30, 40]


def test_a_run_that_died_past_its_checkpoint_records_the_same(recorded, tmp_path, monkeypatch):
    learn = Training._learn

    def die_at_the_last_step(training, step):
        if training.position.step == 1:
            training._save()
        if training.position.step == 3:
            raise SystemExit
        learn(training, step)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Training, "_learn", die_at_the_last_step)
        run(tmp_path, RECORDING)
    run(tmp_path, RECORDING)
    assert scalars(tmp_path) == scalars(recorded[0])
    for task in range(2):
        snapshots = [read_embeddings(folder, task) for folder in (tmp_path, recorded[0])]
        assert list(snapshots[0]) == list(range(task + 1))
        torch.testing.assert_close(*snapshots, rtol=0, atol=0)


def test_tensorboard_may_change_on_a_resume_and_says_how_to_install_it(
    recorded, tmp_path, monkeypatch
):
    assert run(recorded[0], {"run.record_embeddings": True})["metrics"] == recorded[1]["metrics"]
    monkeypatch.setattr(tensorboard_log, "find_spec", lambda name: None)
    with pytest.raises(everlearn.InputError, match="pip install tensorboard"):
        run(tmp_path, RECORDING)


def test_embeddings_of_the_first_format_reach_the_page(tmp_path):
    assert recorded_tasks(FIXTURE, 2) == [0, 1]
    assert {task: rows.shape for task, rows in read_embeddings(FIXTURE, 1).items()} == {
        0: (6, 16),
        1: (6, 16),
    }
    everlearn.report(FIXTURE, out=tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Latent space of Fine-tuning" in text
    assert ">After task 2<" in text
