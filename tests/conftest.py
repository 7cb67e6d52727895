import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

# Test processes run side by side, and their networks are too small to gain from more threads.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests open ONNX Runtime themselves

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=20,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["EVERLEARN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("EVERLEARN_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("EVERLEARN_TEST_DATA does not name a folder of real images")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def no_method_outlives_its_test():
    from everlearn.methods.registry import _methods

    before = set(_methods)
    yield
    for name in _methods.keys() - before:
        if not _methods[name].__module__.startswith("everlearn."):
            del _methods[name]
