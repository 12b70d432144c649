"""An explorer through reloads, a busy or dead kernel, and the saved notebook."""

import re

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from browser.lab import KERNEL, PREAMBLE
from browser.parts import choose, clipboard, editor, line, open_tab, press, retype, totals

SLOW_CELL = """
from fusescope.runtime import progress
progress.PATIENCE_SECONDS = 0
with progress.Progress("Slow work", 2, "step") as bar:
    bar.reach(1)
progress.PATIENCE_SECONDS = 2
fs.explore(compiled())"""
NOTEBOOK = "jupyterapp.shell.currentWidget"


@pytest.fixture(scope="module")
def own(browser, open_notebook):
    """A notebook whose kernel a test may restart, and the last test may stop."""
    with browser.new_page(viewport={"width": 1080, "height": 1000}) as page:
        yield open_notebook(page, "life_cycle")


def expect_last_state(page):
    snapshot = page.locator(".fs-snapshot")
    expect(snapshot).to_contain_text("2 kernels for t4")
    expect(snapshot.get_by_alt_text("The graph")).to_be_visible()
    assert snapshot.get_by_alt_text("The graph").evaluate("image => image.naturalWidth") > 100
    expect(snapshot.locator("pre").first).to_have_css("font-family", re.compile("monospace"))
    text = page.locator("body").inner_text()
    for expected in ("cuts=['e']", "program.edit('softmax_0'", "expf(sub + 0.0f)", "// unfinished"):
        assert expected in text
    assert "\n  const int" in text
    assert not re.search("model not found|Loading widget|Slow work:|<svg", text)


def test_a_restart_during_a_timing_leaves_one_notice_and_readable_panes(own):
    notebook, errors = own
    root = notebook.run("fs.explore(compiled())")
    expect(totals(root)).to_contain_text("Check passed")
    notebook.evaluate("fs.interactive.jobs._TURN.acquire()")
    press(root, "Time it")
    expect(totals(root)).to_contain_text("Timing…")
    notebook.page.evaluate(f"{KERNEL}.restart()")

    expect(root.locator(".fs-notice:visible")).to_have_text([re.compile("Run the cell again")])
    expect(root).not_to_contain_text("Timing…")
    expect(root.get_by_role("button", name="Cancel")).to_have_count(0)
    expect(root.get_by_label("Target")).to_be_disabled()
    open_tab(root, "Export")
    expect(root.get_by_role("button", name=".zip")).to_have_count(0)
    expect(root.locator(".fs-recipe")).to_contain_text("fs.compile(")
    expect(editor(root)).not_to_be_editable()
    expect(root.get_by_role("button", name="Compile and check")).to_be_disabled()
    open_tab(root, "Explore")
    expect(line(root, "cuda", "expf(sub)")).to_be_attached()
    press(root, "PTX")
    expect(root).to_contain_text("stopped before this was loaded")
    expect(root.locator(".fs-notice:visible")).to_have_count(1)
    assert not errors


def test_work_outlives_a_move_a_reload_and_the_kernel(own, browser):
    notebook, errors = own
    notebook.wait_for_kernel()
    page, root = notebook.page, notebook.run(PREAMBLE + SLOW_CELL)
    open_tab(root, "Fusion")
    expect(page.locator(".fs-snapshot")).to_be_hidden()
    press(root, "Cut e → div")
    expect(page.locator(".fs-snapshot")).to_contain_text("2 kernels")
    retype(editor(root), "expf(sub)", "expf(sub + 0.0f)")

    notebook.command("notebook:insert-cell-below")
    root.evaluate("root => root.classList.add('unmoved')")
    page.evaluate(f"{NOTEBOOK}.content.moveCell(0, 1)")
    expect(page.locator(".unmoved")).to_have_count(0)
    expect(editor(root)).to_have_value(re.compile(r"sub \+ 0\.0f"))
    notebook.reload()
    expect(editor(root)).to_have_value(re.compile(r"sub \+ 0\.0f"))
    choose(root, "Target", "t4")
    expect(root).to_have_attribute("data-revision", "2")
    press(root, "Compile and check")
    expect(root).to_have_attribute("data-revision", "3")
    retype(editor(root), "// ", "// unfinished ")
    expect(page.locator(".fs-snapshot")).to_contain_text("// unfinished")
    assert not errors

    page.evaluate(f"{NOTEBOOK}.sessionContext.shutdown()")
    expect(root.locator(".fs-status")).to_contain_text("Run the cell again")
    expect(editor(root)).to_have_value(re.compile("// unfinished"))
    notebook.reload()
    expect_last_state(page)

    saved = nbformat.read(notebook.path, 4)
    saved.cells[0].source = "# The signature no longer fits, so the notebook is not trusted."
    nbformat.write(saved, notebook.path)
    page.evaluate(f"{NOTEBOOK}.context.revert()")
    expect(page.locator(".jp-Cell").first).to_contain_text("not trusted")
    expect(page.locator(".fs-snapshot style")).to_have_count(0)
    expect_last_state(page)

    with browser.new_page(offline=True) as exported:
        exported.set_content(HTMLExporter().from_notebook_node(saved)[0])
        expect_last_state(exported)
        # GitHub drops every style and class as well.
        exported.evaluate("""() => {
            document.querySelectorAll("style, script").forEach(each => each.remove());
            document.querySelectorAll("[style]").forEach(each => each.removeAttribute("style"));
        }""")
        expect_last_state(exported)


def test_it_says_that_it_waits_for_another_cell_and_then_goes_on(explore, notebook):
    root = explore()
    with notebook.busy():
        choose(root, "Fusion", "off")
        expect(root.locator(".fs-waiting")).to_contain_text("Waiting for another cell")
    expect(totals(root)).to_contain_text("5 kernels")
    expect(root.locator(".fs-waiting")).to_be_hidden()


def test_the_call_for_a_closure_and_odd_arguments_runs_in_the_notebook(notebook):
    root = notebook.run(
        "import collections, functools\n"
        "Pair = collections.namedtuple('Pair', 'x fill')\n"
        "def make(k):\n"
        "    return lambda p, dtype: np.where(p.x > k, p.x, p.fill).astype(dtype)\n"
        "widget = fs.explore(make(2.0), Pair(ROWS, -np.inf), np.float16)\n"
        "widget"
    )
    open_tab(root, "Fusion")
    press(root, "Copy the call")
    same = "program.kernels[0].source == widget.program.kernels[0].source"
    assert notebook.evaluate(f"exec({clipboard(root)!r}, globals()) or {same}") == "True"
