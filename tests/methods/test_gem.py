import copy
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_learners import easy_batch, flat_weights, learn, small

from everlearn.methods.gem import RIDGE, solve_dual
from everlearn.optim.flat import flat_gradient


def gradient_on(learner, batch):
    loss = learner.cross_entropy(learner.net(batch.images), batch)
    return flat_gradient(loss, list(learner.net.parameters()))


@pytest.mark.parametrize(("margin", "expected"), [(0, [1, 0]), (0.5, [1, 0.3])])
def test_a_conflicting_gradient_is_projected(margin, expected):
    gem = small("gem", margin=margin)
    projected = gem.project(torch.tensor([1, -0.2]), [torch.tensor([0, 1.0])])
    assert projected.tolist() == pytest.approx(expected, abs=1e-3)


def test_an_agreeing_gradient_gets_no_margin():
    references = [torch.tensor([0, 1.0]), torch.zeros(2)]
    assert small("gem").project(torch.tensor([1, 0.25]), references).tolist() == [1, 0.25]


def test_large_parallel_references_are_solved():
    reference = torch.tensor([0, 1e9])
    projected = small("gem", margin=0).project(torch.tensor([1, -1.0]), [reference, reference])
    assert projected.tolist() == pytest.approx([1, 0], abs=1e-3)


def test_an_overflow_is_passed_on_instead_of_crashing_the_solver():
    projected = small("gem").project(torch.tensor([1, -1.0]), [torch.tensor([0, torch.inf])])
    assert projected.isnan().all()


@given(st.integers(0, 1000), st.integers(1, 8), st.sampled_from([0, 0.5]))
def test_the_dual_solution_meets_the_optimality_conditions(seed, tasks, margin):
    rows = torch.randn(tasks + 1, 5, generator=torch.Generator().manual_seed(seed)).double()
    gram, agreements = rows[1:] @ rows[1:].T, rows[1:] @ rows[0]
    multiples = solve_dual(gram, agreements, margin)
    grads = gram @ multiples + RIDGE * multiples + agreements
    assert (multiples >= margin).all() and (grads > -1e-7).all()
    assert ((multiples - margin) * grads).abs().max() < 1e-5


def test_each_update_is_constrained_by_fresh_gradients_of_earlier_tasks_only():
    gem = small("gem", updates=2, memory_per_task=10)
    learn(gem, 0, 1)
    learn(gem, 1, 1)
    seen = []

    def project(gradient, references):
        twin = copy.deepcopy(gem)
        expected = [gradient_on(twin, easy_batch(task)) for task in range(3)]
        torch.testing.assert_close([*references, gradient], expected)
        seen.append(references[0])
        return gradient

    gem.project = project
    gem.observe(easy_batch(2))
    assert len(seen) == 2 and not torch.equal(*seen)


def test_the_step_taken_does_not_oppose_the_old_task():
    gem = small("gem", "class-incremental", tasks=2, margin=0, memory_per_task=10)
    learn(gem, 0, 1)
    stored = easy_batch(0)
    swapped = replace(stored, labels=1 - stored.labels, task=1)  # a sure conflict
    old, new = gradient_on(gem, stored), gradient_on(gem, swapped)
    before = flat_weights(gem)
    gem.observe(swapped)
    step = (before - flat_weights(gem)) / gem.config.lr
    assert torch.cosine_similarity(new, old, 0) < -0.02
    assert abs(torch.cosine_similarity(step, old, 0)) < 1e-3
    assert torch.cosine_similarity(step, new, 0) > 0.1


@pytest.mark.parametrize("name", ["gem", "agem"])
def test_without_memory_it_is_finetune(name):
    learners = small(name, memory_per_task=0, lr=0.03), small("finetune", lr=0.03)
    for learner in learners:
        learn(learner, 0, 1)
        learn(learner, 1, 1)
    torch.testing.assert_close(*map(flat_weights, learners))
