"""MuFAN's objective, against NumPy and SciPy written from the paper's equations."""

import math

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, rel_entr, softmax

from everlearn import Batch, Layout, build_learner
from everlearn.core.engine import use_engine
from everlearn.core.flops import counting
from everlearn.core.seeding import generator

PIXELS = {"encoder": None, "width": 4}


def batch_of(labels, task, step=0):
    shape = (len(labels), 3, 16, 16)
    images = torch.randint(256, shape, dtype=torch.uint8, generator=generator(0, task or 0, step))
    return Batch(images, torch.tensor(labels), task)


def taught(tasks, scenario="task-incremental", name="mufan", model=PIXELS, **method):
    """A learner that has finished `tasks` tasks of three classes, each of 12 images."""
    learner = build_learner(name, scenario, method=method, model=model, image_size=16)
    for task in range(tasks + 1):
        learner.grow(Layout((3,) * (task + 1)))
        if task < tasks:
            learner.observe(batch_of([3 * task + row % 3 for row in range(12)], task))
            learner.end_task(task)
    return learner


def watch_passes(learner):
    """Collects the inputs and the logits of every pass through the network."""
    passes, forward_groups = [], learner.net.forward_groups

    def watched(*groups):
        logits = forward_groups(*groups)
        passes.append((groups, [part.detach().double().numpy() for part in logits]))
        return logits

    learner.net.forward_groups = watched
    return passes


def cosines(rows, columns):
    return np.array([[u @ v / np.sqrt((u @ u) * (v @ v)) for v in columns] for u in rows])


@pytest.mark.parametrize("scenario", ["task-incremental", "class-incremental"])
def test_the_four_losses_of_equation_4(scenario):
    learner = build_learner(
        "mufan", scenario, method={"updates": 1, "augment": False}, model=PIXELS, image_size=16
    )
    passes, targets, label_of = watch_passes(learner), {}, {}
    for task in range(4):
        learner.grow(Layout((3,) * (task + 1)))
        batch = batch_of([3 * task + row % 3 for row in range(12)], task)
        keys = [image.numpy().tobytes() for image in batch.images]
        label_of |= zip(keys, batch.labels.tolist(), strict=True)
        losses = learner.observe(batch)
        if task < 3:
            passes.clear()
            learner.end_task(task)
            targets |= zip(keys, passes[0][1][0], strict=True)
            teacher = [logits[0] for _, logits in passes[1:]]
    groups, (stream, replay, *student) = passes[-1]
    replayed = [image.numpy().tobytes() for image in groups[1]]
    assert [len(part) for part in (stream, replay, *student)] == [12, 36, 10, 10, 10]

    def own(task, otherwise):
        told = scenario == "task-incremental"
        return slice(3 * task, 3 * task + 3) if told else slice(0, otherwise)

    def cross_entropy(logits, label):
        among = own(label // 3, 12)
        return -log_softmax(logits[among])[label - among.start]

    def divergence(logits, key):
        task = label_of[key] // 3
        among = own(task, 3 * task + 3)
        return rel_entr(softmax(targets[key][among] / 2), softmax(logits[among] / 2)).mean()

    def structure(task):
        rows, columns = own(task, 9), own(task + 1, 9)
        before = cosines(teacher[task][:, rows], teacher[task + 1][:, columns])
        now = cosines(student[task][:, rows], student[task + 1][:, columns])
        return -(softmax(before / 1e-4, 1) * log_softmax(now / 2, 1)).sum(1).mean()

    expected = {
        "stream": np.mean(list(map(cross_entropy, stream, batch.labels.tolist()))),
        "replay": np.mean(list(map(cross_entropy, replay, map(label_of.get, replayed)))),
        "distill": 10 * np.mean(list(map(divergence, replay, replayed))),
        "relation": 0.01 * (structure(0) + structure(1)),
    }
    assert min(expected.values()) > 1e-4
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected, rel=1e-3)


def test_each_loss_starts_at_its_task():
    for finished, active in enumerate([1, 3, 4]):
        losses = taught(finished).observe(batch_of([3 * finished] * 4, finished))
        assert [bool(loss) for loss in losses.values()] == [True] * active + [False] * (4 - active)


