from functools import partial

import pytest
import torch
from torch.torch_version import TorchVersion

from everlearn import InputError
from everlearn.core.device import choose_device, exact_arithmetic


@pytest.mark.parametrize(
    ("gpus", "version", "expected"),
    [(2, "2.9.1", "cuda:0"), (0, "2.14.0", "mps"), (0, "2.13.1", "cpu"), (0, "2.9.1", "cpu")],
)
def test_auto_prefers_cuda_then_a_recent_mps(monkeypatch, gpus, version, expected):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    assert choose_device("auto") == torch.device(expected)
    assert choose_device("mps") == torch.device("mps")
    with pytest.raises(InputError, match="no device 'cuda:2'"):
        choose_device("cuda:2")


def switches():
    cudnn = torch.backends.cudnn
    return cudnn.conv.fp32_precision, cudnn.benchmark, torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_cudas_switches_hold_until_the_last_user_leaves(monkeypatch, request, precision):
    conv = torch.backends.cudnn.conv
    request.addfinalizer(partial(setattr, conv, "fp32_precision", conv.fp32_precision))
    conv.fp32_precision = precision
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8")
    with exact_arithmetic(torch.device("cpu")):
        assert switches() == (precision, True, False)
    first, second = (exact_arithmetic(torch.device("cuda")) for _ in range(2))
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert switches() == ("ieee", False, True)
    assert switches() == (precision, True, False)
