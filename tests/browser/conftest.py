from pathlib import Path

import pytest

from browser.lab import Notebook, chromium, server, watch_for_errors

PREAMBLE = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import numpy as np
import fusescope as fs
from views.programs import *
"""


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def lab(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with server(folder) as address:
        page = browser.new_page(
            viewport={"width": 1080, "height": 1000},
            permissions=["clipboard-read", "clipboard-write"],
        )
        errors = watch_for_errors(page)
        notebook = Notebook(page, address, folder)
        notebook.run(PREAMBLE)
        yield notebook, errors
        page.close()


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
        root.locator("[data-box]").first.wait_for()
        return root

    return show