def test_only_replayed_images_are_augmented_and_each_update_draws_anew():
    learner = taught(2)
    passes, batch = watch_passes(learner), batch_of([6, 7, 8], 2)
    learner.observe(batch)
    (first, _), (second, _) = passes
    assert torch.equal(first[0].maps, learner.net.encode(batch.images).maps)
    stored = {image.numpy().tobytes() for image in learner.memory.images}
    for old, new in zip(first[1:], second[1:], strict=True):
        assert not torch.equal(old, new)
        assert sum(image.numpy().tobytes() in stored for image in old) < len(old) / 2


def test_sampled_pairs_are_unbiased_and_cost_the_same_at_any_task():
    learner = taught(5, updates=1, replay_size=4)
    relations, memory = learner.relations, learner.memory
    student = torch.randn(5, 10, 18, generator=generator(0))

    def loss():
        draw = relations.draw(memory)
        return tuple(draw.pairs), relations.loss(draw, student[list(draw.anchors)]).item()

    whole = loss()[1]
    relations.config = relations.config.model_copy(update={"relation_pairs": 1})
    draws = [loss() for _ in range(200)]
    assert np.mean(list(dict(draws).values())) == pytest.approx(whole)
    assert all(30 < draws.count(draw) < 70 for draw in set(draws))
    passes = watch_passes(learner)
    learner.observe(batch_of([15, 16], 5))
    assert [len(part) for part in passes[0][1]] == [2, 4, 10, 10]


def test_tasks_with_few_images_and_unequal_sizes():
    learner = build_learner("mufan", "task-incremental", model=PIXELS, image_size=16)
    learner.grow(Layout((1, 3, 2)))
    for task, labels in enumerate([[0], [1, 2, 3]]):
        learner.observe(batch_of(labels, task))
        learner.end_task(task)
    passes = watch_passes(learner)
    losses = learner.observe(batch_of([4, 5], 2))
    assert [len(part) for part in passes[0][1]] == [2, 4, 1, 3]
    assert 0 < losses["relation"] < 1


def test_task_free_relations_start_at_twice_the_criterion_and_drop_evicted_anchors():
    method = {"classes_per_task": 2, "memory_size": 30, "updates": 1, "replay_size": 5}
    learner = build_learner("mufan", "task-free", method=method, model=PIXELS, image_size=16)
    related = []
    for label in range(5):
        learner.grow(Layout((label + 1,)))
        related.append(bool(learner.observe(batch_of([label] * 6, None, label))["relation"]))
        # The newest class has no targets yet, and all earlier ones do.
        stored = learner.memory.read(learner.memory.filled())
        assert torch.equal(stored.recorded.sum(1), (stored.labels < label) * label)
    assert related == [False, False, False, False, True]
    anchors = learner.relations.draw(learner.memory).anchors
    labels = [learner.memory.labels[slots].tolist() for slots in anchors.values()]
    assert labels == [[0] * 5 + [1] * 5, [2] * 5 + [3] * 5]
    learner.memory.write({anchors[0][0]: 0}, batch_of([4], None))
    assert learner.relations.draw(learner.memory).anchors[0] == anchors[0][1:]


@pytest.mark.parametrize(
    ("setting", "changed"),
    [
        ({"distill_weight": 1.0}, "distill"),
        ({"distill_temperature": 4.0}, "distill"),
        ({"relation_weight": 0.1}, "relation"),
        ({"relation_metric": "l2"}, "relation"),
        ({"relation_metric": "arccos"}, "relation"),
        ({"relation_base": "first"}, "relation"),
        ({"relation_base": "last"}, "relation"),
        ({"relation_teacher_temperature": 1.0}, "relation"),
        ({"relation_student_temperature": 1.0}, "relation"),
    ],
    ids=str,
)
def test_a_setting_changes_its_own_loss_alone(setting, changed):
    usual, other = taught(3, updates=1), taught(0, updates=1, **setting)
    other.grow(usual.layout)
    other.load_state_dict(usual.state_dict())
    before, after = (learner.observe(batch_of([9, 10], 3)) for learner in (usual, other))
    assert [name for name in before if before[name] != after[name]] == [changed]


