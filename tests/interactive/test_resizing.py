"""A program with run-time sizes, shown at others than its example's."""

import tracemalloc

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper

import fusescope as fs
from fusescope.interactive import tasks
from interactive.page import Page
from views.programs import ROWS, centred_if_long, sized

MINE = "// mine\n"


@pytest.fixture(scope="module")
def program():
    return sized()


@pytest.fixture
def page(program):
    return Page(program)


def overview(page):
    return page.widget._state["views"]["overview"]


def resize(page, discard=False, **sizes):
    return page.ask("resize", sizes={x: str(n) for x, n in sizes.items()}, discard=discard)


def edit(page):
    return page.edit(lambda source: source + MINE)


def variants(page):
    return [kernel["variant"]["name"] for kernel in overview(page)["kernels"]]


def launches(program):
    return [(kernel.source, kernel.grid, kernel.bytes) for kernel in program.kernels]


@pytest.fixture
def unchecked(monkeypatch):
    """An edit starts a check, which would compile it."""
    monkeypatch.setitem(tasks.TASKS, "check", lambda build, report: {})


@pytest.fixture(scope="module")
def unchanged(program):
    return Page(program)


def test_shapes_are_shown_by_name(page, program):
    assert overview(page)["inputs"] == ["x: float32[batch, length]", "weight: float32[length]"]
    types = {name: kind for name, _, kind, *_ in overview(page)["nodes"]}
    assert types["sum_x"] == "float32[batch, 1] = [64, 1]"
    for key in ("graph/0/0/-1", "drawing"):
        drawing = page.ask("view", key=key)["svg"]
        assert "f32[batch, length]" in drawing and "(length)" in drawing and "256]" not in drawing
    html = program._repr_html_()
    assert "float32[batch, length]" in html and "batch=64, length=256" in html
    assert "length &gt;= 2" in html


def test_guards_and_variants_say_where_they_come_from(page):
    guards = {each["text"]: each["place"] for each in overview(page)["sizes"]["guards"]}
    assert "if x.shape[1] > 1" in guards["length >= 2"] and "e.max" in guards["batch >= 1"]
    resize(page, length=77)
    first, general, wide = page.ask("view", key="variants/0")["rows"]
    assert [x["text"] for x in first["conditions"] if not x["holds"]] == ["length % 4 == 0"]
    assert [x["is_taken"] for x in (first, general, wide)] == [False, True, False]
    assert (general["name"], wide["name"], first["grid"]) == ("general", "wide", "(batch + 3) // 4")


def test_other_sizes_need_no_trace_and_no_memory(page, program):
    tracemalloc.start()
    assert resize(page, batch="3,000,000", length=4096) == {}
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26 and variants(page) == ["wide", "wide"]
    shown = page.widget.program
    assert shown._build.compilation.general is program._build.compilation.general
    assert shown.kernels[0].grid == (750_000, 1, 1)
    assert overview(page)["bytes"] >= 3 * 3_000_000 * 4096 * 4
    assert "example's sizes" in page.ask("view", key="job_obstacles")["tune"]


def test_only_the_examples_that_no_longer_fit_are_drawn(page, program):
    resize(page, batch=5)
    assert overview(page)["sizes"]["drawn"] == "x"
    assert page.widget.program._build.call.args[1] is program._build.call.args[1]
    resize(page, batch=64)
    assert overview(page)["sizes"]["drawn"] == ""
    assert page.widget.program._build.call is program._build.call


def test_the_program_is_checked_and_called_at_any_size():
    page = Page(sized(target="cpu"))
    resize(page, batch=5, length=12)
    rows = page.run("check")["result"]["rows"]
    assert [(x["type"], x["ok"]) for x in rows] == [("float32[5, 12]", True), ("float32[12]", True)]
    for x in (ROWS, ROWS[:5, :12]):
        found, expected = page.widget.program(x, x[0]), centred_if_long(x, x[0])
        np.testing.assert_allclose(found[1], expected[1], rtol=1e-5)


def test_a_failed_guard_traces_again_and_says_why(page, program):
    notice = resize(page, length=1)["notice"]
    assert "traced again" in notice and "length >= 2" in notice and "x.shape[1] > 1" in notice
    assert "sum" not in [node.op for node in page.widget.program.graph.nodes]
    assert "first trace" in resize(page, length=256)["notice"]
    assert launches(page.widget.program) == launches(program)
    assert overview(page)["sizes"]["drawn"] == ""


