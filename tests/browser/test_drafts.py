"""Text that the user has typed is never lost or misplaced."""

import re

from playwright.sync_api import expect

from browser.parts import choose, editor, open_tab, press, retype, totals

MINE = re.compile(r"sum_e \+ 0\.0f")


def test_a_draft_stays_with_its_ops_through_cuts_and_is_named_under_export(explore):
    root = explore("compiled(cuts=['e'])")
    choose(root, "Kernel", "softmax_1")
    area = editor(root)
    retype(area, "sum_e", "sum_e + 0.0f")
    open_tab(root, "Fusion")
    press(root, "Cut sub → e")
    expect(totals(root)).to_contain_text("3 kernels")
    open_tab(root, "Edit")
    expect(root.get_by_label("Kernel", exact=True)).to_have_value("softmax_2")
    expect(area).to_have_value(re.compile(rf"softmax_2\(.*{MINE.pattern}", re.DOTALL))
    choose(root, "Kernel", "softmax_1")
    expect(area).to_have_value(re.compile(r"softmax_1\(.*expf", re.DOTALL))
    expect(area).not_to_have_value(MINE)

    choose(root, "Fusion", "off")
    expect(root.locator("aside")).to_contain_text("Your draft of softmax_1 is kept")
    open_tab(root, "Export")
    expect(root.locator(".fs-status")).to_contain_text("draft of softmax_1 is not compiled")


def test_dropping_an_undone_edit_asks_first_and_unchanged_text_is_no_edit(explore):
    root = explore()
    area, kernel = editor(root), root.get_by_label("Kernel", exact=True)
    press(root, "Compile and check")
    expect(root).to_have_attribute("aria-busy", "false")
    expect(kernel).to_have_text(re.compile(r"^softmax_0: [^(]+$"))

    retype(area, "sum_e", "sum_e + 0.0f")
    press(root, "Compile and check")
    expect(kernel).to_have_text(re.compile(r"^softmax_0: .+ \(edited\)$"))
    expect(root.get_by_role("tab", name="Edit")).to_have_text("Edit")
    press(root, "Undo")
    expect(area).not_to_have_value(MINE)
    choose(root, "Target", "t4")
    expect(root.get_by_role("alert")).to_contain_text("drop your edit of softmax_0")
    press(root, "Redo")
    expect(area).to_have_value(MINE)


def test_tab_indents_and_escape_leaves_the_text(explore):
    root = explore()
    area, keyboard = editor(root), root.page.keyboard
    area.fill("a\nb\nc")
    keyboard.press("Tab")
    expect(area).to_have_value("a\nb\nc  ")
    area.evaluate("area => area.setSelectionRange(0, 4)")
    for key, text in [
        ("Tab", "  a\n  b\nc  "),
        ("Shift+Tab", "a\nb\nc  "),
        ("Control+z", "  a\n  b\nc  "),
    ]:
        keyboard.press(key)
        expect(area).to_have_value(text)
    keyboard.press("Escape")
    expect(root.get_by_role("button", name="Compile and check")).to_be_focused()
