import copy
from typing import get_args

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from everlearn.core.engine import use_engine
from everlearn.core.flops import counting
from everlearn.kernels import joined, normalise
from everlearn.nn.config import NormName, Stem
from everlearn.nn.conv import Conv
from everlearn.nn.resnet import ResNet

NORMS, STEMS = get_args(NormName), get_args(Stem)
ENGINES = ["plain", "auto"]


@pytest.fixture(autouse=True)
def join_even_the_smallest_batches(monkeypatch):
    monkeypatch.setattr("everlearn.nn.resnet._FEW_VALUES", 0)


def make_net(in_channels=3, width=4, norm="bn", stem="3x3", dtype=torch.float64):
    """A network whose norms are away from their starting values, which would hide mix-ups."""
    torch.manual_seed(0)
    net = ResNet(in_channels, width, norm, stem).to(dtype)
    for name, value in net.state_dict().items():
        if name.endswith("images_seen"):
            value.fill_(3000)
        elif ".norm." in name:
            value.add_(torch.rand_like(value) / 2)
    return net


def make_groups(sizes, shape=(3, 8, 8), dtype=torch.float64):
    generator = torch.Generator().manual_seed(1)
    return [torch.randn(size, *shape, generator=generator, dtype=dtype) for size in sizes]


def observe(net, groups, engine):
    """Everything that a forward and backward pass produces, on a copy of the network."""
    net = copy.deepcopy(net)
    groups = [group.clone().requires_grad_() for group in groups]
    with use_engine(engine), counting() as tally:
        maps = [stage for stages in net.stages_groups(groups) for stage in stages]
        sum(stage.sin().sum() for stage in maps).backward()
    return {
        "maps": maps,
        "input gradients": [group.grad for group in groups if len(group)],
        "gradients": {name: value.grad for name, value in net.named_parameters()},
        "buffers": dict(net.named_buffers()),
        "flops": torch.tensor(float(tally.flops), dtype=torch.float64),
    }


def assert_engines_agree(net, groups):
    auto, plain = observe(net, groups, "auto"), observe(net, groups, "plain")
    assert auto["flops"] == plain["flops"] > 0
    torch.testing.assert_close(auto, plain, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("norm", NORMS)
def test_engines_agree_on_every_norm(norm, training):
    net = make_net(width=5, norm=norm).train(training)
    assert_engines_agree(net, make_groups([3, 0, 1, 2], (3, 11, 9)))


# Sides and groups that leave a norm a single value are tested layer by layer in test_norms.py.
# Twenty such layers in a row would each magnify rounding 300 times.
@settings(max_examples=12)
@given(
    norm=st.sampled_from(["bn", "spn", "ln"]),
    stem=st.sampled_from(STEMS),
    width=st.sampled_from([2, 3, 9, 16]),
    shape=st.tuples(st.sampled_from([1, 3, 16]), st.integers(1, 9), st.integers(33, 40)),
    sizes=st.lists(st.integers(0, 4), min_size=1, max_size=3).filter(any),
)
def test_engines_agree_on_any_shape(norm, stem, width, shape, sizes):
    assert_engines_agree(make_net(shape[0], width, norm, stem), make_groups(sizes, shape))


@pytest.mark.parametrize("norm", ["bn", "spn"])
def test_float32_is_within_rounding_of_float64(norm):
    net, groups = make_net(16, 16, norm), make_groups([3, 6, 2], (16, 16, 16))
    exact = observe(net, groups, "plain")
    auto = observe(net.float(), [group.float() for group in groups], "auto")
    for kind in ("maps", "input gradients", "gradients", "buffers"):
        got, want = (
            torch.cat([t.flatten() for t in (part.values() if isinstance(part, dict) else part)])
            for part in (auto[kind], exact[kind])
        )
        # On either engine, rounding can tip a ReLU, and one that does moves gradients by 1%.
        assert (got - want).norm() < (3e-2 if "gradients" in kind else 1e-4) * want.norm(), kind


@pytest.mark.parametrize("norm", ["bn", "cn", "gn", "spn"])
def test_the_path_for_other_devices_agrees(norm, monkeypatch):
    for module in (joined, normalise):
        monkeypatch.setattr(module, "uses_cpu_kernels", lambda x: False)
    assert_engines_agree(make_net(norm=norm, stem="3x3-pool"), make_groups([3, 1], (3, 19, 17)))


def test_parameter_counts_match_the_paper():
    def parameters(*arguments):
        with torch.device("meta"):
            return sum(value.numel() for value in ResNet(*arguments).parameters()) + 513 * 50

    assert parameters(64, 64, "spn", "3x3") == 11_229_698
    assert parameters(3, 64, "bn", "7x7-pool") == 11_202_162


@pytest.mark.parametrize(("stem", "side"), [("3x3", 32), ("3x3-pool", 16), ("7x7-pool", 8)])
def test_stage_shapes(stem, side):
    net = make_net(stem=stem)
    (stages,) = net.stages_groups(make_groups([2], (3, 32, 32)))
    assert [stage.shape for stage in stages] == [
        (2, 4 << k, side >> k, side >> k) for k in range(4)
    ]
    assert (net.widths, net.features) == ((4, 8, 16, 32), 32)


def test_groups_equal_separate_passes_in_order():
    together, apart, groups = make_net(), make_net(), make_groups([2, 5])
    torch.testing.assert_close(together.forward_groups(groups), [apart(x) for x in groups])
    torch.testing.assert_close(together.state_dict(), apart.state_dict())


@pytest.mark.parametrize("engine", ENGINES)
def test_no_images_change_nothing(engine):
    net = make_net(norm="spn")
    before = copy.deepcopy(net.state_dict())
    with use_engine(engine):
        assert net.forward_groups([]) == []
        assert net(*make_groups([0])).shape == (0, 32)
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)


