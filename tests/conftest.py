import logging
import os
import platform
import sys

import pytest

# Parallel tests share the cores. Threads of torch that spin on a busy core would slow all of them.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def library_logging():
    """A command that ran in this process leaves its log level and handler behind."""
    log = logging.getLogger("mapgen")
    log.setLevel(logging.NOTSET)
    log.handlers.clear()


def pytest_collection_modifyitems(config, items):
    """Leave out the tests of other platforms. Slow tests go first, so that parallel runs end together."""
    applies = {
        "glibc": platform.libc_ver()[0] == "glibc",
        "linux": sys.platform == "linux",
        "posix": os.name == "posix",
    }
    foreign = [item for item in items if not all(applies.get(m.name, True) for m in item.iter_markers())]
    config.hook.pytest_deselected(items=foreign)
    kept = [item for item in items if item not in foreign]
    items[:] = sorted(kept, key=lambda item: item.path.parent.name != "system")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A skipped test proves nothing, so only the lack of a GPU excuses one."""
    report = yield
    if report.skipped and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"Only tests marked gpu may skip: {report.longrepr}"
    # A parallel run crashes on a log that holds a file name which is not UTF-8.
    report.sections = [(name, text.encode(errors="replace").decode()) for name, text in report.sections]
    return report
