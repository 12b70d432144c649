"""Changing the fusion and the options, editing a kernel, and measuring."""

import re

from playwright.sync_api import expect

from browser.parts import (
    caption,
    choose,
    clipboard,
    edge_between,
    editor,
    line,
    open_tab,
    pane,
    place_of,
    press,
    retype,
    totals,
)


def test_a_click_cuts_an_edge_and_another_rejoins_it(explore, notebook):
    root = explore()
    edge_between(root, "sub", "e")
    expect(caption(root)).to_contain_text("Fused: 65.5 kB stays on the chip")
    root.page.mouse.down()
    root.page.mouse.up()
    expect(totals(root)).to_contain_text("2 kernels+1262 kB moved+131 kB")
    assert notebook.evaluate("len(widget.program.kernels)") == "2"
    expect(pane(root, "cuda").locator(".fs-changed", has_text="store(&sub_out")).to_be_attached()

    label = root.locator(".fs-edge text")
    label.hover()
    expect(caption(root)).to_contain_text(re.compile("65.5 kB goes through memory.*sub is cut"))
    label.click()
    expect(totals(root)).to_contain_text("1 kernel−1")  # noqa: RUF001
    press(root, "Undo")
    expect(totals(root)).to_contain_text("2 kernels")
    root.page.keyboard.press("Control+z")
    expect(root.get_by_role("button", name="Undo")).to_be_disabled()
    assert notebook.evaluate("len(widget.program.kernels)") == "1"


def test_an_edge_that_cannot_fuse_says_why(explore, notebook):
    root = explore("compiled(centred_twice)")
    reason = eval(notebook.evaluate("widget.program.decisions.query('not fused').reason.iloc[0]"))
    root.locator(".fs-edge text").click()
    expect(caption(root)).to_contain_text(reason)
    open_tab(root, "Fusion")
    expect(root.locator(".fs-decision").first).to_contain_text(reason)
    expect(root.locator(".fs-decision").first.get_by_role("button")).to_have_count(0)


def test_options_change_the_code_and_the_call_reproduces_it(explore, notebook):
    root = explore()
    open_tab(root, "Fusion")
    changes = [("Target", "t4"), ("threads", "128"), ("vector", "2"), ("Precision", "fast")]
    for revision, (label, option) in enumerate(changes, 1):
        choose(root, label, option)
        expect(root).to_have_attribute("data-revision", str(revision))
    expect(pane(root, "change").locator("[data-sign='+']", has_text="__expf")).to_be_visible()
    press(root, "Copy the call")
    call = clipboard(root)
    assert "'threads': 128, 'vector': 2" in call and "target='t4'" in call
    same = "program.kernels[0].source == widget.program.kernels[0].source"
    assert notebook.evaluate(f"exec({call!r}, globals()) or {same}") == "True"


def test_a_refused_setting_is_explained_and_the_control_goes_back(explore):
    root = explore("compiled(x=fs.spec((8, 12)))")
    before = root.get_by_label("vector").input_value()
    choose(root, "vector", "16")
    expect(root.get_by_role("alert")).to_contain_text("cannot run with vector=16")
    expect(root.get_by_label("vector")).to_have_value(before)


def test_faults_of_an_edit_appear_on_their_lines(explore, notebook):
    root = explore()
    area, marked = editor(root), root.locator("[data-mark=fault]")
    retype(area, "expf(sub)", "expf(oops)")
    press(root, "Compile and check")
    expect(marked).to_contain_text(re.compile(r"expf\(oops\).*oops"))
    expect(root.locator("aside")).to_contain_text("Check found faults")

    retype(area, "oops", "sub")
    retype(area, "&out[", "&out[4 + ")
    root.page.keyboard.press("Control+Enter")
    expect(marked).to_contain_text(re.compile(r"out\[4 \+ .*Out of bounds"))

    retype(area, "4 + row", "row")
    retype(area, "expf(sub);", "expf(sub);\n// mine")
    press(root, "Compile and check")
    expect(root.locator("aside")).to_contain_text("Check passed")
    expect(marked).to_have_count(0)
    for figure in ("Registers", "Instructions"):
        expect(root.get_by_role("row", name=figure)).to_have_text(re.compile(rf"{figure}(\d+)\1"))
    assert notebook.evaluate("'\\n// mine' in widget.program.kernels[0].source") == "True"