@pytest.mark.parametrize(
    ("name", "setting", "sizes"),
    [
        ("mufan", {"relation_samples": 5, "replay_size": 7}, [[2, 7, 5, 5]] * 2),
        ("mufan", {"relation_weight": 0.0, "updates": 3, "memory_per_task": 4}, [[2, 8]] * 3),
        ("er-ring", {}, [[2, 10]] * 2),
        ("er-ring", {"relation_weight": 0.01}, [[2, 10, 10, 10]] * 2),
    ],
    ids=str,
)
def test_settings_decide_the_groups_of_each_update(name, setting, sizes):
    learner = taught(2, name=name, **setting)
    passes = watch_passes(learner)
    learner.observe(batch_of([6, 7], 2))
    assert [[len(part) for part in logits] for _, logits in passes] == sizes


def test_engines_agree_on_losses_and_flops_and_the_encoder_stays_frozen():
    start = taught(2, model={"width": 8}, updates=1)
    fresh = build_learner("mufan", model={"width": 8}, image_size=16).net.encoder.state_dict()
    assert all(map(torch.equal, fresh.values(), start.net.encoder.state_dict().values()))
    outcomes = []
    for engine in ("plain", "auto"):
        learner = start.restore(start.config, start.setup, start.layout, start.state_dict())
        with use_engine(engine), counting() as tally:
            losses = learner.observe(batch_of([6, 7, 8], 2))
        outcomes.append((torch.stack(list(losses.values())), tally.flops))
    torch.testing.assert_close(outcomes[0][0], outcomes[1][0], rtol=1e-3, atol=1e-5)
    assert outcomes[0][1] == outcomes[1][1] > 0


def test_parameter_counts_of_table_8():
    from everlearn.nn.weights import from_saved_state

    with from_saved_state():  # only the shapes matter
        mufan = build_learner("mufan", model={"encoder": "tf_efficientnet_lite0"})
    er_ring = build_learner("er-ring", model={"stem": "7x7-pool"})
    for learner in (mufan, er_ring):
        learner.grow(Layout((5,) * 10))
    trained = sum(weight.numel() for weight in mufan.parameters() if weight.requires_grad)
    assert trained == 11_229_698
    assert sum(weight.numel() for weight in mufan.parameters()) == 14_565_234 + 80  # SPN's blends
    assert sum(weight.numel() for weight in er_ring.parameters()) == 11_202_162


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (
            {"distill_per_image": 2, "distill_new_classes": True},
            2 * (math.log(2 + 4 + 2) - math.log(2 * 4) / 2 - math.log(2)),
        ),
        ({"distill_per_image": 2}, 2 * (math.log(6) - math.log(8) / 2 - math.log(2))),
        (
            {},
            10 / 2 * (math.log(6) - math.log(8) / 2 - math.log(2)),
        ),
        ({"distill_per_image": 2, "distill_weight": 0}, 0),
    ],
)
def test_task_free_distillation_by_hand(method, expected):
    """The targets are (1/2, 1/2), and the student's odds are 2 : 4 : 2 with a newer class."""
    learner = build_learner("mufan", "task-free", method=method, model=PIXELS, image_size=16)
    learner.grow(Layout((3,)))
    learner.memory.add(batch_of([0, 2], None))
    learner.memory.record([0], torch.zeros(1, 2))
    logits = 2 * torch.tensor([[2.0, 4, 2], [9, 1, 1]]).log()
    loss = learner.distillation_loss(logits, learner.memory.read([0, 1]))
    assert loss.item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("each", [True, False])
def test_a_group_can_share_one_crop_and_flip(each):
    learner = build_learner("mufan", method={"augment_each_image": each}, model=PIXELS)
    copies = batch_of([0], 0).images.repeat(8, 1, 1, 1)
    views = torch.stack([learner.augment(copies) for _ in range(3)])
    assert (views != copies).any()
    assert (views != views[:, :1]).any() == each
