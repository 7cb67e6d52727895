import pytest
import torch
import torch.nn.functional as F
from small_sweeps import numbers, sweep_file

import everlearn
from everlearn.experiments.machine import arithmetic
from everlearn.experiments.spec import RunConfig
from everlearn.reports.summary import print_run

PREQUENTIAL = {"run.test_then_train": True}


class FirstLabel(everlearn.Learner):
    """Answers with class 0, whatever it has learned."""

    def observe(self, batch):
        return {}

    def forward(self, images, task=None):
        return F.one_hot(torch.zeros(len(images), dtype=torch.int64), self.layout.classes).float()


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return sweep_file(tmp_path, "")


def test_test_then_train_counts_each_image_once_and_before_it_is_learned(file):
    batches = []
    results = everlearn.run(
        file,
        method=FirstLabel,
        scenario="class-incremental",
        settings=PREQUENTIAL | {"scenario.epochs": 2},
        callback=lambda event: batches.append(event.batch),
    )
    # Of 40 images, 10 are of class 0. Those of the first batch come before there is any output.
    right = 10 - int((batches[0].labels == 0).sum())
    assert right < 10 and results["metrics"]["test_then_train_acc"] == 100 * right / 40


@pytest.mark.parametrize("scenario", ["task-incremental", "blurry", "task-free"])
def test_test_then_train_changes_no_training_and_survives_a_stop(file, scenario):
    def stop(event):
        if event.step == 3:
            raise KeyboardInterrupt

    options = {"method": "er", "scenario": scenario}
    plain = everlearn.run(file, **options)
    whole = everlearn.run(file, settings=PREQUENTIAL, **options)
    with pytest.raises(KeyboardInterrupt):
        everlearn.run(file, settings=PREQUENTIAL, out="stopped", callback=stop, **options)
    assert numbers(everlearn.run("stopped")) == numbers(whole)
    assert numbers(plain)[::2] == numbers(whole)[::2]
    assert plain["metrics"]["test_then_train_acc"] is None
    assert whole["metrics"]["test_then_train_acc"] > 0


@pytest.mark.parametrize("deterministic", [True, False])
def test_cudas_switches_follow_the_setting_and_are_put_back(deterministic):
    def switches():
        cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
        return cudnn.benchmark, matmul.fp32_precision, torch.are_deterministic_algorithms_enabled()

    before = switches()
    with arithmetic(RunConfig(deterministic=deterministic), torch.device("cuda")):
        assert switches() == ((False, "ieee", True) if deterministic else (True, "tf32", False))
    assert switches() == before


def test_a_budget_of_no_images_is_warned_of_and_the_result_names_its_scenario(file, caplog, capsys):
    print_run(everlearn.run(file, method="er", settings={"budget.images": 0}))
    assert "budget.images=0" in caplog.text
    assert "task-incremental" in capsys.readouterr().out
