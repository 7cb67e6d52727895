import pytest
import torch
from replay_tools import noise, tiny, two_tasks, weights
from torch.nn import functional as F


def test_the_first_task_is_plain_fine_tuning():
    learners = tiny("lwf"), tiny("finetune")
    for learner in learners:
        for seed in range(2):
            learner.observe(noise([0, 1, 1], 0, seed))
    torch.testing.assert_close(*(weights(learner.net) for learner in learners), rtol=0, atol=0)


def test_the_second_task_starts_with_half_the_gradient_of_the_cross_entropy():
    lwf, halved = tiny("lwf", lr=0.02), tiny("finetune", lr=0.01)
    lwf.observe(noise([0, 1, 1], 0))
    lwf.end_task(0)
    halved.net.load_state_dict(lwf.net.state_dict())
    losses = lwf.observe(noise([2, 3, 3], 1))
    halved.observe(noise([2, 3, 3], 1))
    assert losses["distill"].item() == pytest.approx(0, abs=1e-6)
    torch.testing.assert_close(weights(lwf.net), weights(halved.net), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("scenario", "heads"),
    [("class-incremental", [slice(0, 4)]), ("task-incremental", [slice(0, 2), slice(2, 4)])],
)
def test_only_old_classes_are_distilled_with_a_share_that_grows(scenario, heads):
    learner, batch = tiny("lwf", scenario, tasks=(2, 2, 2)), noise([4, 5, 5], 2)
    two_tasks(learner)
    learner.end_task(1)
    teacher = learner.net(batch.images).detach()
    learner.net.head.bias.data += torch.tensor([1.0, 0, 3, 0, 9, 0])
    student = learner.net(batch.images).detach()
    terms = [
        F.kl_div(
            (student[:, head] / 2).log_softmax(1),
            (teacher[:, head] / 2).softmax(1),
            reduction="batchmean",
        )
        for head in heads
    ]
    expected = {
        "stream": learner.cross_entropy(student, batch) / 3,
        "distill": 2 / 3 * 4 * sum(terms) / len(terms),
    }
    torch.testing.assert_close(learner.observe(batch), expected, rtol=1e-4, atol=1e-5)
