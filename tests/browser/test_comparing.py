"""Two programs side by side: in the widget, in the explorer and on a saved page."""

import shutil

from playwright.sync_api import expect

from browser.parts import choose, downloaded, open_tab, press
from browser.test_widths import FAULTS
from fusescope_widgets.assets import LARGEST_PLAIN_STATE

pytest_plugins = ["browser.offline"]

PROGRAMS = """
from fusescope_widgets import assets
ours = compiled(centred_twice, target="cpu")
theirs = compiled(lambda x: centred_twice(x) * 2, target="cpu")
"""


def test_a_comparison_is_read_saved_and_opened_offline(notebook, offline, tmp_path):
    root = notebook.run(f"{PROGRAMS}fs.compare(ours, theirs)")
    expect(root.locator(".fs-pair-names b")).to_have_text(["ours", "theirs"])
    expect(root).to_contain_text("The results differ")
    notebook.evaluate("setattr(assets, 'LARGEST_PLAIN_STATE', 0)")  # as for two large programs
    saved = shutil.copy(downloaded(root, "Save as a page"), tmp_path / "comparison.html")
    notebook.evaluate(f"setattr(assets, 'LARGEST_PLAIN_STATE', {LARGEST_PLAIN_STATE})")
    assert "They differ" not in saved.read_text()

    for each in (root, offline(saved)):
        expect(each).to_contain_text("They differ in float64 too")
        pairs = each.locator(".fs-pairs > button")
        pairs.filter(has_not_text="multiply").click()
        expect(each).to_contain_text("The code is the same, apart from names.")
        pairs.filter(has_text="multiply").press("Enter")
        expect(each.locator(".fs-hunk [data-side='1']", has_text="* 2.0f")).to_be_visible()
    assert root.evaluate(FAULTS, [450, 759, 760, 1400]) == []
    expect(each.get_by_role("button", name="Time both")).to_be_hidden()


def test_the_explorer_compares_with_a_pinned_state(explore):
    root = explore("compiled(target='cpu')")
    open_tab(root, "Compare")
    press(root, "Pin this state")
    expect(root).to_contain_text("This state is pinned")
    choose(root, "Fusion", "off")
    expect(root.locator("[data-figure=launches] td")).to_have_text(
        ["Launches", "1", "5", "5.00\xd7"]
    )
    expect(root).to_contain_text("The results are identical")
    assert root.evaluate(FAULTS, [450, 1024]) == []
    press(root, "Unpin")
    expect(root).to_contain_text("Fusion removed no load or store")
