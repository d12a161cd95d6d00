import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A skipped test proves nothing, so only the lack of a GPU excuses one."""
    report = yield
    if report.skipped and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"Only tests marked gpu may skip: {report.longrepr}"
    return report
