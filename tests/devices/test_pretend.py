"""Every method and the classifier on a pretend accelerator, which needs a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch.utils.backend_registration as backends

pytestmark = pytest.mark.skipif(
    not hasattr(backends, "_setup_privateuseone_for_python_backend"),
    reason="this release of PyTorch has no back ends written in Python",
)


def passed(*arguments):
    script = Path(__file__).with_name("device_check.py")
    done = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return {line.removesuffix(": ok") for line in done.stdout.splitlines()}


def test_everything_agrees_with_the_cpu_and_resumes_on_a_device():
    assert passed("pretend") >= {"er", "mufan", "instaparam", "slda", "classifier", "kernels"}


def test_the_paths_for_mps_need_no_float64():
    names = {"gem", "dualnet", "ridge", "classifier"}
    assert passed("pretend-mps", *names) >= names
