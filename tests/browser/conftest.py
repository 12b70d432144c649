import pytest

from browser.lab import PREAMBLE, Notebook, chromium, server, watch_for_errors
from views.programs import compiled


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    """JupyterLab's address, and the folder that it serves."""
    folder = tmp_path_factory.mktemp("lab")
    with server(folder) as address:
        yield address, folder


@pytest.fixture(scope="package")
def open_notebook(served):
    """Opens a notebook of that name, with a kernel of its own, and gives it and its errors."""

    def open_notebook(page, name):
        errors = watch_for_errors(page)
        notebook = Notebook(page, *served, name)
        notebook.run(PREAMBLE)
        return notebook, errors

    return open_notebook


@pytest.fixture(scope="package")
def lab(browser, open_notebook):
    with browser.new_page(
        viewport={"width": 1080, "height": 1000},
        permissions=["clipboard-read", "clipboard-write"],
    ) as page:
        yield open_notebook(page, "explorer")


@pytest.fixture(scope="package")
def softmax_page(tmp_path_factory):
    """For all the tests that only read the explorer."""
    return compiled().to_html(tmp_path_factory.mktemp("softmax") / "page.html")


@pytest.fixture
def notebook(lab):
    """Any error in the browser's console fails the test."""
    notebook, errors = lab
    yield notebook
    found, errors[:] = list(errors), []
    assert not found


@pytest.fixture
def explore(notebook):
    """Shows the explorer of a program, which the kernel then knows as `widget`."""

    def show(program="compiled()"):
        root = notebook.run(f"widget = fs.explore({program})\nwidget")
        root.locator("[data-box], .fs-ranking").first.wait_for()
        return root

    return show


@pytest.fixture
def set_clock(notebook):
    """Gives the kernel a steady clock, and then any other that `support.clock` can make."""

    def set_clock(clock):
        notebook.evaluate(f"setattr(trials, 'time_call', {clock})")

    notebook.run("from fusescope.timing import stopwatch, trials\nfrom support.clock import *")
    set_clock("clock()")
    yield set_clock
    set_clock("stopwatch.time_call")
