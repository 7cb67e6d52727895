"""L2P, DualPrompt, CODA-Prompt and SinglePrompt, on a small transformer with random weights."""

import copy

import pytest
import torch
from small_learners import copy_state, easy_batch, learn, small
from torch.nn import functional as F

from everlearn import Batch, InputError
from everlearn.core import flops
from everlearn.nn.backbones.prompts import prompted

VIT = {"backbone": "test_vit", "pretrained": False, "input_size": 32}
NAMES = ["l2p", "dualprompt", "coda-prompt", "singleprompt"]
BATCH = easy_batch(0)
IMAGES = BATCH.images


def build(name, scenario="class-incremental", **settings):
    return small(name, scenario, model=VIT, **settings)


def changed(learner, before):
    now = learner.state_dict()
    return {key for key in before if not torch.equal(now[key], before[key])}


def rows_with_gradient(loss, weight):
    (grad,) = torch.autograd.grad(loss, weight, allow_unused=True, retain_graph=True)
    return set() if grad is None else set(grad.flatten(1).any(1).nonzero().flatten().tolist())


def test_an_empty_prefix_gives_the_plain_transformer_and_any_keeps_the_tokens():
    vit = build("l2p").vit
    plain = vit.network.forward_features(vit.prepare(IMAGES))
    torch.testing.assert_close(prompted(vit, IMAGES, [torch.ones(1, 2, 0, 64)] * 6), plain)
    other = prompted(vit, IMAGES, [torch.randn(1, 2, 3, 64)])
    assert other.shape == plain.shape and not torch.allclose(other, plain, atol=1e-3)


def test_a_prefix_acts_as_the_keys_and_values_of_further_tokens():
    vit = build("l2p").vit
    del vit.network.blocks[1:]
    block, tokens = vit.network.blocks[0], torch.randn(10, 3, 64)
    _, *prefix = block.attn.qkv(block.norm1(tokens)).chunk(3, dim=-1)
    with_tokens = prompted(vit, IMAGES, tokens=tokens)
    with_prefix = prompted(vit, IMAGES, [torch.stack(prefix, dim=1)])
    torch.testing.assert_close(with_prefix, with_tokens[:, [0, 4, 5, 6, 7]])


def test_the_flops_are_those_that_pytorch_counts():
    vit, prompts = build("l2p").vit, ([torch.ones(1, 2, 7, 64)] * 2, torch.ones(10, 3, 64))
    with flops.counting() as counted:
        prompted(vit, IMAGES, *prompts)
    with flops.measuring() as measured:
        prompted(vit, IMAGES, *prompts)
    assert counted.flops == measured.flops > 0


@pytest.mark.parametrize("name", NAMES)
def test_prompts_learn_while_the_transformer_and_old_classes_stay(name):
    learner = build(name)
    learn(learner, 0)
    before = copy_state(learner)
    learn(learner, 1)
    moved = changed(learner, before)
    assert not any(key.startswith("net.encoder") for key in moved)
    assert any(key.startswith(("pool", "experts", "prefixes")) for key in moved)
    assert torch.equal(learner.net.head.weight[4:], before["net.head.weight"][4:])
    if name != "singleprompt":  # which has no task ends, and so keeps Adam's momentum
        assert torch.equal(learner.net.head.weight[:2], before["net.head.weight"][:2])


def test_l2p_trains_only_what_an_image_chose():
    learner, one = build("l2p"), BATCH[torch.tensor([0])]
    query = learner.query(one.images)
    cosines, chosen = learner.choose(query)
    nearest = F.cosine_similarity(query, learner.keys).argsort(descending=True)[:5]
    assert chosen[0].tolist() == nearest.tolist()
    loss = learner.masked_loss(learner.read(one.images, chosen), one)
    assert rows_with_gradient(loss, learner.pool) == set(nearest.tolist())
    assert not rows_with_gradient(loss, learner.keys)
    assert rows_with_gradient(cosines.sum(), learner.keys) == set(nearest.tolist())
    torch.testing.assert_close(learner.observe(one)["keys"], -0.1 * cosines.sum())


@pytest.mark.parametrize(("largest", "scale"), [(5.0, 1.0), (-0.25, 0.25), (1e-6, 0.1)])
def test_l2p_moves_its_prompts_towards_a_blank_patch_if_tokens_are_small(largest, scale):
    learner = build("l2p", readout="prompts")
    learner.vit.network.cls_token.zero_()[..., 0] = largest
    blank = learner.vit.network.patch_embed.proj.bias.copy_(torch.arange(learner.width) % 3)
    tokens = scale * learner.pool[3:4] + (1 - scale) * blank
    expected = prompted(learner.vit, IMAGES[:1], tokens=tokens)[:, 1:6].mean(1)
    torch.testing.assert_close(learner.read(IMAGES[:1], torch.tensor([[3]])), expected)


