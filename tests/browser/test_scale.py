"""Large programs, several explorers, the keyboard alone, themes, and names that look like code."""

import re

from playwright.sync_api import expect

from browser.parts import (
    box,
    caption,
    choose,
    is_in_view,
    lit,
    open_tab,
    ops_drawn,
    pane,
    place_of,
    press,
    totals,
)
from views.programs import DOT, MARKUP

TABS = ("Compare", "Fusion", "Edit", "Measure", "Export", "Explore")


def test_a_large_program_opens_collapsed_and_search_finds_an_op(explore, notebook):
    root = explore("chain(500)")
    open_tab(root, "Explore")
    boxes = root.locator("[data-box]")
    expect(root.locator("[data-stack]")).to_contain_text("48")
    expect(boxes).to_have_count(6)
    assert (
        notebook.evaluate("[k for k in widget._state['views'] if 'kernel' in k]") == "['kernel/0']"
    )
    root.get_by_label("Find an op").press_sequentially("z_77")
    expect(lit(root, "graph")).to_contain_text(["z_77 = tanh("])
    expect(lit(root, "cuda").filter(has_text="tanhf(add_77)").first).to_be_visible()
    assert is_in_view(box(root, "z_77"))
    root.page.keyboard.press("Escape")
    expect(root.locator("[data-frame]")).to_have_count(0)
    expect(root.locator("[data-box].fs-selected")).to_contain_text("layers_3")
    boxes.get_by_text("layers_0", exact=True).click()
    expect(root.locator("[data-frame]")).to_have_text("layers_0")
    boxes.get_by_text("layers_1", exact=True).click()
    expect(root.locator("[data-frame]")).to_have_text("layers_1")
    press(root, "All kernels")
    expect(boxes).to_have_count(6)
    assert ops_drawn(root) == 500


def test_the_graph_zooms_and_pans(explore):
    root = explore()
    graph, mouse = root.locator(".fs-graph"), root.page.mouse
    width = place_of(box(root, "e"))["width"]
    for _ in range(3):
        press(root, "Zoom in")
    before = place_of(box(root, "e"))
    assert before["width"] > 1.9 * width
    graph.hover()
    mouse.down()
    port = graph.bounding_box()
    mouse.move(port["x"] + port["width"] / 2, port["y"] + port["height"] / 2 - 60, steps=4)
    mouse.up()
    assert 55 < before["y"] - place_of(box(root, "e"))["y"] < 65
    expect(root).to_have_attribute("data-revision", "0")  # a drag is not a click on an edge
    press(root, "Fit the graph")
    assert all(map(is_in_view, root.locator("[data-box]").all()))


def test_explorers_do_not_disturb_each_other(notebook):
    roots = notebook.run("a, b = fs.explore(compiled()), fs.explore(compiled())\ndisplay(a, b)")
    first, second = roots.nth(0), roots.nth(1)
    choose(first, "Fusion", "off")
    expect(totals(first)).to_contain_text("5 kernels")
    press(second, "Next step")
    second.page.keyboard.press("ArrowRight")
    expect(second.locator(".fs-count")).to_contain_text("2 of")
    expect(first.locator(".fs-count")).to_contain_text("steps")
    expect(totals(second)).to_contain_text("1 kernel")
    assert notebook.evaluate("len(a.program.kernels), len(b.program.kernels)") == "(5, 1)"


def test_the_keyboard_alone_links_cuts_and_changes_tabs(explore):
    root = explore()
    keyboard = root.page.keyboard
    root.get_by_label("Target").focus()
    for _ in range(20):
        keyboard.press("Tab")
        if root.locator(".fs-graph:focus").count():
            break
    for _ in range(3):
        keyboard.press("ArrowDown")
    expect(caption(root)).to_contain_text("Fused: 256 B")
    keyboard.press("Enter")
    expect(totals(root)).to_contain_text("2 kernels")
    keyboard.press("Control+z")
    expect(totals(root)).to_contain_text("1 kernel")

    pane(root, "source").locator(".fs-code").focus()
    keyboard.press("ArrowDown")
    keyboard.press("ArrowDown")
    expect(lit(root, "graph")).to_have_count(3)
    keyboard.press("/")
    keyboard.type("sum_e")
    expect(lit(root, "graph")).to_contain_text(["sum_e ="])

    root.get_by_role("tab", name="Explore").focus()
    keyboard.press("ArrowRight")
    expect(root.get_by_role("tab", selected=True)).to_have_text("Compare")
    expect(root.page.locator(".jp-Cell")).to_have_count(1)  # no key reached the notebook


def test_names_stay_text_in_every_tab(explore):
    root = explore("hostile()")
    expect(root.locator("h2")).to_have_text(MARKUP)
    box(root, DOT).hover()
    expect(caption(root)).to_contain_text(f"{DOT} = sub(x, max_x)")
    open_tab(root, "Fusion")
    press(root, f"Cut {MARKUP} → div")
    expect(pane(root, "change")).to_contain_text(f"cut {MARKUP}")
    for name in TABS:
        open_tab(root, name)
        expect(root.get_by_text(re.compile("^(Loading|Writing|Drawing)"))).to_have_count(0)
        expect(root.locator("img, script")).to_have_count(0)
    press(root, "Steps")
    expect(root.locator(".fs-steps")).to_contain_text(DOT)
    expect(root.locator("img, script")).to_have_count(0)


def test_it_follows_the_theme(explore, notebook):
    root = explore()
    expect(root).to_have_css("background-color", "rgb(255, 255, 255)")
    notebook.set_theme("Dark")
    expect(root).to_have_css("background-color", "rgb(17, 17, 17)")
    expect(box(root, "e").locator("text").first).to_have_css("fill", "rgb(255, 255, 255)")
    notebook.set_theme("Light")


def test_a_program_without_kernels_shows_every_tab(notebook):
    root = notebook.run("fs.explore(lambda x: x + 1, fs.spec((0, 4)))")
    for name in TABS:
        open_tab(root, name)
    press(root, "Play")
    expect(caption(root)).to_contain_text("No kernels")
