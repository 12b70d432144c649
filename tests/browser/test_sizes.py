"""A program with run-time sizes, in the widget and on its saved page."""

import shutil

from playwright.sync_api import expect

from browser.parts import box, caption, downloaded, lit, open_tab, pane, press
from browser.test_widths import faults_of

pytest_plugins = ["browser.offline"]


def enter(root, name, text, key="Enter"):
    field = root.get_by_label(name, exact=True)
    field.fill(text)
    field.press(key)
    return field


def test_other_sizes_are_tried_refused_undone_and_saved(explore, offline, tmp_path):
    root = explore("sized(target='cpu')")
    expect(box(root, "e")).to_contain_text("f32[batch, length]")
    box(root, "e").click()
    batch = enter(root, "batch", "5", "Tab")
    root.page.keyboard.type("77")  # while the first change is under way
    expect(caption(root)).to_contain_text("float32[batch, length] = [5, 256]")
    root.page.keyboard.press("Enter")
    expect(caption(root)).to_contain_text("= [5, 77]")
    expect(lit(root, "graph")).to_contain_text(["e = exp("])
    expect(root.locator(".fs-sizes")).to_contain_text("Data for x, weight is drawn")

    enter(root, "batch", "-5")
    expect(root.get_by_role("alert")).to_contain_text("'-5' is not one")
    expect(batch).to_have_attribute("aria-invalid", "true")
    batch.press("Escape")
    expect(batch).to_have_value("5")
    enter(root, "batch", "0")
    expect(root.get_by_role("alert")).to_contain_text("max over an empty axis")
    enter(root, "length", "0")  # the refused batch goes with it
    expect(root.get_by_role("alert")).to_contain_text("batch=0, length=0 is refused")
    enter(root, "batch", "5")
    length = root.get_by_label("length", exact=True)
    expect(root.get_by_role("alert")).to_contain_text("the guard length >= 2 fails")
    expect(caption(root)).to_contain_text("No kernels")
    press(root, "Undo")
    expect(length).to_have_value("77")
    expect(pane(root, "cuda").locator("header")).to_contain_text("centred_if_long_1")
    assert faults_of(root, [450, 570, 820]) == []

    open_tab(root, "Export")
    saved = shutil.copy(downloaded(root, "centred_if_long.html"), tmp_path / "page.html")
    for each in (root, offline(saved)):
        press(each, "3 guards")
        expect(each.locator(".fs-named")).to_contain_text("length >= 2if x.shape[1] > 1:")
        expect(each.locator(".fs-variant[aria-current=true]")).to_contain_text("taken")
        expect(each.get_by_label("length", exact=True)).to_have_value("77")
    expect(each.get_by_label("length", exact=True)).to_be_disabled()
    assert faults_of(root, [450, 570, 820]) == []
    press(root, "Back to the example")
    expect(batch).to_have_value("64")
