"""The routing diagnostics: their arithmetic, and their way into results and reports."""

from itertools import combinations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import everlearn
from everlearn.core.seeding import generator
from everlearn.experiments.routing import Usage, overlap_between, overlap_within
from everlearn.methods.instaparam.learner import RoutedLearner
from everlearn.reports.summary import print_run

TINY = {
    "data.size": 8,
    "data.classes": 4,
    "data.train_per_class": 5,
    "data.test_per_class": 20,
    "model.width": 4,
}


def run(out, method="instaparam-single-guided", **settings):
    settings = TINY | {f"method.{key}": value for key, value in settings.items()}
    options = {"scenario": "task-incremental", "tasks": 2, "quiet": True}
    return everlearn.run("demo", method=method, out=out, settings=settings, **options)


@given(st.integers(0, 99), st.lists(st.integers(2, 5), min_size=2, max_size=3))
def test_overlaps_equal_a_count_over_all_pairs(seed, sizes):
    paths = torch.rand(sum(sizes), 2, 3, generator=generator(seed)) < 0.5
    paths[:, 0, 0] = True
    group = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    usages = [Usage.of(part) for part in paths.split(sizes)]
    for same, overlap in ((True, overlap_within), (False, overlap_between)):
        rows = combinations(range(len(paths)), 2)
        pairs = [(paths[a], paths[b]) for a, b in rows if (group[a] == group[b]) == same]
        both, either = sum((a & b).sum() for a, b in pairs), sum((a | b).sum() for a, b in pairs)
        assert overlap(usages) == pytest.approx(100 * float(both / either))


def test_an_overlap_without_a_pair_is_absent():
    one = [Usage.of(torch.ones(1, 2, 3))]
    assert (overlap_within(one), overlap_between(one)) == (None, None)


def test_shuffling_costs_accuracy_where_the_path_decides_the_answer(tmp_path, monkeypatch):
    def follow(self, images, paths, task):
        """Right only on the image's own path, which is one of two: class 0 of the task, or 1."""
        answers = 2 * task + paths[:, 0, 0].long()
        return torch.nn.functional.one_hot(answers, self.layout.classes).float()

    def paths(self, images, task):
        # The evaluation's one batch holds the first class, then the second.
        second = torch.arange(len(images)) >= len(images) // 2
        return torch.stack([second, ~second], 1)[:, None]

    monkeypatch.setattr(RoutedLearner, "follow", follow)
    monkeypatch.setattr(RoutedLearner, "paths", paths)
    monkeypatch.setattr(RoutedLearner, "inspect", lambda *_: {})
    found = run(tmp_path)["routing_diagnostics"]
    assert [(task["distinct_paths"], task["accuracy"]) for task in found["tasks"]] == [(2, 100)] * 2
    assert (found["overlap_within_classes"], found["overlap_between_classes"]) == (100, 0)
    assert found["overlap_between_tasks"] == pytest.approx(100 / 3)
    assert found["shuffle_cost"] == pytest.approx(50, abs=10)
    assert found["shuffle_error"] == pytest.approx(50 / 3**0.5 / 80**0.5, abs=1)


def test_a_collapse_is_reported_by_the_run_and_its_report(tmp_path, caplog):
    results = run(tmp_path / "run", threshold=0)
    found = results["routing_diagnostics"]
    assert (found["fewest_paths"], found["shuffle_cost"], found["collapsed"]) == (1, 0, True)
    assert found["shuffled_accuracy"] == pytest.approx(results["metrics"]["acc"])
    assert "collapsed" in caplog.text
    everlearn.report(tmp_path / "run", out=tmp_path / "report.md")
    report = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert "### Routing diagnostics" in report
    assert "the routing of instaparam-single-guided has collapsed" in report


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"threshold": 0}, "method.threshold nearer"),
        ({"threshold": 0, "score_spread": 0}, "method.score_spread=4"),
        ({"routing": "random", "random_share": 1}, "method.random_share nearer"),
    ],
)
def test_the_advice_on_a_collapse_suits_the_settings(tmp_path, caplog, settings, advice):
    run(tmp_path, **settings)
    assert advice in caplog.text


@pytest.mark.parametrize(("routing", "paths"), [("random", 40), ("random-per-task", 1)])
def test_the_controls_are_no_collapse(tmp_path, caplog, routing, paths):
    found = run(tmp_path, routing=routing)["routing_diagnostics"]
    assert (found["fewest_paths"], found["collapsed"]) == (paths, False)
    assert "collapsed" not in caplog.text


def test_a_method_without_paths_has_no_diagnostics(tmp_path):
    assert run(tmp_path, "finetune")["routing_diagnostics"] is None


def test_a_run_on_the_command_line_tells_of_a_collapse_once(tmp_path, caplog, capsys):
    print_run(run(tmp_path, "instaparam-single", threshold=0, updates=1))
    assert (caplog.text + capsys.readouterr().out).count("collapsed") == 1
