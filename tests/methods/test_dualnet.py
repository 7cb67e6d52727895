import pytest
import torch
from replay_tools import changed, noise, spy, tiny, two_tasks, weights
from torch.nn import functional as F

from everlearn.core.errors import InputError
from everlearn.methods.dualnet import DualNet
from everlearn.methods.dualnet.networks import FastAndSlow, barlow_twins
from everlearn.nn.config import ModelConfig

QUICK = {"slow_rounds": 1, "slow_updates": 1, "updates": 1}


def parts_changed_by(phase, learner):
    before = weights(learner.net)
    phase(noise([0, 1, 0, 1], 0), [])
    return {name.split(".")[0] for name in changed(before, weights(learner.net))}


def test_self_supervision_trains_only_the_slow_network_and_supervision_both():
    learner = tiny("dualnet", **QUICK)
    assert parts_changed_by(learner.learn_slowly, learner) == {"trunk", "projector"}
    assert parts_changed_by(learner.learn_fast, learner) == {"trunk", "fast", "head"}


def test_look_ahead_keeps_its_share_of_a_round():
    whole, part = (tiny("dualnet", lookahead=share, slow_lr=0.1, **QUICK) for share in (1, 0.3))
    start = weights(whole.net)
    for learner in (whole, part):
        learner.learn_slowly(noise([0, 1, 0, 1], 0), [])
    expected = {name: 0.7 * start[name] + 0.3 * end for name, end in weights(whole.net).items()}
    torch.testing.assert_close(weights(part.net), expected)


def test_self_supervision_sees_the_batch_in_the_first_task_and_old_images_later():
    learner = tiny("dualnet", slow_size=9, updates=1)
    views = spy(learner.distort, "forward")
    two_tasks(learner)
    assert [len(view) for _, view in views] == [6] * 16 + [9] * 8  # 2 rounds, 2 steps, 2 views
    assert not torch.equal(views[-2][1], views[-1][1])


def test_the_parameter_count_is_the_papers_without_its_unused_predictor():
    with torch.device("meta"):
        net = FastAndSlow(ModelConfig(), 128, seed=0)
    head, predictor = 50 * 513, sum(weight.numel() for weight in net.projector.parameters())
    assert sum(weight.numel() for weight in net.parameters()) + head + predictor == 13_272_690


@pytest.mark.parametrize(
    ("first", "second", "loss"),
    [
        ([[1, 1], [1, -1], [-1, 1], [-1, -1]], [[5, 3], [5, 1], [1, 3], [1, 1]], 0),
        ([[1, 1], [-1, -1]], [[1, -1], [-1, 1]], 4 + 0.25 * 2),
        ([[7, 7], [7, 7]], [[1, 2], [3, 4]], 2),  # no variance
    ],
)
def test_barlow_twins(first, second, loss):
    first, second = (torch.tensor(view, dtype=torch.float32) for view in (first, second))
    assert barlow_twins(first, second, 0.25).item() == pytest.approx(loss, abs=1e-3)


def test_distillation_is_twice_the_divergence_of_each_image_in_its_own_head():
    learner = tiny("dualnet", "task-incremental", slow_rounds=0, updates=1)
    draws, passes = spy(learner.memory, "draw"), spy(learner.net, "forward_groups")
    losses = two_tasks(learner)
    stored, present = draws[-1][1].logits[:, :2] / 2, passes[-1][1][1][:, :2] / 2
    expected = 2 * F.kl_div(present.log_softmax(1), stored.softmax(1), reduction="batchmean")
    assert losses["distill"] > 0
    assert losses["distill"].item() == pytest.approx(expected.item(), rel=1e-2)


def test_task_free_targets_are_the_logits_on_arrival():
    learner = tiny("dualnet", "task-free", **QUICK)
    passes = spy(learner.net, "forward_groups")
    assert two_tasks(learner)["distill"] > 0
    assert torch.equal(learner.memory.logits[:6], passes[0][1][0])


@pytest.mark.parametrize("stem", ["3x3", "3x3-pool", "7x7-pool"])
@pytest.mark.parametrize("size", [3, 21])
def test_fast_and_slow_maps_match_at_any_size(stem, size):
    learner = tiny("dualnet", model={"stem": stem}, size=size)
    gates = [spy(block, "forward") for block in learner.net.fast[1:]]
    stages = spy(learner.net.trunk, "stages_groups")
    assert learner(noise([0], size=size).images).shape == (1, 4)
    assert [calls[0][0][0].shape for calls in gates] == [s.shape for s in stages[0][1][0][:3]]


def test_an_encoders_map_feeds_both_networks_and_stays_frozen():
    learner = tiny("dualnet", model={"encoder": "timm/resnet18.a1_in1k"}, **QUICK)
    assert learner.net.fast[0].conv.in_channels == 4
    assert parts_changed_by(learner.learn_slowly, learner) == {"trunk", "projector"}
    assert parts_changed_by(learner.learn_fast, learner) == {"trunk", "fast", "head"}


def test_a_pyramid_without_a_resnet_is_refused():
    with pytest.raises(InputError, match="needs a ResNet"):
        DualNet.require("task-free", ModelConfig(encoder="resnet18", pyramid="standard"))
