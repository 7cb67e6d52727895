import pytest
import torch
from colour_runs import COLOURS, pairs, run
from small_sweeps import sweep_file

import everlearn
from everlearn.sweeps.plan import plan_sweep


@pytest.mark.parametrize(
    ("cost", "trained"),
    [
        (6, range(12)),
        (18, [0, 3, 6, 9]),
        (8, [0, 1, 2, 4, 5, 6, 8, 9, 10]),
        (15, [0, 2, 5, 7, 10]),
    ],
)
def test_a_costly_method_skips_batches_as_in_a_real_time_stream(tmp_path, cost, trained):
    events = []

    def stop_once(event):
        events.append(event)
        if (event.kind, event.step) == ("step", 2):
            raise KeyboardInterrupt

    settings = {"method__cost": cost, "budget__flops_per_image": 6, "scenario__batch_size": 2}
    with pytest.raises(KeyboardInterrupt):
        run(pairs(COLOURS, 5), tmp_path, callback=stop_once, **settings)
    results = run(pairs(COLOURS, 5), tmp_path, callback=stop_once, **settings)
    assert [event.step - 1 for event in events if event.losses] == list(trained)
    assert everlearn.load_learner(tmp_path).counts.sum() == 2 * len(trained)
    assert results["cost"]["skipped_images"] == 24 - 2 * len(trained)


def test_one_budget_gives_a_reservoir_and_rings_the_same_images(tmp_path):
    for method in ("er", "er-ring", "agem", "finetune"):
        results = run(pairs(COLOURS), tmp_path / method, method, budget__images=6, model__width=2)
        stored = 0 if method == "finetune" else 6
        assert results["cost"]["stored_images"] == stored
        assert everlearn.load_learner(tmp_path / method).stored_images() == stored
    everlearn.report(tmp_path, out=tmp_path / "equal.md")
    run(pairs(COLOURS), tmp_path / "more", "er", model__width=2)
    everlearn.report(tmp_path, out=tmp_path / "unequal.md")
    assert "Memory is unequal" not in (tmp_path / "equal.md").read_text(encoding="utf-8")
    assert "from 6 to 18 images" in (tmp_path / "unequal.md").read_text(encoding="utf-8")


def test_a_budget_that_is_never_reached_changes_no_bit(tmp_path):
    for name, budget in {"free": None, "rich": 1e15}.items():
        run(pairs(COLOURS), tmp_path / name, "er", budget__flops_per_image=budget, model__width=2)
    free, rich = (everlearn.load_learner(tmp_path / name).state_dict() for name in ("free", "rich"))
    assert all(torch.equal(free[key], rich[key]) for key in free)


def test_a_budget_of_exactly_the_cost_skips_nothing_and_changes_no_bit(tmp_path):
    settings = {"model__width": 2, "scenario__batch_size": 3, "scenario__tasks": 1}
    cost = run(pairs(COLOURS), tmp_path / "free", "finetune", **settings)["cost"]["train_flops"]
    settings["budget__flops_per_image"] = cost / 18
    assert not run(pairs(COLOURS), tmp_path / "exact", "finetune", **settings)["cost"][
        "skipped_images"
    ]
    free, exact = (everlearn.load_learner(folder).state_dict() for folder in tmp_path.iterdir())
    assert all(torch.equal(free[key], exact[key]) for key in free)


def test_a_skipped_batch_reaches_neither_the_weights_nor_the_memory(tmp_path):
    states = []

    def record(event):
        if event.kind == "step":
            states.append({key: t.clone() for key, t in event.learner.state_dict().items()})

    settings = {"model__width": 2, "scenario__batch_size": 3, "scenario__tasks": 1}
    run(pairs(COLOURS), tmp_path, "er", callback=record, budget__flops_per_image=1, **settings)
    assert len(states) == 6 and everlearn.load_learner(tmp_path).stored_images() == 3
    assert all(torch.equal(states[0][key], states[-1][key]) for key in states[0])


def test_a_sweep_says_which_memories_its_setting_misses(tmp_path):
    file = sweep_file(tmp_path, 'methods = ["er", "er-ring", "agem", "finetune"]')
    (warning,) = plan_sweep(file, {"method.memory_size": 30}).warnings
    assert warning.startswith("method.memory_size does not reach er-ring, agem, whose")
    assert plan_sweep(file, {"budget.images": 30}).warnings == []
