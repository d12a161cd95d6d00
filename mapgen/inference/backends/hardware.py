"""What this machine has, found without importing torch."""

import ctypes
import platform
import sys
from pathlib import Path

import numpy as np

# numpy's names for x86 with AVX2, and for ARM with dot products of bytes.
_FAST_INT8 = {"AVX2", "X86_V3", "ASIMDDP"}


def has_fast_int8() -> bool:
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    return not _FAST_INT8.isdisjoint([*extensions.get("baseline", ()), *extensions.get("found", ())])


def may_have_gpu() -> bool:
    """Whether a driver is there: Apple's, ROCm's or NVIDIA's. Only torch can tell whether it works."""
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    if Path("/dev/kfd").exists():
        return True
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
