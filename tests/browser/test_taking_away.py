"""Downloads, static views and the offline page."""

import csv
import re
import zipfile
from xml.etree import ElementTree

from playwright.sync_api import expect

from browser.parts import (
    box,
    caption,
    choose,
    clipboard,
    downloaded,
    line,
    lit,
    open_tab,
    ops_drawn,
    pane,
    press,
    totals,
)
from fusescope import machine
from fusescope.export import FORMATS
from views.programs import MARKUP, chain, compiled, hostile

pytest_plugins = ["browser.offline"]


def test_everything_downloads(explore, set_clock):
    root, source = explore(), compiled().kernels[0].source
    press(root, "Time it")
    expect(totals(root)).to_contain_text(re.compile("on the [CG]PU"))
    open_tab(root, "Export")
    press(root, "Copy the kernel")
    assert clipboard(root) == source == downloaded(root, "softmax_0.cu").read_text()
    for format in FORMATS:
        with zipfile.ZipFile(downloaded(root, f"softmax-{format}.zip")) as archive:
            assert any(b"expf(sub)" in archive.read(name) for name in archive.namelist())
            assert {name.split("/")[0] for name in archive.namelist()} == {f"softmax-{format}"}
    assert "e = exp(sub)" in ElementTree.parse(downloaded(root, "softmax.svg")).getroot().itertext()
    rows = list(csv.DictReader(downloaded(root, "softmax-timings.csv").read_text().splitlines()))
    assert [(row["variant"], row["launches"]) for row in rows[:2]] == [
        ("fused", "1"),
        ("unfused", "5"),
    ]
    assert downloaded(root, "softmax.html").read_text().startswith("<!doctype html>")


def test_a_button_that_could_only_fail_is_off_and_says_why(explore):
    root = explore("compiled(target='cpu')")
    open_tab(root, "Export")
    for format in FORMATS:
        offer = root.locator(".fs-offer", has_text=f"Export: {format}")
        expect(offer).to_contain_text("An export runs on a GPU")
        expect(offer.get_by_role("button")).to_be_disabled()
    choose(root, "Target", "h100")
    expect(offer.get_by_role("button")).to_be_enabled()
    if machine.present_target() is None:
        open_tab(root, "Measure")
        expect(root.locator("[data-section=Tuning]")).to_contain_text("by the model of the h100")
        expect(root.get_by_role("button", name="Tune")).to_be_enabled()


def test_programs_graphs_kernels_and_reports_have_rich_reprs(notebook):
    notebook.run("p = compiled()\ndisplay(p, p.graph, p.kernels[0], p.check())")
    outputs = notebook.page.locator(".jp-OutputArea-output.jp-RenderedHTML")
    expect(outputs).to_contain_text(["1 kernel for h100", "6 nodes", "expf(sub)", "passed"])
    expect(outputs.get_by_alt_text("The graph")).to_have_count(2)


def test_the_offline_page_links_and_steps(offline):
    root = offline(compiled(cuts=["sub"]))
    press(root, "SASS")
    box(root, "e").click()
    expect(lit(root, "cuda").filter(has_text="expf(")).to_be_visible()
    expect(lit(root, "sass").filter(has_text="MUFU.EX2").first).to_be_attached()
    expect(lit(root, "source")).to_contain_text(["np.exp"])
    root.page.keyboard.press("ArrowRight")
    expect(caption(root)).to_contain_text("sum_e = sum(e)")
    choose(root, "Stage", "As imported (6)")
    expect(root.locator("[data-frame]")).to_have_count(0)
    expect(root.get_by_label("Target")).to_be_disabled()
    press(root, "Steps")
    expect(root.locator(".fs-steps")).to_contain_text("Load sub")
    tabs = {"Compare": "store removed", "Fusion": "sub is cut"}
    for name, text in (tabs | {"Measure": "≈", "Export": "softmax_1.cu"}).items():
        open_tab(root, name)
        expect(root).to_contain_text(text)
        expect(root).not_to_contain_text("does not hold")


def test_a_large_page_holds_every_kernel_and_says_what_it_lacks(offline, monkeypatch):
    monkeypatch.setattr("fusescope.interactive.page.DETAILED_KERNELS", 1)
    monkeypatch.setattr("fusescope.interactive.page.OPENED_KERNELS", 2)
    root = offline(chain(200))
    root.locator(".fs-ranking tr", has_text="layers_2").get_by_role("button").click()
    expect(root.locator("[data-frame]")).to_have_text("layers_2")
    press(root, "PTX")
    held = []
    for first, later in (("layers_2", "layers_30"), ("layers_3", "layers_31")):
        choose(root, "Kernel", first)
        choose(root, "Launch", later)
        expect(line(root, "cuda", f"{later}(")).to_be_visible()
        expect(root.locator("[data-box].fs-selected")).to_contain_text(first)
        expect(pane(root, "ptx")).to_contain_text(re.compile("does not hold|in the names of"))
        held.append("does not hold" not in pane(root, "ptx").inner_text())
    assert sorted(held) == [False, True]
    assert ops_drawn(root) == 200


def test_names_stay_text_on_the_page(offline):
    root = offline(hostile(listings=False))
    expect(root.page).to_have_title(f"{MARKUP} · fusescope")
    expect(pane(root, "source")).to_contain_text(MARKUP)
    expect(root.page.locator("img")).to_have_count(0)
