import copy

import pytest
import torch
from replay_tools import noise, tiny

from everlearn.memory.slots import Replay
from everlearn.methods.der import logit_error


@pytest.mark.parametrize("shift", [0.0, 2.0])
def test_the_penalty_is_alpha_times_the_squared_shift(shift):
    learner = tiny("der", tasks=(6, 6), model={"norm": "ln"}, augment=False, distill_weight=0.3)
    batch = noise([0, 1, 1], 0)
    learner.memory.add(batch, learner.net(batch.images))
    learner.net.head.bias.data += shift
    _, losses = learner.replay_beside(batch.images)
    assert losses["distill"].item() == pytest.approx(0.3 * shift**2, abs=1e-5)


def test_it_stores_raw_unmasked_logits_and_never_refreshes_them():
    learner, batch = tiny("der", "task-incremental", updates=1), noise([0, 1, 1], 0)
    on_arrival = copy.deepcopy(learner.net)(batch.images).detach()
    learner.observe(batch)
    learner.end_task(0)
    learner.observe(noise([2, 3], 1))
    torch.testing.assert_close(learner.memory.logits[:3], on_arrival)
    assert not learner.memory.logits.requires_grad


def test_a_class_added_later_is_held_at_the_lowest_stored_logit():
    batch = noise([0, 1])
    stored = torch.tensor([[3.0, 1.0, 0.0], [0.0, 0.0, 0.0]])
    recorded = torch.tensor([[True, True, False], [False, False, False]])
    logits = torch.tensor([[3.0, 1.0, 7.0], [5.0, 5.0, 5.0]], requires_grad=True)
    error = logit_error(
        logits, Replay(batch.images, batch.labels, logits=stored, recorded=recorded)
    )
    error.backward()
    assert error.item() == pytest.approx(1.8)  # (7 - 1)², over two images and ten outputs
    torch.testing.assert_close(logits.grad, torch.tensor([[0, 0, 0.6], [0, 0, 0]]))


def test_a_full_width_network_with_two_classes_stays_stable():
    learner = tiny("der", tasks=(2,), model={"width": 64}, replay_size=10)
    for seed in range(6):
        assert learner.observe(noise([0, 1] * 5, 0, seed))["distill"] < 3


@pytest.mark.parametrize(
    ("width", "classes", "alpha"), [(16, 4, 3), (64, 2, 0.78125), (64, 20, 1.5625), (64, 100, 3)]
)
def test_the_default_weight_is_3_unless_the_head_has_few_outputs_for_its_width(
    width, classes, alpha
):
    assert tiny("der", tasks=(classes,), model={"width": width}).alpha() == alpha


def test_pretraining_records_logits_when_it_ends():
    learner = tiny("der")
    for epoch in range(2):
        losses = learner.observe(noise([0, 1, 1], 0, phase="pretrain", epoch=epoch))
    assert losses["distill"] == 0
    learner.end_task(0)
    assert learner.memory.recorded_classes[:4].tolist() == [4, 4, 4, 0]