def test_l2p_can_read_the_class_token_and_still_trains_its_prompts():
    learner, chosen = build("l2p", readout="class-token"), torch.tensor([[3]])
    tokens = learner.like_patches(learner.pool[3:4])
    features = learner.read(IMAGES[:1], chosen)
    torch.testing.assert_close(features, prompted(learner.vit, IMAGES[:1], tokens=tokens)[:, 0])
    assert rows_with_gradient(features[0, 0], learner.pool) == {3}


def test_dualprompt_starts_an_expert_from_the_last_and_then_leaves_that_alone():
    learner = build("dualprompt")
    learn(learner, 0)
    before, probe = copy_state(learner), copy.deepcopy(learner)
    probe.start_task(1)
    assert torch.equal(probe.experts[1], before["experts.0"])
    learn(learner, 1)
    moved = changed(learner, before)
    assert {"shared", "experts.1", "keys.1"} <= moved and not {"experts.0", "keys.0"} & moved


def test_dualprompt_takes_the_nearest_expert_that_has_learned():
    learner = build("dualprompt")
    for task in (0, 1):
        learn(learner, task, batches=1)
    query = learner.query(IMAGES[:2])
    with torch.no_grad():
        learner.keys[0].copy_(query[1]), learner.keys[1].copy_(query[0] + 0.01 * query[1])
        learner.keys[2].copy_(query[0])
    assert torch.equal(learner.choose(query, None)[0], torch.stack(list(learner.experts))[[1, 0]])


def test_coda_prompt_adds_orthonormal_components_and_keeps_the_earlier_ones():
    learner = build("coda-prompt")
    learn(learner, 0)
    before, probe = copy_state(learner), copy.deepcopy(learner)
    probe.start_task(1)
    for part in (probe.keys, probe.attention, probe.prefixes):
        torch.testing.assert_close(part[1] @ part[1].mT, torch.eye(10).expand(5, 10, 10))
        assert (part[1] @ part[0].mT).abs().max() < 1e-5
    learn(learner, 1)
    moved, logits = changed(learner, before), learner(IMAGES)
    for name in ("keys", "attention", "prefixes"):
        assert f"{name}.1" in moved and f"{name}.0" not in moved
        getattr(learner, name)[2].data.normal_()
    assert torch.equal(learner(IMAGES), logits)


def test_coda_prompt_goes_on_when_no_direction_is_left():
    learner = build("coda-prompt", components=40, lr=0.001)  # so that one step keeps the lengths
    for task in range(3):
        learn(learner, task, batches=1)
    torch.testing.assert_close(learner.keys[2].norm(dim=2), torch.ones(5, 40), atol=0.02, rtol=0)


def test_singleprompt_reads_cosines_among_the_classes_of_the_batch():
    learner = build("singleprompt")
    features, head = learner.features(IMAGES, None), learner.net.head
    logits = F.cosine_similarity(features[:, None], head.weight, dim=2) / 0.1
    head.weight.data[1] *= 10
    torch.testing.assert_close(learner(IMAGES), logits)
    batch = Batch(IMAGES, 3 * BATCH.labels, 0)
    loss = learner.masked_loss(features, batch, whole_task=False)
    torch.testing.assert_close(loss, F.cross_entropy(logits[:, [0, 3]], BATCH.labels))
    assert rows_with_gradient(loss, head.weight) == {0, 3}


@pytest.mark.parametrize(
    ("model", "settings", "reason"),
    [
        ({**VIT, "backbone": "test_resnet"}, {}, "plain vision transformer"),
        ({**VIT, "train": "lora"}, {}, "frozen transformer"),
        (VIT, {"prompt_blocks": 7}, "7 blocks, and 'test_vit' has 6"),
    ],
)
def test_an_unsuitable_backbone_is_refused(model, settings, reason):
    with pytest.raises(InputError, match=reason):
        small("singleprompt", model=model, **settings)


@pytest.mark.parametrize("name", NAMES)
def test_a_class_that_only_arrives_alone_gets_one_warning(name, caplog):
    learner = build(name, "task-free", updates=1)
    for labels, warnings in [([0, 1], 0), ([1, 1], 0), ([2, 2], 1), ([3, 3], 1)]:
        learner.observe(Batch(IMAGES[:2], torch.tensor(labels)))
        assert caplog.text.count("arrives alone") == warnings


@pytest.mark.parametrize("name", ["l2p", "dualprompt"])
def test_keys_start_as_googles_do_so_that_a_few_steps_turn_them(name):
    keys = torch.stack(list(build(name).keys))
    assert 0 <= keys.min() < keys.max() < 0.01
    assert torch.stack(list(build(name, key_start="wide").keys)).min() < -0.9


@pytest.mark.parametrize(("head_lr", "moved"), [(0.1, 0.1), (None, 0.001)])
def test_l2ps_head_has_a_rate_of_its_own(head_lr, moved):
    learner = build("l2p", lr=0.001, head_lr=head_lr)
    before = copy_state(learner)
    learner.observe(BATCH)
    now = learner.state_dict()
    # Adam's first step is as long as its rate.
    steps = [float((now[key] - before[key]).abs().max()) for key in ("net.head.bias", "pool")]
    assert steps == pytest.approx([moved, 0.001], rel=0.01)
