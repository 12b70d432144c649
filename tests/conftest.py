"""What all the tests share: the places where a kernel can run, and the rules about skipping."""

import gc
import os
import re
import shutil
import signal
import threading

import pytest

from fusescope import machine
from fusescope.errors import MissingToolError
from support.stand_in import stand_in  # noqa: F401

GPU_TEST = re.compile(r"mark\.gpu|compile_here")


def pytest_addoption(parser):
    parser.addoption(
        "--no-memory-pool",
        action="store_true",
        help="allocate each CuPy array apart, so that compute-sanitizer knows where it ends",
    )


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` imports only the files with such tests, so it needs no Jupyter, Graphviz or onnx."""
    if config.option.markexpr != "gpu":
        return None
    files = collection_path.rglob("*.py") if collection_path.is_dir() else [collection_path]
    texts = (file.read_text("utf-8") for file in files if file.suffix == ".py")
    return None if any(map(GPU_TEST.search, texts)) else True


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the collector from walking PyTorch's modules and every test's cases over and over."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


def pytest_unconfigure():
    """Triton's bindings report whatever is still frozen at exit as a leak."""
    gc.unfreeze()


def pytest_runtest_setup(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if parameters.get("compiler") == "clang++" and not shutil.which("clang++"):
        pytest.skip("clang++ is not installed")
    if not item.get_closest_marker("gpu"):
        return
    if machine.present_target() is None:
        pytest.skip("there is no GPU")
    if item.config.getoption("--no-memory-pool"):
        import cupy

        cupy.cuda.set_allocator(None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"CI allows no skips: {report.longrepr}"
    return report


@pytest.fixture(params=["emulator", "simulator", "cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def compile_here(request, monkeypatch):
    """`fs.compile` for each place in turn. It asserts that the program will run there."""
    import fusescope as fs

    place = request.param
    monkeypatch.setenv("FUSESCOPE_EMULATE", {"emulator": "1", "simulator": "ptx"}.get(place, "0"))

    def compile_here(function, *examples, **options):
        target = {"cpu": "cpu", "gpu": None}.get(place, "h100")
        program = fs.compile(function, *examples, target=target, **options)
        assert program._executable.kind == place.replace("simulator", "emulator")
        return program

    return compile_here


@pytest.fixture(params=["g++", "clang++"])
def compiler(request, monkeypatch):
    monkeypatch.setenv("CXX", request.param)
    return request.param


@pytest.fixture
def no_nvrtc(monkeypatch):
    """Leaves every kernel to the header emulator, as on a Mac."""

    def missing(launch, architecture):
        raise MissingToolError("There is no NVRTC.")

    monkeypatch.setattr("fusescope.simulator.runners.ptx_of", missing)


@pytest.fixture(params=["simulator", "emulator"])
def judge(request):
    """Each of the two ways to run a kernel under checks."""
    if request.param == "emulator":
        request.getfixturevalue("no_nvrtc")
    return request.param


@pytest.fixture
def ctrl_c():
    """A timer that presses it. A process that a shell starts in the background ignores SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    yield timer
    timer.cancel()
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def no_gpu(monkeypatch):
    """Keeps a test on the emulator even where there is a GPU."""
    monkeypatch.setenv("FUSESCOPE_EMULATE", "1")
