import pytest
import torch
from replay_tools import noise, spy, tiny, two_tasks, weights

# A draw of 12 is the whole memory.
SETTINGS = {"lr": 0.03, "updates": 1, "augment": False, "replay_size": 12}


@pytest.mark.parametrize(
    ("other", "settings"),
    [
        ("der", {"distill_weight": 1, "replay_weight": 0}),
        ("er", {"distill_weight": 0, "replay_weight": 1}),
    ],
)
def test_it_reduces_to_its_parts(other, settings):
    alpha = {"distill_weight": 1} if other == "der" else {}
    learners = tiny("derpp", **settings, **SETTINGS), tiny(other, **alpha, **SETTINGS)
    for learner in learners:
        logits = torch.arange(24.0).view(6, 4).sin() if learner.memory.keeps_logits else None
        learner.memory.add(noise([0, 1] * 3), logits)
        learner.observe(noise([2, 3] * 3, 1))
    torch.testing.assert_close(*(weights(each.net) for each in learners), atol=1e-4, rtol=0)


def test_each_term_has_its_own_draw_in_a_task_free_stream():
    learner = tiny("derpp", "task-free", updates=1, replay_size=4)
    draws = spy(learner.memory, "sample")
    losses = two_tasks(learner)
    (_, soft), (_, hard) = draws[-2:]
    assert len(draws) == 6
    assert len(soft) == len(hard) == 4
    assert not torch.equal(soft.images, hard.images)
    assert losses["distill"] > 0
    assert losses["replay"] > 0
