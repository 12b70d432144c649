import json
import sys

import numpy as np
import pytest

import fusescope as fs
from fusescope.interactive import page
from fusescope.runtime.compilers import nvrtc
from fusescope.views import profiles
from fusescope.views.catalogue import Catalogue
from interactive.page import state_of
from support.loaded import PTX, line_of
from views.programs import compiled
from views.transposes import NAIVE, PADDED, TILED, transposing


def view(program, key):
    """As it is once no work is left."""
    catalogue = Catalogue(program._build)
    while (answer := catalogue.answer(key)).get("left"):
        pass
    return json.loads(json.dumps(answer, allow_nan=False))


def views_of_page(program):
    return state_of(page.page_html(program._build))["views"]


def test_estimates_and_counters_are_those_of_profile():
    program = compiled(cuts=["e"])
    table, estimates = program.profile().table, view(program, "estimates")
    assert [each["ms"] for each in estimates["kernels"]] == list(table["estimated_ms"])
    assert [each["limiter"] for each in estimates["kernels"]] == list(table["limiter"])
    assert estimates["total"] == {
        "ms": pytest.approx(table["estimated_ms"].sum()),
        "basis": "counted",
        "pending": False,
    }
    second = view(program, "profile/1")
    for name in ("load_sectors", "shared_wavefronts", "dram_bytes", "instructions"):
        assert second[name] == table[name][1]


def test_the_fused_and_unfused_estimates_are_those_of_benchmark():
    program = compiled(lambda x: np.tanh(x @ x.T))
    table = program.benchmark()
    for key, row in (("estimates", "fused"), ("unfused", "unfused")):
        assert view(program, key)["total"]["ms"] == pytest.approx(table["estimated_gpu_ms"][row])
    assert view(program, "unfused")["launches"] == table["launches"]["unfused"]


def test_lines_have_their_counts_and_their_advice():
    profile = view(transposing(NAIVE), "profile/0")
    lines, elements = dict(profile["lines"]), 1024 * 1024
    load, store = line_of(NAIVE, "= in["), line_of(NAIVE, "out[x")
    assert lines[load]["sectors"] == lines[load]["ideal_sectors"] == elements / 8
    assert (lines[store]["sectors"], lines[store]["ideal_sectors"]) == (elements, elements / 8)
    assert profile["heat"]["sectors"] == elements * 9 / 8
    assert [each["line"] for each in profile["advice"]] == [store]


@pytest.mark.parametrize(
    ("source", "counter"), [(NAIVE, "sectors"), (TILED, "wavefronts"), (PADDED, "sectors")]
)
def test_the_first_counter_is_the_one_that_explains_the_kernel(source, counter):
    assert view(transposing(source), "profile/0")["counter"] == counter


def test_an_edit_has_its_own_profile_beside_the_originals_and_the_earlier_one():
    program = transposing(TILED)
    edited = program.edit(program.kernels[0].name, PADDED)
    catalogue = Catalogue(program._build).followed_by(edited._build)
    now = catalogue.answer("profile/0")
    assert now["shared_wavefronts"] == now["ideal_shared_wavefronts"] and not now["advice"]
    for key in ("original_profile/0", "earlier_profile/0"):
        assert catalogue.answer(key)["shared_wavefronts"] == now["shared_wavefronts"] * 33 / 2
    assert catalogue.answer("earlier_estimates")["total"]["ms"] > now["ms"]


def test_ptx_and_triton_kernels_have_counts_on_their_own_lines():
    from support.triton_kernels import add

    scale = fs.load_kernel(PTX)

    def both(x):
        y, out = np.empty_like(x), np.empty_like(x)
        scale[1, 64](x, y, 2.0, 64)
        fs.load_kernel(add)[(1,)](x, y, out, 64)
        return out

    program = fs.compile(both, fs.spec(64), target="h100")
    for k, (load, name) in enumerate([("ld.global", "x"), ("tl.load", "y")]):
        profile, line = view(program, f"profile/{k}"), line_of(program.kernels[k].source, load)
        assert dict(profile["lines"])[line]["sectors"] >= 8
        assert name in [each["memory"] for each in profile["requests"] if each["line"] == line]


def test_a_program_is_profiled_a_slice_at_a_time(monkeypatch):
    monkeypatch.setattr(profiles, "SLICE_SECONDS", -1)
    catalogue = Catalogue(compiled(cuts=["e"])._build)
    first, second = catalogue.answer("estimates"), catalogue.answer("estimates")
    assert first["left"] == 1 and first["total"]["pending"]
    assert [each["basis"] for each in first["kernels"]] == ["counted", "lower_bound"]
    assert first["total"]["basis"] == "lower_bound" and first["total"]["ms"] < second["total"]["ms"]
    assert second["left"] == 0 and catalogue.answer("estimates") is second


def test_without_nvidias_compiler_an_estimate_is_a_lower_bound(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy.cuda", None)
    nvrtc.find_nvrtc.cache_clear()
    program = compiled(lambda x: x * 1.2345)
    estimates, profile = view(program, "estimates"), view(program, "profile/0")
    assert estimates["total"]["basis"] == profile["basis"] == "lower_bound"
    assert "lower bound" in estimates["notes"][0] and "pip install" in profile["note"]
    assert profile["lines"] == profile["requests"] == []


def test_a_library_call_says_how_it_is_estimated():
    program = compiled(lambda x: x @ x.T, matmul="library")
    profile = view(program, "profile/0")
    assert profile["basis"] == "library" and "share of the peak" in profile["note"]
    assert view(program, "estimates")["notes"] == [profile["note"]]


def test_a_page_profiles_its_first_kernels_and_bounds_the_rest(monkeypatch):
    monkeypatch.setattr(page, "PROFILED_KERNELS", 1)
    views = views_of_page(compiled(cuts=["e"]))
    assert [key for key in views if key.startswith("profile/")] == ["profile/0"]
    assert [each["basis"] for each in views["estimates"]["kernels"]] == ["counted", "lower_bound"]
    assert views["unfused"]["total"]["basis"] == "lower_bound"
    assert views_of_page(compiled(target="cpu"))["estimates"]["total"] is None
