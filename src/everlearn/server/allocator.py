"""Make the C library hand a lesson's large arrays back to the system once they are freed."""

import ctypes
import platform

from everlearn.server.limits import MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def return_freed_memory() -> None:
    """By default glibc keeps them for each thread. A prediction's smaller arrays still stay."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 4 * MIB)
        mallopt(_M_TRIM_THRESHOLD, 8 * MIB)
