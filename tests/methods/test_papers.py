"""What each method declares about its paper, and building on the built-in methods."""

import pytest
import torch
from torch import nn

import everlearn
from everlearn.experiments.spec import Spec
from everlearn.methods.papers import method_departures, references
from everlearn.methods.registry import get_method, method_names

TINY = {"data.size": 8, "data.classes": 4, "data.train_per_class": 10, "model.width": 4}
BUILT_IN = [name for name in method_names() if get_method(name).__module__.startswith("everlearn.")]


def run(out, method, settings=None, **options):
    settings = TINY | (settings or {})
    return everlearn.run(
        "demo", method=method, tasks=2, out=out, settings=settings, quiet=True, **options
    )


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_authors_settings_can_be_set_and_leave_only_the_fixed_departures(name):
    reference = references()[name]
    spec = Spec.resolve({"data.source": "digits", "method.name": name} | reference.settings)
    assert method_departures(spec.identity()) == reference.departures


def test_a_report_of_single_runs_shows_their_departures_and_replay_sizes(tmp_path):
    run(tmp_path / "er-mkd", "er-mkd", {"method.teacher_rate": 0.05})
    run(tmp_path / "er", "er")
    everlearn.report(tmp_path, out=tmp_path / "report.md")
    report = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert "0.05 (authors: 0.01)" in report
    assert "10 for er; 64 for er-mkd" in report


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_method_has_a_public_name_and_only_public_steps(name):
    method = everlearn.get_method(name)
    assert getattr(everlearn.methods, method.__name__) is method
    own = [kind for kind in method.__mro__ if kind.__module__.startswith("everlearn.methods")]
    steps = [key for kind in own for key, value in vars(kind).items() if callable(value)]
    assert not [key for key in steps if key.startswith("_") and not key.startswith("__")]


def test_a_subclass_runs_under_its_own_name_and_claims_no_paper(tmp_path):
    from everlearn.methods import DerPlusPlus

    class Renamed(DerPlusPlus):
        pass

    own, parent = run(tmp_path / "own", Renamed), run(tmp_path / "parent", "derpp")
    assert own["spec"]["method"]["name"] == "renamed"
    assert own["accuracy_matrix"] == parent["accuracy_matrix"]
    assert method_departures({"method.name": "renamed"}) == []


def test_test_images_move_no_statistics_of_a_second_module(tmp_path):
    class SecondModule(everlearn.methods.Finetune):
        def __init__(self, config, setup):
            super().__init__(config, setup)
            self.norm = nn.BatchNorm2d(3, affine=False)

        def forward(self, images, task=None):
            self.norm(images.float())
            return super().forward(images, task)

        def inspect(self, images, task=None):
            return {"embedding": self.norm(images.float()).flatten(1)}

    run(tmp_path, SecondModule, {"run.record_embeddings": True})
    assert everlearn.load_learner(tmp_path, SecondModule).norm.num_batches_tracked == 0


def test_joint_training_passes_over_all_images_in_each_epoch(tmp_path):
    shown = []

    def note(event):
        if event.kind == "step":
            shown.append((event.batch.epoch, event.batch.labels))

    run(tmp_path, "joint", {"method.epochs": 3}, callback=note)
    for epoch in range(3):
        labels = torch.cat([labels for number, labels in shown if number == epoch])
        assert labels.bincount().tolist() == [10] * 4
    assert len(shown) == 12
