import subprocess
import sys

import pytest

pytestmark = pytest.mark.glibc

FAULTS = """
import resource, sys, threading, numpy
if sys.argv[1] == "keep":
    from mapgen.memory import keep_freed_memory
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

RELEASED_MIB = """
import numpy, psutil
from mapgen.memory import keep_freed_memory, release_freed_memory
keep_freed_memory()
tensors = [numpy.ones(3 << 20, numpy.uint8) for _ in range(40)]
del tensors
held = psutil.Process().memory_info().rss
release_freed_memory()
print((held - psutil.Process().memory_info().rss) >> 20)
"""


def test_a_thread_reuses_the_pages_of_its_last_pass():
    plain, kept = (int(subprocess.check_output([sys.executable, "-c", FAULTS, how])) for how in ("", "keep"))
    assert kept < plain / 10


def test_kept_memory_can_be_handed_back():
    assert int(subprocess.check_output([sys.executable, "-c", RELEASED_MIB])) > 100
