"""A model's overview, its repeated layers, and a change to every launch."""

import re

import pytest
from playwright.sync_api import expect

from browser.parts import (
    caption,
    choose,
    downloaded,
    editor,
    is_in_view,
    line,
    lit,
    open_tab,
    place_of,
    press,
    retype,
    totals,
)
from browser.test_widths import WIDTHS, faults_of

pytest_plugins = ["browser.offline"]


def row_of(root, module):
    return root.locator(".fs-ranking tbody tr", has=root.page.get_by_text(module, exact=True))


def test_a_models_page_leads_from_its_time_to_its_kernels(offline, monkeypatch):
    from views.models import tower

    monkeypatch.setattr("fusescope.interactive.page.DETAILED_KERNELS", 0)
    monkeypatch.setattr("fusescope.interactive.page.OPENED_KERNELS", 5)
    monkeypatch.setattr("fusescope.interactive.page.PARTS_OF_A_PASS", 0)
    monkeypatch.setattr("fusescope_widgets.assets.LARGEST_PLAIN_STATE", 0)
    program = tower()
    summary, root = program.summary(), offline(program)
    rows = root.locator(".fs-ranking tbody tr")
    expect(totals(root)).to_contain_text("25 launches of 5 kernels")
    expect(rows.get_by_role("button")).to_have_text(list(summary.title))
    expect(rows.locator(".fs-share")).to_have_text([f"{each:.0%}" for each in summary.share])
    expect(rows.first).to_have_attribute("aria-current", "true")

    layers = root.locator(".fs-icicle button", has_text="layers.1")
    share = place_of(layers)["width"] / place_of(root.locator(".fs-icicle"))["width"]
    assert share == pytest.approx(summary.share[:2].sum(), abs=0.01)
    assert faults_of(root, WIDTHS) == []
    layers.click()
    expect(rows).to_have_count(2)
    root.page.keyboard.press("Escape")
    expect(rows).to_have_count(5)

    row_of(root, "layers.*.norm").locator(".fs-share").click()
    dossier = root.locator(".fs-dossier")
    expect(dossier).to_contain_text("y = self.norm(x)")
    expect(dossier.locator(".fs-edge-row").first).to_contain_text(re.compile("to linear.+11 . 4.1"))
    dossier.locator(".fs-edge-row button").first.click()
    expect(caption(root)).to_contain_text("Not fused: 4.1 kB")
    expect(root.locator(".fs-edge.fs-lit")).to_have_count(1)

    open_tab(root, "Overview")
    row_of(root, "layers.*.linear").get_by_role("button").click()
    expect(root.locator("[data-frame]")).to_have_text("tower_4")
    assert is_in_view(lit(root, "source").filter(has_text="self.linear(y)"))
    assert place_of(root.locator(".fs-graph"))["height"] > 0.6 * place_of(root)["height"]
    assert faults_of(root, WIDTHS) == []

    choose(root, "Launch", "tower_24")
    expect(line(root, "cuda", "layers_11_linear_bias[")).to_be_attached()
    expect(root.locator(".fs-heat").first).to_be_attached()
    expect(root.locator("[data-stack]")).to_have_text(re.compile(r".11 +layers\.1.11"))
    open_tab(root, "Export")
    assert downloaded(root, "tower_24.cu").read_text() == program.kernels[24].source


def test_the_widget_fills_in_and_changes_every_launch(explore, notebook):
    root = explore("chain(200)")
    expect(root.get_by_role("tab", selected=True)).to_have_text("Overview")
    expect(root.locator(".fs-legend")).to_contain_text("Bound by")
    expect(root.locator(".fs-ranking")).not_to_contain_text("≥")
    row_of(root, "layers_3").get_by_role("button").click()
    choose(root, "vector", "2")
    expect(root).to_have_attribute("data-revision", "1")
    assert notebook.evaluate("len(widget.program._build.options.schedule)") == "18"

    root.get_by_label("Change all 18").uncheck()
    retype(editor(root), "1.01f", "1.02f")
    press(root, "Compile")
    expect(totals(root)).to_contain_text("of 6 kernels")
    expect(root.locator(".fs-edit aside")).to_contain_text("not checked yet")
    root.get_by_label("Change all 18").check()
    press(root, "Compile for all 18")
    expect(totals(root)).to_contain_text("of 5 kernels")
    assert notebook.evaluate("sum('1.02f' in k.source for k in widget.program.kernels)") == "18"
