"""The parts combine with any ResNet-based method, and each setting changes what is learned."""

from typing import get_args

import pytest
import timm
import torch
from safetensors.torch import save_file
from small_learners import changed, copy_state, easy_batch, learn, small, tiny_encoder

from everlearn import Layout, build_learner
from everlearn.nn.config import NormName
from everlearn.nn.norms import make_norm

QUICK = {"updates": 1, "replay_size": 4}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder"))


def trained(learner, tasks=2):
    """The names in the state that learning changed, and the logits afterwards."""
    before = copy_state(learner)
    for task in range(tasks):
        learn(learner, task, batches=1)
    with torch.no_grad():
        logits = learner(easy_batch(0, size=learner.setup.image_size).images)
    assert logits.isfinite().all()
    return changed(learner, before), tuple(logits.flatten().tolist())


def all_differ(learners, tasks=2):
    outcomes = [trained(learner, tasks)[1] for learner in learners]
    return len(set(outcomes)) == len(outcomes) > 1


@pytest.mark.parametrize(
    "name", ["er-ring", "er", "gem", "mer", "mir", "der", "derpp", "er-ace", "er-mkd"]
)
def test_any_baseline_takes_the_multi_scale_input(name, encoder):
    names, _ = trained(small(name, model=encoder | {"norm": "spn"}, updates=1))
    assert any(key.endswith("mean_logits") for key in names)
    assert not any(key.startswith("net.encoder.") for key in names)


@pytest.mark.parametrize("name", ["er-ring", "derpp"])
def test_every_norm_of_tables_6_and_19(name):
    # Wider than 32 channels, so that group norm is not instance norm.
    learners = {
        n: small(name, model={"norm": n, "width": 8}, size=32, **QUICK) for n in get_args(NormName)
    }
    for norm, learner in learners.items():
        assert type(learner.net.trunk.stem.norm) is type(make_norm(norm, 8))
    assert all_differ(learners.values())


@pytest.mark.parametrize("pyramid", ["standard", "bottom-up", "top-down"])
@pytest.mark.parametrize("train", [False, True])
def test_the_modules_of_table_3(encoder, pyramid, train):
    model = encoder | {"pyramid": pyramid, "train_encoder": train}
    names, _ = trained(small("er-ring", model=model, size=32, **QUICK))
    parts = {key.split(".")[1] for key in names if key.startswith("net.")}
    assert ("encoder" in parts, "trunk" in parts) == (train, pyramid == "top-down")
    assert "head" in parts


def test_the_layers_and_mixing_of_tables_7_and_11(encoder):
    changes = [{}, {"ccm": False}, {"encoder_layers": [1]}, {"encoder_layers": [2, 3, 4]}]
    assert all_differ(small("mufan", model=encoder | change, **QUICK) for change in changes)


def test_the_relations_of_table_4_on_er_ring():
    changes = [{"relation_weight": 1, "relation_metric": m} for m in ("cosine", "l2", "arccos")]
    assert all_differ((small("er-ring", **QUICK, **change) for change in [{}, *changes]), tasks=3)


def test_the_task_free_criterion_of_table_2():
    def pseudo_tasks(criterion):
        method = QUICK | {"classes_per_task": criterion}
        model = {"encoder": None, "width": 4}
        learner = build_learner("mufan", "task-free", method=method, model=model, image_size=16)
        learner.grow(Layout((8,)))
        for task in range(4):
            batch = easy_batch(task)
            learner.observe(type(batch)(batch.images, batch.labels))
        return len(learner.relations.draw(learner.memory).anchors)

    assert [pseudo_tasks(criterion) for criterion in (2, 3)] == [3, 2]


@pytest.mark.parametrize("name", ["tf_efficientnet_lite0", "facebook/dino-resnet-50", "ssdlite"])
def test_the_encoders_of_table_15_with_made_up_weights(name, tmp_path):
    torch.manual_seed(0)
    if name == "ssdlite":
        from torchvision.models.detection import ssdlite320_mobilenet_v3_large

        source = ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None)
    else:
        source = timm.create_model("resnet50" if "dino" in name else name, num_classes=0)
    save_file(source.state_dict(), tmp_path / "weights.safetensors")
    model = {"encoder": name, "encoder_weights": str(tmp_path / "weights.safetensors")}
    learner = small("mufan", model=model, size=32, **QUICK)
    names, _ = trained(learner, tasks=1)
    assert learner.net.encoder.weights_record["name"] == name
    assert {key.split(".")[1] for key in names if key.startswith("net.")} == {"trunk", "head"}
