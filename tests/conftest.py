"""What all the tests share: the places where a kernel can run, and the rules about skipping."""

import os

import pytest

from fusescope import runtime


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and runtime.present_target() is None:
        pytest.skip("there is no GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"CI allows no skips: {report.longrepr}"
    return report


@pytest.fixture(params=["emulator", "cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def compile_here(request, monkeypatch):
    """`fs.compile` for each place in turn. It asserts that the program will run there."""
    import fusescope as fs

    place = request.param
    monkeypatch.setenv("FUSESCOPE_EMULATE", str(int(place == "emulator")))

    def compile_here(function, *examples, **options):
        target = {"emulator": "h100", "cpu": "cpu", "gpu": None}[place]
        program = fs.compile(function, *examples, target=target, **options)
        assert program._executable.kind == place
        return program

    return compile_here
