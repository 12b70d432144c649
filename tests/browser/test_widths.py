"""Every tab reads well from 450 pixels up."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from browser.parts import editor, open_tab, press, retype
from views.programs import compiled, norm_gelu_sum

pytest_plugins = ["browser.offline"]

TABS = ("Compare", "Fusion", "Edit", "Measure", "Export", "Explore")
WIDTHS = (450, 569, 570, 690, 819, 820, 1024, 1400)  # with both sides of each change of layout
FAULTS = Path(__file__).with_name("layout_faults.js").read_text()


def faults_of(root, widths):
    """A width of None leaves the explorer as wide as it is.

    A tab that was left before its view came keeps its placeholder until it is opened again.
    """
    waits = root.get_by_text("Loading…").or_(root.get_by_text("Writing the"))
    expect(waits.or_(root.get_by_text("Compiling")).filter(visible=True)).to_have_count(0)
    return root.evaluate(FAULTS, widths)


def assert_every_tab_fits(root, tabs, widths):
    for name in tabs:
        open_tab(root, name)
        assert faults_of(root, widths) == [], name
    press(root, "Steps")
    assert faults_of(root, widths) == [], "with the steps"
    press(root, "PTX")
    press(root, "SASS")
    assert faults_of(root, widths) == [], "with the assembly"


@pytest.fixture
def beside_the_file_browser(notebook):
    page, before = notebook.page, notebook.page.viewport_size
    page.set_viewport_size(before | {"width": 900})
    page.evaluate("jupyterapp.shell.expandLeft()")
    yield
    page.evaluate("jupyterapp.shell.collapseLeft()")
    page.set_viewport_size(before)


def test_every_tab_of_the_widget_fits_every_width(explore, beside_the_file_browser):
    root = explore("compiled(norm_gelu_sum, np.tile(ROWS, (4, 2)))")
    open_tab(root, "Fusion")
    press(root, "Cut y → mul_1")
    expect(root).to_have_attribute("data-revision", "1")
    retype(editor(root), "1e-5f", "1e-6f")
    assert root.bounding_box()["width"] < 570
    assert_every_tab_fits(root, TABS, [None, *WIDTHS])


def test_a_static_view_puts_its_code_under_the_whole_graph(notebook, beside_the_file_browser):
    """A saved explorer is drawn in the same way."""
    notebook.run("compiled(cuts=['e'])")
    output = notebook.page.locator(".jp-RenderedHTML")
    picture = output.get_by_alt_text("The graph")
    assert picture.evaluate("image => image.decode().then(() => image.width)") > 100
    assert picture.evaluate("image => image.width <= image.parentElement.clientWidth")
    graph, code = picture.bounding_box(), output.locator("pre").first.bounding_box()
    assert code["y"] >= graph["y"] + graph["height"] and code["width"] >= 400


def test_every_tab_of_the_offline_page_fits_a_small_window(offline):
    root = offline(compiled(norm_gelu_sum))
    root.page.set_viewport_size({"width": 450, "height": 600})
    assert_every_tab_fits(root, [name for name in TABS if name != "Edit"], [None])