def test_groups_may_differ_in_image_size():
    assert_engines_agree(make_net(), make_groups([2]) + make_groups([3], (3, 12, 12)))


def test_one_graph_serves_several_backward_passes():
    results = {}
    for engine in ENGINES:
        net = make_net(width=16, norm="spn")
        with use_engine(engine), counting() as tally:
            first, second = net.forward_groups(make_groups([2, 3]))
            results[engine] = [
                torch.autograd.grad(loss, list(net.parameters()), retain_graph=True)
                for loss in (first.sum(), second.square().sum(), first.sum())
            ]
        results[engine].append(torch.tensor(tally.flops))
    torch.testing.assert_close(results["auto"], results["plain"])


def test_a_pass_sees_weights_changed_in_place_and_repeats_exactly():
    net, groups = make_net(width=16, dtype=torch.float32), make_groups([3, 2], dtype=torch.float32)
    with torch.inference_mode():
        net.forward_groups(groups)
    for value in net.parameters():
        value.data.mul_(1.5)
    fresh = make_net(width=16, dtype=torch.float32)
    fresh.load_state_dict(net.state_dict())
    first, second = observe(net, groups, "auto"), observe(fresh, groups, "auto")
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("engine", ENGINES)
def test_narrow_channels_last_networks_get_true_gradients(engine):
    """A strided 1×1 convolution of this shape makes oneDNN overrun a buffer."""
    net, (x,) = make_net(), make_groups([20], (3, 16, 16))
    exact = observe(net, [x], "plain")["gradients"]
    x = x.float().contiguous(memory_format=torch.channels_last)
    for name, got in observe(net.float(), [x], engine)["gradients"].items():
        assert (got - exact[name]).norm() < 3e-2 * exact[name].norm(), name


def test_conv_counts_forward_and_backward_flops():
    with counting() as tally:
        y = Conv(3, 5, 3, stride=2)(torch.zeros(2, 3, 8, 8))
        assert tally.flops == 2 * (2 * 5 * 4 * 4) * 27
        y.sum().backward()
    assert tally.flops == 3 * 8640


def autocast_error(device, engine):
    net = make_net(norm="spn", dtype=torch.float32).to(device)
    groups = [x.to(device) for x in make_groups([4, 6], (3, 16, 16), torch.float32)]
    with use_engine(engine):
        want = torch.cat(net.forward_groups(groups))
        with torch.autocast(device, torch.bfloat16):
            got = torch.cat(net.forward_groups(groups))
    got.sum().backward()
    assert all(value.grad.isfinite().all() for value in net.parameters())
    return (got - want).norm() / want.norm()


@pytest.mark.parametrize("engine", ENGINES)
def test_bf16_autocast(engine):
    assert 0 < autocast_error("cpu", engine) < 0.1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
class TestCuda:
    @pytest.mark.parametrize("norm", NORMS)
    def test_engines_agree(self, norm):
        groups = [group.cuda() for group in make_groups([3, 1, 2], (3, 19, 17))]
        assert_engines_agree(make_net(norm=norm, stem="3x3-pool").cuda(), groups)

    def test_bf16_autocast(self):
        assert 0 < autocast_error("cuda", "auto") < 0.1

    @pytest.mark.parametrize("norm", NORMS)
    def test_a_pass_never_waits_for_the_device(self, norm):
        net = make_net(norm=norm, dtype=torch.float32).cuda()
        groups = [group.cuda() for group in make_groups([5, 2], dtype=torch.float32)]
        torch.cuda.set_sync_debug_mode("error")
        try:
            torch.cat(net.forward_groups(groups)).sum().backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
