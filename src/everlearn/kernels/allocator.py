"""Stop the C library from handing freed tensors back to the system between updates."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> bool:
    """Make this process reuse freed memory, and say whether it could: only glibc offers this.

    By default a large tensor is mapped afresh, so every update pays a fault for every page.
    """
    if platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    return bool(mallopt(_M_MMAP_MAX, 0) and mallopt(_M_TRIM_THRESHOLD, 2**30))
