import copy

import pytest
import timm
import torch
from method_sizes import sizes
from small_learners import changed, copy_state, easy_batch, learn, small
from teaching import write_weights
from torch import nn

import everlearn
from everlearn import InputError
from everlearn.core import flops
from everlearn.methods.registry import get_method, method_names
from everlearn.nn.backbones.backbone import Backbone
from everlearn.nn.config import ModelConfig
from everlearn.nn.encoders import custom
from everlearn.nn.encoders.embedder import Embedder
from everlearn.nn.encoders.pretrained import Pretrained

IMAGES = easy_batch(0).images
VIT = {"backbone": "test_vit", "pretrained": False, "input_size": 32}


@pytest.fixture(autouse=True)
def no_backbones(monkeypatch):
    monkeypatch.setattr(custom, "REGISTERED", {})


@pytest.fixture(scope="module")
def vit_file(tmp_path_factory):
    return str(write_weights(tmp_path_factory.mktemp("weights") / "vit", "test_vit"))


def convnet():
    layers = [nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 6, 2)]
    return nn.Sequential(*layers, nn.BatchNorm2d(6), nn.Dropout(0.2))


def backbone(network, **settings):
    return Backbone(ModelConfig(backbone=network, **settings), 16)


def cost(network):
    with flops.counting() as tally:
        features = network(IMAGES)
        if features.requires_grad:
            features.sum().backward()
    return tally.flops / len(IMAGES)


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_published_weights_give_timms_features(name, tmp_path):
    file = write_weights(tmp_path / "weights.safetensors", name)
    ours = backbone(name, backbone_weights=str(file), train="head")
    theirs = timm.create_model(name, checkpoint_path=file).eval()
    assert ours.size == (160 if name == "test_vit" else 16)
    pixels = 255 * torch.rand(2, 3, ours.size, ours.size)
    mean, std = (torch.tensor(theirs.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    wanted = theirs.forward_head(theirs.forward_features((pixels / 255 - mean) / std), True)
    torch.testing.assert_close(ours(pixels), wanted, atol=1e-4, rtol=1e-4)
    assert ours.record.value["source"] == str(file)


@pytest.mark.parametrize("model", [VIT, {"backbone": convnet}])
@pytest.mark.parametrize("train", ["all", "head", "lora"])
def test_only_the_chosen_part_learns(model, train):
    learner = small("er", model={**model, "train": train})
    before = copy_state(learner.net)
    learn(learner, 0)
    inside = {key for key in changed(learner.net, before) if key.startswith("encoder.network")}
    assert "head.weight" in changed(learner.net, before)
    adapters = {key for key in before if key.endswith((".up", ".down"))}
    assert len(adapters) == (2 * (6 if model is VIT else 2) if train == "lora" else 0)
    assert len(inside) > 8 if train == "all" else inside == adapters


def test_adapters_change_nothing_at_first():
    features = [small("er", model={**VIT, "train": train})(IMAGES) for train in ("head", "lora")]
    assert torch.equal(*features)


def test_flops_by_hand():
    forward = 2 * (4 * 4 * 3 * 64 + 6 * 4 * 4)
    for train, passes in {"head": 1, "lora": 2, "all": 3}.items():
        assert cost(backbone(convnet, train=train)) == passes * forward
    block = 5 * 10 * 64**2 + 2 * 5**2 * 64  # five tokens of 64, and an MLP three times as wide
    vit = backbone("test_vit", pretrained=False, input_size=32, train="head")
    assert cost(vit) == 2 * (6 * block + 4 * 64 * 3 * 16**2)


def test_pytorchs_own_attention_is_counted():
    class Attends(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)

        def forward(self, x):
            return self.layer(x[:, 0]).mean(1)

    assert cost(backbone(Attends, train="head")) == 2 * (16 * 8 * 16**2 + 2 * 16**3)


def test_the_mark_for_pretraining():
    kept = convnet()

    def loads():
        network = convnet()
        network.load_state_dict(kept.state_dict())
        return network

    def marked(network, **settings):
        return bool(backbone(network, **settings).record.value)

    assert not marked(convnet) and marked(loads) and marked(kept)
    assert marked(convnet, pretrained=True) and not marked(kept, pretrained=False)
    assert not marked("test_resnet", pretrained=False)


def test_a_given_module_is_copied_and_its_frozen_layers_stay_frozen():
    given = convnet()
    given[0].requires_grad_(False)
    before = copy_state(given)
    learner = small("finetune", model={"backbone": given})
    learn(learner, 0)
    assert not changed(given, before)
    moved = changed(learner.net.encoder.network, before)
    assert "3.weight" in moved and "0.weight" not in moved


def test_modules_given_as_the_setting_are_named_by_their_layers():
    networks = (convnet(), convnet(), convnet()[:2], convnet)
    first, same, other, function = (ModelConfig(backbone=each).backbone for each in networks)
    assert first == same != other and first.startswith("Sequential-") and function == "convnet"


def test_dropout_resumes_and_leaves_the_global_generator_alone():
    everlearn.register_backbone("mine")(convnet)
    learner = small("er", model={"backbone": "mine"})
    learn(learner, 0)
    state = copy_state(learner)
    resumed = type(learner).restore(learner.config, learner.setup, learner.layout, state)
    for seed, each in enumerate((learner, resumed)):
        before = torch.manual_seed(seed).get_state()
        learn(each, 1)
        assert torch.equal(before, torch.get_rng_state())
    assert not changed(resumed, copy_state(learner))
    network = copy.deepcopy(learner.net.encoder)
    assert not torch.equal(network(IMAGES), network(IMAGES))
    assert network(IMAGES[:1]).shape == (1, 6) and network(IMAGES[:0]).shape == (0, 6)


def test_a_registered_network_is_also_an_embedder():
    everlearn.register_backbone("mine", mean=(0, 0, 0), std=(1, 1, 1))(nn.Identity)
    colour = torch.tensor([0, 150, 200]).view(1, 3, 1, 1).expand(1, 3, 8, 8)
    torch.testing.assert_close(Embedder("mine", size=8)(colour), torch.tensor([[0, 0.6, 0.8]]))
    with pytest.raises(InputError, match="needs the weights"):
        Embedder("mine", sha256="0" * 64)


@pytest.mark.parametrize("name", method_names())
def test_every_method_takes_a_backbone_or_says_that_it_cannot(name, vit_file):
    kind = get_method(name)
    if not kind.takes_backbone:
        with pytest.raises(InputError, match=r"cannot use model\.backbone"):
            small(name, kind.scenarios[0], model=VIT)
        return
    model = {"backbone": "test_vit", "backbone_weights": vit_file, "input_size": 32}
    settings = sizes(name)["method"]
    learner = small(name, kind.scenarios[0], model=model, **settings)
    for task in (0, 1):
        learn(learner, task, batches=1)
    assert learner(IMAGES).shape == (10, 6)
    used = {part.name for part in learner.modules() if isinstance(part, Pretrained)}
    assert used == {"test_vit"}


def test_a_closed_form_method_refuses_what_it_would_ignore(vit_file):
    with pytest.raises(InputError, match="frozen, pre-trained"):
        small("slda", model={"backbone": "test_vit", "train": "lora"})
    with pytest.raises(InputError, match=r"names it in model\.encoder"):
        everlearn.Classifier(settings={"model.backbone": "test_vit"})


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ({"train": "lora"}, "no effect without model.backbone"),
        ({**VIT, "encoder": "resnet18"}, "together with"),
        ({**VIT, "input_size": 30}, "The backbone .* Use 32"),
        ({**VIT, "backbone_weights": "file"}, "contradicts"),
        ({"backbone": "test_vit", "backbone_weights": "nowhere"}, "Check model.backbone_weights"),
        ({"backbone": "my-net"}, "Unknown backbone .*register_backbone"),
        ({"backbone": lambda: nn.Flatten(2)}, r"must return .* not \(1, 3, 256\)"),
        ({"backbone": lambda: nn.Linear(5, 5)}, "cannot read 16×16 pixels"),
        ({"backbone": lambda: 3}, "must be a torch.nn.Module"),
        ({"backbone": nn.Flatten, "train": "lora"}, "linear or convolutional"),
    ],
)
def test_mistakes_are_named(model, reason):
    with pytest.raises(InputError, match=reason):
        small("er", model=model)
