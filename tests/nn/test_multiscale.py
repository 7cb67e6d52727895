import copy

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.utils.flop_counter import FlopCounterMode

from everlearn.core.engine import use_engine
from everlearn.core.errors import EverlearnError, InputError
from everlearn.core.flops import counting
from everlearn.nn.config import ModelConfig
from everlearn.nn.encoders.encoder import build_trunk
from everlearn.nn.multiscale import MultiScale
from everlearn.nn.weights import from_saved_state

TINY = "test_resnet"


def draw_images(count=2, height=32, width=32):
    return torch.randint(256, (count, 3, height, width), dtype=torch.uint8)


def assert_equal_maps(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * expected.abs().max().item())


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Builds a MultiScale whose encoder has made-up weights, from a local file."""
    folder = tmp_path_factory.mktemp("weights")

    def build(encoder=TINY, seed=0, **settings):
        file = folder / f"{encoder}.safetensors"
        if not file.exists():
            torch.manual_seed(0)
            state = timm.create_model(encoder, num_classes=0).state_dict()
            for tensor in state.values():
                if tensor.ndim == 1:
                    tensor.uniform_(0.5, 1)
            save_file(state, file)
        torch.manual_seed(seed)
        return MultiScale(ModelConfig(encoder=encoder, encoder_weights=str(file), **settings))

    return build


def test_resnet18_gives_timms_own_maps_on_both_engines():
    module, images = MultiScale(ModelConfig(encoder="timm/resnet18.a1_in1k")), draw_images(16)
    reference = timm.create_model("resnet18", features_only=True)
    reference.load_state_dict(module.encoder.network.state_dict())
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    expected = reference.eval()((images / 255 - mean) / std)[1:]
    for engine in ("plain", "auto"):
        with use_engine(engine):
            for actual, each in zip(module.encoder(images), expected, strict=True):
                assert_equal_maps(actual, each)
    assert module(images).shape == (16, 64, 16, 16)
    assert module.weights_record["sha256"].startswith("80c49dee3da4822c")


def test_lite0_has_the_papers_size(build):
    encoder = build("tf_efficientnet_lite0").encoder
    assert encoder.channels == (24, 40, 112, 320)
    assert sum(weight.numel() for weight in encoder.parameters()) == 2_958_848


@pytest.mark.parametrize(
    "encoder", ["tf_efficientnet_lite0", "mobilenetv3_small_050", "test_convnext", "test_nfnet"]
)
def test_engines_agree_across_families(build, encoder):
    module = build(encoder, width=4)
    for images in (draw_images(2, 32, 32), draw_images(1, 45, 33)):
        with use_engine("plain"):
            expected = module(images)
        assert_equal_maps(module(images), expected)
    assert isinstance(module.encoder._derived["fused"], torch.fx.GraphModule)


@pytest.mark.parametrize("size", [(16, 16), (17, 17), (41, 70)])
@pytest.mark.parametrize("layers", [(1, 2, 3, 4), (1,), (2, 3, 4)])
@pytest.mark.parametrize("pyramid", ["top-down", "bottom-up", "standard"])
def test_shapes(build, size, layers, pyramid):
    module = build(width=6, encoder_layers=layers, pyramid=pyramid)
    assert module(draw_images(2, *size)).shape == (2, *module.out_shape(size))
    stride = 2 if pyramid == "top-down" else 2 ** (layers[-1] + 1)
    assert module.out_shape(size)[1:] == tuple(-(-side // stride) for side in size)
    assert pyramid != "top-down" or module.out_shape(size)[0] == 6


def test_every_setting_changes_the_output(build):
    images = draw_images()
    changes = [{}, {"ccm": False}, {"width": 8}, {"seed": 1}, {"train_encoder": True}]
    changes += [{"pyramid": "bottom-up"}, {"pyramid": "standard"}]
    changes += [{"encoder_layers": (1,)}, {"encoder_layers": (2, 3, 4)}]
    assert len({build(**change)(images).sum().item() for change in changes}) == len(changes)


@pytest.mark.parametrize("encoder", [TINY, "mobilenetv3_small_050"])
def test_stages_past_the_last_map_are_left_out(build, encoder):
    module = build(encoder, encoder_layers=(1, 2), train_encoder=True)
    module(draw_images()).sum().backward()
    assert all(weight.grad is not None for weight in module.encoder.parameters())


def test_the_seed_alone_decides_the_projections(build):
    first = build().state_dict()
    build_trunk.cache_clear()
    torch.testing.assert_close(build().state_dict(), first, rtol=0, atol=0)


@pytest.mark.parametrize("engine", ["plain", "auto"])
def test_a_frozen_encoder_stays_as_it_is(build, engine):
    module = build().train()
    before, images = copy.deepcopy(module.state_dict()), draw_images(3).float().requires_grad_()
    with use_engine(engine):
        merged = module(images)
        assert_equal_maps(module(images[:1].byte()), merged[:1])
    assert not merged.requires_grad and not module.trainable
    assert not any(part.training for part in module.encoder.modules())
    assert not any(weight.requires_grad for weight in module.parameters())
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert dict(module.named_buffers()).keys() <= before.keys()


@pytest.mark.parametrize("count", [1, 8])
def test_a_trained_encoder_has_equal_gradients_on_both_engines(build, count):
    images, gradients = draw_images(count), []
    for engine in ("plain", "auto"):
        module = build(train_encoder=True)
        with use_engine(engine):
            module(images).square().mean().backward()
        gradients.append(torch.cat([each.grad.flatten() for each in module.encoder.parameters()]))
        assert module.encoder.network.training
        assert all(weight.grad is None for weight in module.pyramid.parameters())
    assert gradients[0].any()
    assert_equal_maps(*gradients)


@pytest.mark.parametrize(("trained", "passes"), [(False, 1), (True, 3)])
def test_flops_match_pytorchs_count_on_both_engines(build, trained, passes):
    module, images = build(train_encoder=trained), draw_images()
    module.out_shape(32)
    with use_engine("plain"), FlopCounterMode(display=False) as reference:
        module(images)
    for engine in ("plain", "auto"):
        with use_engine(engine), counting() as tally:
            merged = module(images)
            if trained:
                merged.sum().backward()
        assert tally.flops == passes * reference.get_total_flops()


def test_a_saved_state_opens_without_its_weights_file(build):
    saved, images = build(), draw_images()
    with from_saved_state():
        module = MultiScale(ModelConfig(encoder=TINY, encoder_weights="gone.safetensors"))
    with pytest.raises(EverlearnError, match="has no weights"):
        module(images)
    module.load_state_dict(saved.state_dict())
    assert torch.equal(module(images), saved(images))
    assert module.weights_record == saved.weights_record


def test_the_fast_form_follows_loading_copying_and_casting(build):
    module, other, images = build(), build(seed=1), draw_images()
    next(other.encoder.parameters()).mul_(2)
    before = module(images)
    twin = copy.deepcopy(module)
    assert not twin.encoder._derived and not twin.pyramid._derived
    module.load_state_dict(other.state_dict())
    assert torch.equal(module(images), other(images))
    assert torch.equal(twin(images), before)
    assert_equal_maps(twin.double()(images), before.double())


def test_bfloat16_autocast_leaves_no_trace(build):
    module, images = build(), draw_images()
    with torch.autocast("cpu", torch.bfloat16):
        rough = module(images)
    exact = build()(images)
    assert (rough - exact).abs().max() < 0.1 * exact.abs().max()
    assert torch.equal(module(images), exact)


def test_no_images_give_an_empty_map(build):
    assert build()(draw_images(0)).shape == (0, 64, 16, 16)


def test_an_exported_module_takes_any_batch(build):
    module, images = build().eval(), draw_images(5)
    program = torch.export.export(
        module, (images[:2],), dynamic_shapes=[{0: torch.export.Dim("n")}]
    )
    assert_equal_maps(program.module()(images), module(images))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_agrees_and_never_waits(build):
    module, images = build(), draw_images()
    expected = module(images)
    module, images = module.cuda(), images.cuda()
    module(images)
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = module(images)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0.02 * expected.abs().max())


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (None, "Set model.encoder"),
        ("resnt18", "Did you mean 'resnet18'"),
        ("resnet18.A1_IN1K", "Did you mean 'resnet18.a1_in1k'"),
        ("ssd-lite", "Did you mean 'ssdlite'"),
        ("resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"),
        ("facebook/dinov2-small", "takes a convolutional model"),
        ("test_vit", "takes a convolutional model"),
        ("swin_tiny_patch4_window7_224", "takes a convolutional model"),
        ("pvt_v2_b0", "takes a convolutional model"),
    ],
)
def test_unfit_encoders_are_refused(encoder, message):
    with pytest.raises(InputError, match=message):
        MultiScale(ModelConfig(encoder=encoder))


def test_unfit_images_are_refused(build):
    with pytest.raises(InputError, match=r"\(N, 3, H, W\)"):
        build()(torch.zeros(2, 32, 32, 3))
    with pytest.raises(InputError, match="cannot read images of 16×16"):
        build("test_convnext").out_shape(16)


@pytest.mark.parametrize(("given", "layers"), [(1, (1,)), ("4,2", (2, 4)), ([3, 1], (1, 3))])
def test_ways_to_write_layers(given, layers):
    assert ModelConfig(encoder=TINY, encoder_layers=given).encoder_layers == layers


@pytest.mark.parametrize(
    ("values", "message"),
    [
        *[({"encoder_layers": bad}, "1, 2, 3 and 4") for bad in ([], [0], [5], [2, 2])],
        ({"encoder": " "}, "model.encoder=' ': it is empty"),
        ({"encoder_weights": "a.safetensors"}, "model.encoder_weights has no effect"),
        ({"ccm": False}, "model.ccm has no effect"),
    ],
)
def test_bad_settings_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        ModelConfig.parse(values, "model")


def test_an_encoder_can_adapt_its_statistics_and_keep_its_weights(build):
    module, images = build(train_encoder="statistics"), draw_images(4)
    before, frozen = copy.deepcopy(module.state_dict()), module.eval()(images)
    assert not module.train()(images).requires_grad
    moved = {key for key, now in module.state_dict().items() if not torch.equal(now, before[key])}
    assert {key.rpartition(".")[2] for key in moved} - {"num_batches_tracked"} == {
        "running_mean",
        "running_var",
    }
    assert not torch.allclose(module.eval()(images), frozen)
