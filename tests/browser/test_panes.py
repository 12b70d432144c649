"""Linking, stepping, and fused beside unfused."""

import re

from playwright.sync_api import expect

from browser.parts import box, caption, choose, is_in_view, line, lit, open_tab, pane, press, totals

pytest_plugins = ["browser.offline"]


def test_the_first_view_fills_in_registers_and_a_check_unasked(explore, notebook):
    root = explore()
    expect(root.locator("[data-frame]")).to_have_text("softmax_0")
    expect(line(root, "cuda", "__global__")).to_be_visible()
    registers = notebook.evaluate("widget.program.kernels[0].inspect().registers")
    expect(root.locator(".fs-resources")).to_contain_text(f"{registers} registers")
    expect(totals(root)).to_contain_text("Check passed")


def test_pointing_in_any_pane_lights_the_others_without_a_message(explore, notebook):
    root = explore()
    press(root, "PTX")
    press(root, "SASS")
    expect(line(root, "ptx", "ex2.")).to_be_attached()
    expect(line(root, "sass", "MUFU.EX2")).to_be_attached()
    expect(totals(root)).to_contain_text("Check passed")
    notebook.evaluate("(heard := [], widget.on_msg(lambda *message: heard.append(message)))")

    starts = [
        line(root, "cuda", "expf("),
        line(root, "ptx", "ex2."),
        line(root, "sass", "MUFU.EX2"),
    ]
    for start in [box(root, "e"), *starts]:
        start.hover()
        expect(lit(root, "graph")).to_contain_text(["e = exp(sub)"])
        expect(lit(root, "source")).to_contain_text(["np.exp"])
        for name, text in [("cuda", "expf("), ("ptx", "ex2."), ("sass", "MUFU.EX2")]:
            expect(lit(root, name).filter(has_text=text).first).to_be_attached()
        expect(lit(root, "cuda").filter(has_text="block_reduce")).to_have_count(0)
    line(root, "source", "return").hover()
    expect(lit(root, "graph")).to_contain_text(["sum_e =", "div ="])
    assert notebook.evaluate("heard") == "[]"


def test_a_click_keeps_the_light_and_scrolls_the_other_panes(offline, softmax_page):
    root = offline(softmax_page)
    press(root, "SASS")
    store = line(root, "sass", "STG")
    store.wait_for()
    assert not is_in_view(store)
    line(root, "cuda", "store(&out").click()
    root.locator("h2").hover()
    expect(store).to_have_class(re.compile("fs-lit"))
    assert any(map(is_in_view, lit(root, "sass").all()))


def test_an_op_has_one_colour_and_its_name_beside_its_lines(offline, softmax_page):
    root = offline(softmax_page)
    press(root, "PTX")
    colour = box(root, "e").locator("rect").get_attribute("stroke")
    for each in (line(root, "cuda", "expf("), line(root, "ptx", "ex2.")):
        expect(each).to_have_css("--op", colour)
    expect(line(root, "cuda", "expf(").locator(".fs-tag")).to_have_text("e")


def test_helpers_fold_and_panes_can_be_put_away(offline, softmax_page):
    root = offline(softmax_page)
    helper = line(root, "cuda", "__shfl_xor_sync")
    expect(helper).to_be_hidden()
    pane(root, "cuda").locator("summary").click()
    expect(helper).to_be_visible()
    press(root, "Graph")
    expect(pane(root, "graph")).to_be_hidden()


def test_an_op_of_another_kernel_shows_its_code(explore):
    root = explore("compiled(cuts=['e'])")
    box(root, "div").hover()
    expect(pane(root, "cuda")).to_contain_text("softmax_1(")
    root.locator("h2").hover()
    expect(pane(root, "cuda")).to_contain_text("softmax_0(")
    box(root, "div").click()
    expect(root.get_by_label("Kernel", exact=True)).to_have_value("softmax_1")


def test_keys_step_through_one_kernel_and_on_to_the_next(explore, notebook):
    root = explore("compiled(cuts=['e'])")
    steps = eval(notebook.evaluate("[(s.why, s.lines) for s in widget.program.kernels[0].steps]"))
    pane(root, "cuda").locator(".fs-code").focus()
    for k, (why, lines) in enumerate(steps):
        root.page.keyboard.press("ArrowRight")
        expect(caption(root)).to_contain_text(why)
        shown = lit(root, "cuda").evaluate_all("all => all.map(line => +line.dataset.number)")
        assert shown == list(lines)
        ahead = sum(len(later) for _, later in steps[k + 1 :])
        expect(pane(root, "cuda").locator(".fs-future")).to_have_count(ahead)
    expect(lit(root, "graph")).to_contain_text(["e = exp(sub)"])
    expect(caption(root)).to_contain_text(re.compile("index .+new argument e_out"))
    root.page.keyboard.press("ArrowRight")
    expect(pane(root, "cuda")).to_contain_text("softmax_1(")
    root.page.keyboard.press("ArrowLeft")
    expect(caption(root)).to_contain_text("Store e")


def test_playing_pausing_and_scrubbing(offline, softmax_page):
    root = offline(softmax_page)
    count, slider = root.locator(".fs-count"), root.get_by_role("slider")
    press(root, "Play")
    expect(count).not_to_have_text(re.compile(r"^(1 of|\d+ steps)"))
    press(root, "Pause")
    expect(root.get_by_role("button", name="Play")).to_be_visible()
    slider.click(position={"x": slider.bounding_box()["width"] - 2, "y": 8})
    expect(caption(root)).to_contain_text("Store div")
    press(root, "Previous step")
    expect(caption(root)).to_contain_text("div = div(e, sum_e)")


def test_the_list_has_a_row_for_each_step(explore, notebook):
    root = explore()
    press(root, "Steps")
    rows = root.locator(".fs-step")
    expect(rows).to_have_count(int(notebook.evaluate("len(widget.program.kernels[0].steps)")))
    row = rows.filter(has_text="e = exp(sub)")
    expect(row.locator(".fs-code")).to_contain_text("expf(sub)")
    row.get_by_role("button").click()
    expect(lit(root, "graph")).to_contain_text(["e = exp(sub)"])


def test_the_graph_is_shown_as_imported_and_after_each_pass(explore):
    root = explore("compiled(lambda x: np.exp(x) + np.exp(x))")
    exponentials = root.locator("[data-box]", has_text="= exp(")
    expect(exponentials).to_have_count(1)
    choose(root, "Stage", "As imported (4)")
    expect(exponentials).to_have_count(2)
    choose(root, "Stage", "After common subexpressions (3)")
    expect(exponentials).to_have_count(1)
    expect(root.locator("[data-frame]")).to_have_count(0)


def test_unfused_code_has_the_removed_loads_and_stores_marked(offline, softmax_page):
    root = offline(softmax_page)
    open_tab(root, "Compare")
    expect(root).to_contain_text("Fusion removed 6 loads and 4 stores")
    expect(pane(root, "unfused").locator("h4")).to_have_count(5)
    expect(pane(root, "unfused").locator("[data-sign='-']")).to_have_count(10)
    expect(pane(root, "fused").locator("[data-sign]")).to_have_count(0)
    press(root, "store e")
    removed = line(root, "unfused", "store(&e_out")
    expect(removed).to_contain_text("store removed")
    assert is_in_view(removed)