def test_a_loaded_kernel_is_linked_to_its_ptx_and_its_edit_is_checked(explore, notebook):
    notebook.run(
        "from support.loaded import REDUCE\n"
        "reduce = fs.load_kernel(REDUCE, 'reduce<float, 256>')\n"
        "def row_sums(x):\n"
        "    out = np.empty_like(x, shape=len(x))\n"
        "    reduce[len(x), 256, 1024](x, out, x.size)\n"
        "    return out"
    )
    root = explore("fs.compile(row_sums, ROWS)")
    expect(totals(root)).to_contain_text("No faults; results not compared")
    press(root, "PTX")
    expect(line(root, "ptx", "st.global")).to_be_attached()
    line(root, "cuda", "totals[blockIdx.x]").click()
    expect(line(root, "ptx", "st.global")).to_have_class(re.compile("fs-lit"))

    retype(editor(root), "__syncthreads();", ";")
    press(root, "Compile and check")
    marked = root.locator("[data-mark=fault]").first
    expect(marked).to_contain_text(re.compile(r"\+= parts\[.*Missing barrier"))


def test_the_editors_text_lies_over_its_highlighting(explore):
    root = explore()
    area = editor(root)
    target = root.locator(".fs-editor .fs-line", has_text="expf(sub)").locator("code")
    expect(root.locator("aside")).to_contain_text("Estimated")  # the last thing to redraw it
    target.evaluate("line => line.scrollIntoView({block: 'center'})")
    place = place_of(target)
    root.page.mouse.click(place["x"] + place["width"] - 1, place["y"] + place["height"] / 2)
    caret = area.evaluate("area => area.selectionStart")
    assert area.input_value()[:caret].endswith("expf(sub);")


def test_neither_a_draft_nor_an_edit_is_lost_silently(explore):
    root = explore()
    area = editor(root)
    retype(area, "expf(sub)", "expf(sub + 0.0f)")
    choose(root, "Precision", "fast")
    expect(root.locator("aside")).to_contain_text("changed since you began this draft")
    expect(area).to_have_value(re.compile(r"sub \+ 0\.0f"))

    press(root, "Compile and check")
    expect(root.get_by_label("Kernel", exact=True)).to_contain_text("(edited)")
    choose(root, "Precision", "exact")
    expect(root.get_by_role("alert")).to_contain_text("softmax_0, which you have edited")
    expect(root.get_by_label("Precision")).to_have_value("fast")
    press(root, "Discard the edit and go on")
    expect(area).not_to_have_value(re.compile(r"sub \+ 0\.0f"))
    press(root, "Undo")
    expect(area).to_have_value(re.compile(r"sub \+ 0\.0f"))


def test_timings_say_what_is_measured_and_what_is_estimated(explore, set_clock):
    root = explore()
    open_tab(root, "Measure")
    time = root.locator("[data-section=Time]")
    expect(time.locator(".fs-estimated")).to_have_count(2)
    expect(time.locator(".fs-measured")).to_have_count(0)
    press(root, "Run the timings")
    expect(time.locator(".fs-measured")).to_have_count(3)
    expect(time).to_contain_text(re.compile("Measured on the [CG]PU.*Estimated for h100"))
    unfused = time.get_by_role("row", name=re.compile("^unfused"))
    expect(unfused).to_have_text(re.compile(r"unfused5525 kB[\d.]+ .s ±.*1.≈ [\d.]+ .s"))
    kernel = root.locator("[data-section=Kernels] tbody td")
    expect(kernel.nth(4)).to_have_text(re.compile(r"\d+%"))
    expect(kernel.nth(7)).to_have_text(re.compile(r"[\d.]+ .s"))
    expect(root.locator(".fs-roofline circle.fs-estimated")).to_have_count(1)
    expect(root.locator("[data-section^=Errors]")).to_contain_text(re.compile(r"✓ div\d\.\de-"))


def test_slow_work_leaves_the_panes_usable_and_can_be_cancelled(explore, notebook):
    root = explore()
    expect(totals(root)).to_contain_text("Check passed")
    notebook.evaluate("(turn := fs.interactive.jobs._TURN).acquire()")
    try:
        press(root, "Time it")
        job = root.locator("[data-job=benchmark]")
        expect(job.get_by_role("progressbar")).to_be_visible()
        open_tab(root, "Explore")
        press(root, "PTX")
        expect(line(root, "ptx", "ex2.")).to_be_attached()
        open_tab(root, "Measure")
        press(root, "Cancel")
        expect(job).to_contain_text("Cancelled")
    finally:
        notebook.evaluate("turn.release()")


def test_a_matmul_offers_tiles_and_the_library(explore, notebook):
    root = explore("compiled(lambda x: np.tanh(x @ x.T), fs.spec((4096, 4096)))")
    expect(pane(root, "cuda").locator("summary", has_text="Main loop")).to_be_visible()
    choose(root, "tile m", "64")
    expect(root).to_have_attribute("data-revision", "1")
    assert notebook.evaluate("widget.program.kernels[0].schedule['tile_m']") == "64"
    choose(root, "Matmul", "library")
    expect(totals(root)).to_contain_text("2 kernels+1")
    expect(pane(root, "cuda")).to_contain_text("cuBLAS")
