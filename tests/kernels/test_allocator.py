import platform
import subprocess
import sys

import pytest

from everlearn.kernels.allocator import keep_freed_memory

FAULTS_OF_A_SECOND_ALLOCATION = """
import resource, sys
from everlearn.kernels.allocator import keep_freed_memory
if sys.argv[1] == "keep":
    assert keep_freed_memory()
b"x" * 40_000_000
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
b"x" * 40_000_000
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_used_again_without_page_faults():
    kept, default = (
        int(subprocess.check_output([sys.executable, "-c", FAULTS_OF_A_SECOND_ALLOCATION, mode]))
        for mode in ("keep", "default")
    )
    assert kept < default / 2


def test_other_c_libraries_are_left_alone(monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("", ""))
    assert keep_freed_memory() is False
