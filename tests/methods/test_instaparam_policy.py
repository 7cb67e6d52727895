"""The controller's equations, and that they teach it."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from everlearn.methods.instaparam import policy
from everlearn.methods.instaparam.guided import (
    GuidedRouter,
    InstaParamGuided,
    ScoreSpread,
    class_information,
)
from everlearn.methods.instaparam.routers import Proposal
from everlearn.nn.norms.image import GroupNorm
from everlearn.testing.easy_stream import easy_images, task_labels


def router(options, **settings):
    made = GuidedRouter(
        InstaParamGuided.Config(**settings), options, lambda width: GroupNorm(width, 2), 0
    )
    made.grow(2)
    return made


@pytest.mark.parametrize(("blocks", "value"), [(8, 103.97), (20, 89.87), (39, 0), (40, 0)])
def test_reward(blocks, value):
    paths = (torch.arange(40) < blocks).view(1, 8, 5).expand(2, 8, 5)
    rewards = policy.reward(torch.tensor([True, False]), paths)
    assert rewards.tolist() == pytest.approx([value, 0], abs=0.005)


def test_chances_are_bounded_and_unpenalised_without_history():
    chances = policy.chances(torch.tensor([0, 0.5, 1]), torch.zeros(3, dtype=torch.int64), 0.8, 0.1)
    assert chances.tolist() == pytest.approx([0.2, 0.5, 0.8])


def test_exploration_takes_most_from_the_most_used_block():
    chances = policy.chances(torch.full((3,), 0.5), torch.tensor([0, 25, 100]), 0.8, 0.1)
    assert (0.5 - chances).tolist() == pytest.approx([0.00067, 0.05, 0.09933], abs=1e-5)


def test_policy_loss():
    chances, drawn = torch.tensor([[[0.8, 0.4]]]), torch.tensor([[[True, False]]])
    expected = -2 * math.log(0.8 * 0.6) + 0.5 * (0.8 * math.log(0.8) + 0.4 * math.log(0.4))
    assert policy.policy_loss(chances, drawn, torch.tensor([2.0]), 0.5) == pytest.approx(expected)


@given(st.floats(0, 1), st.floats(0.51, 1), st.floats(0, 1), st.booleans())
def test_the_loss_and_its_slope_are_finite_at_any_chance(probability, bound, exploration, drawn):
    probabilities = torch.tensor([[[0, probability, 1.0]]], requires_grad=True)
    chances = policy.chances(probabilities, torch.tensor([5, 1, 0]), bound, exploration)
    loss = policy.policy_loss(chances, torch.full((1, 1, 3), drawn), torch.tensor([100.0]), 0.8)
    assert 0 <= chances.min() <= chances.max() <= 1
    assert loss.isfinite()
    assert torch.autograd.grad(loss, probabilities)[0].isfinite().all()


def test_the_controller_learns_each_class_its_own_path():
    """An answer is right only if layer 2 takes the option numbered as the class, and no other."""
    learned, labels = router(2, score_spread=0, information_weight=0), task_labels(0)
    right = torch.nn.functional.one_hot(labels).bool()

    def correct(paths):
        return (paths[:, 1] == right).all(1)

    unseen = easy_images(labels, 8, "test")
    assert not correct(learned(unseen, 0)).all()
    for step in range(120):
        proposal = learned.propose(easy_images(labels, 8, step))
        drawn, greedy = (policy.reward(correct(paths), paths) for paths in proposal[1:])
        learned.reinforce(proposal, drawn - greedy, labels)
    assert correct(learned(unseen, 0)).all()


@pytest.mark.parametrize("exploration", [0.0, 0.3])
def test_exploration_moves_draws_off_the_blocks_of_finished_tasks(exploration):
    learned = router(5, exploration=exploration, probability_bound=0.8, score_spread=0)
    images = easy_images(task_labels(0).repeat(10), 8)
    used = torch.zeros(100, 8, 5, dtype=torch.bool)
    used[..., 0] = True
    before = learned.propose(images).chances
    learned.count(Proposal(before, ~used, used))
    assert torch.equal(learned.propose(images).chances, before)  # the task has not ended
    learned.end_task(0)
    after = learned.propose(images)
    lost = (before - after.chances).mean((0, 1))
    assert lost.tolist() == pytest.approx(
        [exploration * 0.9933] + [exploration * 0.0067] * 4, abs=1e-4
    )
    drawn = after.drawn.float().mean((0, 1))
    assert drawn[1:].mean() - drawn[0] == pytest.approx(exploration, abs=0.07)


@pytest.mark.parametrize(
    ("chances", "labels", "information"),
    [
        ([1, 1, 0, 0], [0, 0, 1, 1], math.log(2)),
        ([1, 0, 1, 0], [0, 0, 1, 1], 0),
        ([1, 1, 0, 0], [3, 3, 3, 3], 0),
        ([1, 0, 0, 0], [0, 1, 1, 1], math.log(4) - 0.75 * math.log(3)),
    ],
)
def test_class_information(chances, labels, information):
    two_blocks = torch.tensor(chances).float().view(4, 1, 1).expand(4, 2, 1)
    found = class_information(two_blocks, torch.tensor(labels))
    assert found.item() == pytest.approx(2 * information, abs=1e-4)


def test_the_information_bonus_alone_gives_each_class_its_own_blocks():
    learned, labels = router(2, entropy_weight=0), task_labels(0)
    for step in range(30):
        learned.reinforce(learned.propose(easy_images(labels, 8, step)), torch.zeros(10), labels)
    paths = learned(easy_images(labels, 8, "test"), None).flatten(1).float()
    assert ((paths[::2].mean(0) - paths[1::2].mean(0)).abs() == 1).sum() >= 4


def test_a_shift_of_all_scores_cannot_collapse_the_paths():
    spread = ScoreSpread(1, spread=4)
    spread.offset += 0.5
    scores = torch.tensor([[1.0], [3.0]])
    for shifted in (scores, scores + 100):
        assert spread(shifted).flatten().tolist() == pytest.approx([-2, 6], abs=1e-3)


def test_single_images_are_compared_with_earlier_ones():
    spread = ScoreSpread(1, spread=1)
    scores = [spread(torch.tensor([[50.0 + 10 * (step % 2)]])).item() for step in range(200)]
    assert scores[-2:] == pytest.approx([-0.9, 0.9], abs=0.01)
