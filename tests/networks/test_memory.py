import platform
import subprocess
import sys

import pytest

FAULTS = """
import resource, sys, threading, numpy
if sys.argv[1] == "keep":
    from mapgen.networks.memory import keep_freed_memory
    keep_freed_memory()

def passes():
    for number in range(6):
        if number == 2:
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        tensors = [numpy.ones(3 << 20, numpy.uint8) for _ in range(40)]
        del tensors
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

threading.Thread(target=passes).start()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
def test_a_thread_reuses_the_pages_of_its_last_pass():
    plain, kept = (int(subprocess.check_output([sys.executable, "-c", FAULTS, how])) for how in ("", "keep"))
    assert kept < plain / 10
