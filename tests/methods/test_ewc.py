"""EWC, and the penalty that it shares with InstAParam."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from everlearn.core.batch import Batch
from everlearn.core.layout import Layout
from everlearn.losses.ewc import EwcPenalty
from everlearn.methods.registry import build_learner
from everlearn.optim.gradients import trainable
from everlearn.testing.easy_stream import easy_images, task_labels


def anchored(tasks, strength=1.0, rate=0.01, fisher=True):
    """Each task is its final weight and the gradients recorded during it."""
    anchors = EwcPenalty(strength, rate, fisher)
    for weight, grads in tasks:
        anchors.grow([torch.tensor(weight)])
        for grad in grads:
            anchors.record([torch.tensor(grad)])
        anchors.consolidate([torch.tensor(weight)])
    return anchors


def stepped(anchors, values, regions=None):
    weight = torch.tensor(values)
    anchors.step([weight], regions)
    return weight.tolist()


def test_opposite_gradients_give_a_positive_fisher():
    anchors = anchored([([1.0], [[2.0], [-2.0]])], strength=3)
    assert anchors.penalty([torch.tensor([3.0])]) == pytest.approx(3 / 2 * 4 * 2**2)
    assert stepped(anchors, [3.0]) == pytest.approx([3 - 0.01 * 3 * 4 * 2])


def test_nothing_pulls_at_the_anchor():
    anchors = anchored([([0.3, -7.0], [[2.0, 1.0]])])
    assert anchors.penalty([torch.tensor([0.3, -7.0])]) == 0
    assert stepped(anchors, [0.3, -7.0]) == torch.tensor([0.3, -7.0]).tolist()


values = st.floats(-2, 2).map(lambda value: round(value, 2))


@given(st.lists(st.tuples(values, values), min_size=1, max_size=5), values)
def test_one_merged_term_steps_like_a_penalty_for_each_task(tasks, now):
    anchors = anchored([([centre], [[grad]]) for centre, grad in tasks])
    pull = sum(grad**2 * (now - centre) for centre, grad in tasks)
    assert stepped(anchors, [now]) == pytest.approx([now - 0.01 * pull], abs=1e-6)


def test_l2_weighs_every_task_and_weight_alike():
    anchors = anchored([([0.0, 0.0], [[9.0, 0.0]]), ([2.0, 4.0], [[1.0, 1.0]])], 10, fisher=False)
    assert stepped(anchors, [5.0, 5.0]) == pytest.approx([5 - 0.1 * (5 + 3), 5 - 0.1 * (5 + 1)])


def test_a_batch_gradient_counts_for_its_images():
    anchors, weight = EwcPenalty(1, 0.01), torch.zeros(1)
    anchors.grow([weight])
    anchors.record([torch.tensor([0.5])], images=10)
    anchors.record([None], images=10)
    anchors.consolidate([weight])
    assert stepped(anchors, [1.0]) == pytest.approx([1 - 0.01 * (10 * 0.25 + 0) / 2])


def test_a_huge_penalty_stops_at_the_anchor():
    anchors = anchored([([1.0, 1.0], [[1e15, 0.0]])] * 2, strength=1e15)
    assert stepped(anchors, [5.0, 5.0]) == [1, 5]


def test_only_the_given_region_is_pulled():
    anchors = anchored([([0.0, 0.0], [[1.0, 1.0]])], strength=50)
    assert stepped(anchors, [4.0, 4.0], [(slice(1, 2),)]) == [4, 2]
    assert stepped(anchors, [4.0, 4.0], [None]) == [4, 4]


def test_new_rows_are_free():
    anchors = anchored([([0.0], [[1.0]])], strength=50)
    anchors.grow([torch.zeros(2)])
    assert stepped(anchors, [4.0, 4.0]) == [2, 4]


def small(name="ewc", **method):
    learner = build_learner(
        name, "task-incremental", method=method, model={"width": 4}, image_size=16
    )
    learner.grow(Layout((2, 2, 2)))
    return learner


def teach(learner, task, batches=2):
    for index in range(batches):
        labels = task_labels(task)
        losses = learner.observe(Batch(easy_images(labels, 16, index), labels, task))
    learner.end_task(task)
    return losses


def test_the_fisher_is_of_single_images_under_their_own_head():
    learner = small(ewc_weight=1, lr=0.01)
    images, labels = easy_images(torch.tensor([2, 2]), 16), torch.tensor([2, 3])
    with torch.no_grad():
        first, second = learner(images, 1)[:, 2:4].softmax(1)
    learner.observe(Batch(images, labels, 1))
    learner.end_task(1)
    # The grad of a bias is its class's probability less its label, so here they oppose.
    fisher = float(first[1] ** 2 + second[0] ** 2) / 2
    assert learner.anchors.terms[-1].share.tolist() == pytest.approx(
        [0, 0, 0.01 * fisher, 0.01 * fisher, 0, 0], rel=1e-4
    )


def test_the_penalty_holds_the_weights():
    def drift(strength):
        learner = small(ewc_weight=strength, lr=0.03)
        assert teach(learner, 0)["penalty"] == 0
        before = torch.nn.utils.parameters_to_vector(trainable(learner.net.trunk))
        assert (teach(learner, 1, batches=6)["penalty"] > 0) == (strength > 0)
        return (torch.nn.utils.parameters_to_vector(trainable(learner.net.trunk)) - before).norm()

    assert drift(1e9) < drift(0) / 2


def test_without_the_penalty_it_is_finetune():
    states = []
    for learner in (small(ewc_weight=0, lr=0.03), small("finetune", lr=0.03)):
        teach(learner, 0), teach(learner, 1)
        states.append(learner.net.state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_the_state_does_not_grow_with_the_tasks():
    learner, sizes = small(), set()
    for task in range(3):
        teach(learner, task, batches=1)
        sizes.add(sum(tensor.nbytes for tensor in learner.state_dict().values()))
    assert len(sizes) == 1