@pytest.mark.parametrize(
    ("sizes", "reason"),
    [
        ({"batch": -1}, "batch is a whole number, 0 or more, and '-1' is not one"),
        ({"batch": "many"}, "'many' is not one"),
        ({"batch": ""}, "'' is not one"),
        ({"batch": "1,5"}, "'1,5' is not one"),
        ({"batch": "9" * 5000}, "batch can be at most"),
        ({"batch": 10**11}, "x would have 25,600,000,000,000 elements"),
        ({"batch": 0}, "max over an empty axis"),
        ({"width": 1}, "no size 'width'"),
    ],
)
def test_a_bad_size_is_refused_and_changes_nothing(unchanged, program, sizes, reason):
    assert reason in resize(unchanged, **sizes)["error"]
    assert unchanged.widget.program is program and unchanged.widget._state["undo"] is None


def test_sizes_that_are_tied_together_change_together():
    examples, dynamic = (fs.spec(16), fs.spec(4)), {"x": {0: "n"}, "y": {0: "m"}}
    page = Page(fs.compile(lambda x, y: x.reshape(-1, 4).max(1) + y, *examples, dynamic=dynamic))
    assert "n=32 is refused" in resize(page, n=32)["error"]
    assert resize(page, n=32, m=8) == {} and overview(page)["bytes"] == (32 + 8 + 8) * 4


def test_launches_vanish_at_zero():
    x = fs.spec((8, 16))
    page = Page(fs.compile(lambda x: x + 1, x, dynamic={"x": {0: "rows"}}, target="h100"))
    assert resize(page, rows=0) == {}
    assert overview(page)["kernels"] == [] and overview(page)["sizes"]["left_out"] == 1
    assert page.ask("option", name="precision", value="fast") == {}
    resize(page, rows=3)
    assert overview(page)["bytes"] == 2 * 3 * 16 * 4


def test_the_call_gives_the_program_whatever_was_changed_at_other_sizes(page, unchecked):
    resize(page, batch=5)
    page.ask("cut", name="e")
    page.ask("schedule", kernel="centred_if_long_0", name="threads", value=64)
    assert edit(page) == {}
    shown, recipe = page.widget.program, overview(page)["recipe"]
    assert "dynamic={" in recipe and "(64, 256)" in recipe and "batch=5, length=256" in recipe
    exec(recipe, names := {"fs": fs})
    there = names["program"]._build_for((ROWS[:5], ROWS[0]), {})
    assert launches(fs.Program(there)) == launches(shown) and MINE in shown.kernels[0].source


def test_an_edit_follows_its_variant_and_is_not_lost_unasked(page, unchecked):
    edit(page)
    assert resize(page, batch=8, length=128) == {}
    assert MINE in page.widget.program.kernels[0].source
    assert resize(page, length=77)["edits"] and resize(page, length=1)["edits"]
    assert resize(page, length=77, discard=True) == {}
    assert "Compile for these" in edit(page)["error"]
    page.ask("recompile")
    assert variants(page)[0] == "first" and edit(page) == {}
    for _ in range(3):
        page.ask("undo")
    assert MINE in page.widget.program.kernels[0].source
    assert page.widget._state["undo"] == "batch=8, length=128"


def test_two_sizes_are_compared_by_pinning_one(page):
    page.ask("pin", is_set=True)
    resize(page, batch=128)
    outline = page.ask("view", key="pair_outline")
    traits = [side["traits"] for side in outline["sides"]]
    assert traits == [["batch=64, length=256"], ["batch=128, length=256"]]
    assert len(outline["pairs"]) == 2 and outline["settled"]


def test_a_gradient_follows_its_forward_pass():
    def scaled(x):
        return (x * x).sin() if x.shape[0] > 2 else x.cos()

    dynamic = {"x": {0: "rows"}}
    forward = fs.compile(scaled, torch.ones(8, 4), dynamic=dynamic, backward=True, target="cpu")
    page = Page(forward.backward)
    for rows, notice in ((5, ""), (2, "traced again")):
        assert notice in resize(page, rows=rows).get("notice", "")
        (row,) = page.run("check")["result"]["rows"]
        assert (row["type"], row["ok"]) == (f"float32[{rows}, 4]", True)
    assert (
        "mul" in (ops := [node.op for node in page.widget.program.graph.nodes]) and "cos" not in ops
    )


def test_nested_arguments_and_a_models_inputs_are_resized():
    x = np.ones((8, 4), np.float32)
    given, result = (helper.make_tensor_value_info(k, TensorProto.FLOAT, ["n", 4]) for k in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "g", [given], [result])
    nested = fs.compile(lambda d: d["a"] + d["b"][0], {"a": x, "b": [x]}, dynamic={"d": {0: "n"}})
    for program, arrays in (
        (nested, 3),
        (fs.compile(helper.make_model(graph), x, dynamic=True), 2),
    ):
        page = Page(program)
        assert resize(page, n=100) == {} and overview(page)["bytes"] == arrays * 100 * 4 * 4
        assert page.ask("recompile") == {} and overview(page)["sizes"]["is_example"]
