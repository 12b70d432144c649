"""`fs.compare`, and a pinned explorer."""

import subprocess
import sys

import pytest

import fusescope as fs
from fusescope.timing import trials
from interactive.page import Page
from support.clock import clock
from views.programs import compiled, softmax
from views.transposes import PADDED, TILED, transposing


@pytest.fixture
def steady(monkeypatch):
    monkeypatch.setattr(trials, "time_call", clock())


def test_the_table_has_each_programs_own_figures_and_says_what_they_are(steady):
    programs = {"a": transposing(TILED, 64), "b": transposing(PADDED, 64, target="a100")}
    comparison = fs.compare(*programs.values())
    table = comparison.benchmark()
    for column, program in programs.items():
        own = program.profile().table.iloc[0]
        for name in ("estimated_ms", "shared_wavefronts", "load_sectors", "instructions"):
            assert table.loc[name, column] == own[name]
    assert table.loc["shared_wavefronts", "ratio"] == pytest.approx(2 / 33)
    assert table.loc["estimated_ms", ["kind", "basis"]].tolist() == [
        "estimated",
        "by the time model for h100 and a100",
    ]
    assert table.loc["flops", ["a", "b"]].isna().all()  # nothing counts a loaded kernel's
    assert comparison.check().verdict == "identical"


def test_timings_name_their_device_and_the_same_kernels_share_one(steady):
    fused = compiled(target="cpu")
    row = fs.compare(fused, fused.with_options(fuse=False)).benchmark().loc["median_ms"]
    assert row.a > 0 and row.b > 0 and row.kind == "measured" and row.basis.startswith("on cpu")
    assert "share one timing" in fs.compare(fused, fused).benchmark().basis["median_ms"]


def test_opening_runs_nothing_and_the_page_gets_the_rest(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr("fusescope.views.profiles.Profiles.of")
        patch.delattr("fusescope.runtime.executable.Executable.bind")
        page = Page(fs.compare(compiled(target="cpu"), compiled(target="cpu", fuse=False)))
    assert "have not been compared" in page.widget._snapshot_html()
    assert page.run("agreement")["result"]["verdict"] == "identical"
    assert "The results are identical" in page.widget._snapshot_html()
    assert b"The results are identical" in page.ask("pair_page")
    assert len(page.senders) == 1


def test_it_needs_no_jupyter():
    code = """
import sys
sys.modules.update(dict.fromkeys(["anywidget", "ipywidgets", "IPython", "traitlets"]))
import fusescope as fs
a = fs.compile(lambda x: (x + 1) * 2, fs.spec((2**27,)), target="cpu")
print(fs.compare(a, a.with_options(fuse=False)).table.ratio["bytes"])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2.0\n"


def test_only_programs_are_compared():
    with pytest.raises(fs.FusescopeError, match=r"not function. Pass what fs\.compile makes"):
        fs.compare(compiled(), softmax)


def test_the_explorer_compares_each_later_state_with_the_pinned_one():
    page = Page(compiled(target="cpu"))

    def launches():
        return page.ask("view", key="pair_figures")["program"][0]["values"]

    page.ask("pin", is_set=True)
    assert page.widget._state["has_pin"] and not page.widget._state["pair"]
    assert page.widget._state["undo"] is None
    page.ask("cut", name="e")
    assert launches() == [1, 2]
    page.ask("option", name="fuse", value=False)
    assert launches() == [1, 5]
    assert page.run("agreement")["result"]["verdict"] == "identical"

    page.ask("pin", is_set=True)
    assert "agreement" not in page.widget._jobs["jobs"]
    page.ask("undo")
    assert launches() == [5, 2]
    page.ask("pin", is_set=False)
    assert not page.widget._state["has_pin"] and not page.widget._state["pair"]
