import itertools
from xml.etree import ElementTree

import numpy as np
import pytest

import fusescope as fs
from fusescope.examples.workloads import WORKLOADS
from fusescope.views import diagram, layout
from fusescope.views.drawing import KERNELS, colours_of, drawings, whole_drawing
from fusescope.views.layers import Layers
from views.programs import DOT, MARKUP, centred_twice, chain, compiled, hostile


def fused(program):
    build = program._build
    return diagram.of_kernels(build.compilation, colours_of(build))


def collapsed(program, page=0):
    compilation = program._build.compilation
    return diagram.of_layers(compilation, Layers(compilation), page)


def arrows(drawn):
    return {(drawn.boxes[a.tail].node, drawn.boxes[a.head].node): a for a in drawn.arrows}


def test_a_kernel_is_a_frame_around_its_ops():
    drawn = fused(compiled())
    assert drawn.frames == {0: "softmax_0"}
    assert [box.node for box in drawn.boxes if box.framed] == list(compiled().kernels[0].nodes)
    assert set(arrows(drawn)) == {
        (name, node.name) for node in compiled().graph.nodes for name in node.inputs
    }


def test_a_literal_is_written_into_the_op_that_uses_it():
    titles = [box.title for box in fused(compiled(centred_twice)).boxes]
    assert "y = mul(sub, 0.5)" in titles
    assert not any("constant" in title for title in titles)


def test_only_edges_through_memory_are_labelled_with_their_bytes():
    found = arrows(fused(compiled(cuts=["e"])))
    labels = {ends: arrow.label for ends, arrow in found.items() if arrow.label}
    assert labels == {("e", "sum_e"): "65.5 kB", ("e", "div"): "65.5 kB"}
    assert "is cut" in found["e", "div"].decision.reason
    assert found["sub", "e"].decision.fused


def test_an_edge_into_a_view_carries_the_decision_behind_it():
    program = compiled(lambda x: np.exp(x).T + 1, cuts=["exp_x"])
    (crossing,) = [arrow for arrow in fused(program).arrows if arrow.label]
    assert (crossing.decision.producer, crossing.decision.fused) == ("exp_x", False)


@pytest.mark.parametrize("fuse", [True, False])
def test_every_decision_of_every_workload_has_an_arrow(fuse):
    for workload in WORKLOADS.values():
        specs = workload.specs(workload.full, workload.dtype)
        program = fs.compile(workload.function, *specs, target="h100", fuse=fuse)
        drawn = {
            (a.decision.producer, a.decision.fused) for a in fused(program).arrows if a.decision
        }
        assert drawn >= {(d.producer, d.fused) for d in program._build.compilation.decisions}


def test_boxes_lie_apart_and_inside_their_frames():
    drawn = fused(compiled(centred_twice))
    (placed,) = layout.lay_out([drawn])
    for a, b in itertools.combinations(placed.boxes, 2):
        assert a.x + a.width <= b.x or b.x + b.width <= a.x or abs(a.y - b.y) >= a.height
    for box, place in zip(drawn.boxes, placed.boxes, strict=True):
        frame = placed.frames[box.kernel]
        inside = 0 < place.x - frame.x < frame.width and 0 < place.y - frame.y < frame.height
        assert inside == box.framed


def test_a_large_program_has_a_box_for_each_kernel_of_a_repeated_layer():
    program = chain(200)
    drawn = collapsed(program)
    assert [box.kernel for box in drawn.boxes] == [0, 1, 2, 3, 38, 39]
    assert all(box.title == program.kernels[box.kernel].title for box in drawn.boxes)
    assert drawn.frames == {2: "\N{MULTIPLICATION SIGN}18"}
    (placed,) = layout.lay_out([drawn])
    frame, tops = placed.frames[2], [box.y for box in placed.boxes]
    assert tops == sorted(set(tops))
    assert [k for k, top in enumerate(tops) if 0 < top - frame.y < frame.height] == [2, 3]
    # What the last of the layers writes leaves from the one that is drawn.
    assert (3, 4) in [(arrow.tail, arrow.head) for arrow in drawn.arrows]


def test_a_kernel_opens_between_those_that_it_reads_from_and_writes_for():
    build = chain(200)._build
    compilation, launch = build.compilation, build.plan.launches[7]
    drawn = diagram.of_one_kernel(compilation, Layers(compilation), colours_of(build), 7)
    assert drawn.frames == {7: launch.name}
    assert {box.node for box in drawn.boxes} >= {
        name for name in launch.nodes if not compilation.graph[name].is_literal
    }
    ends = [
        (drawn.boxes[a.tail].kernel, drawn.boxes[a.head].kernel) for a in drawn.arrows if a.label
    ]
    assert set(ends) == {(6, 7), (7, 8)}


def test_pages_cover_every_kernel_that_repeats_no_other():
    def shrinking(x):
        for _ in range(160):
            x = fs.cut(x[1:] + 1)
        return x

    program = compiled(shrinking, fs.spec(200))
    count = len(program.kernels)
    assert diagram.pages(count) == 2
    boxes = [box for page in range(2) for box in collapsed(program, page).boxes]
    assert [box.kernel for box in boxes] == list(range(count))


def test_arrows_too_long_for_graphviz_are_still_drawn():
    def reuse(x):
        y = x
        for _ in range(70):
            y = np.sin(y) + x
        return y

    drawn = fused(compiled(reuse))
    assert layout.dot(drawn).count("->") < len(drawn.arrows)
    (placed,) = layout.lay_out([drawn])
    for arrow, route in zip(drawn.arrows, placed.routes, strict=True):
        head = placed.boxes[arrow.head]
        assert head.y - 3 <= route.tip[1] <= head.y + head.height + 3


def test_names_stay_text_and_never_reach_graphviz():
    program = hostile()
    assert "img" not in layout.dot(fused(program))
    (drawing,) = drawings(program._build, [(KERNELS, 0, -1)])
    root = ElementTree.fromstring(drawing["svg"])
    tags = {element.tag.rpartition("}")[2] for element in root.iter()}
    assert tags == {"svg", "g", "rect", "text", "path", "polygon"}
    assert f"{DOT} = sub(x, max_x)" in root.itertext()
    assert [MARKUP, 0] in drawing["boxes"]


def test_an_op_keeps_its_colour_under_other_options():
    before = colours_of(compiled()._build)
    assert colours_of(compiled(fuse=False, target="t4", cuts=["e"])._build) == before
    assert len(set(before.values())) == len(before)


def test_a_graphviz_that_does_not_end_is_refused(monkeypatch):
    monkeypatch.setattr(layout, "SECONDS_PER_DIAGRAM", 0)
    with pytest.raises(fs.FusescopeError, match="did not lay out"):
        layout.lay_out([fused(compiled())])


@pytest.mark.parametrize("fuse", [True, False])
def test_the_whole_drawing_has_every_op_of_every_kernel(fuse):
    program = chain(200).with_options(fuse=fuse)
    texts = list(ElementTree.fromstring(whole_drawing(program._build)).itertext())
    names = [kernel.name for kernel in program.kernels]
    assert [text for text in texts if text in names] == names
    ops = {node.name for node in program.graph.nodes if node.computes}
    assert {text.partition(" = ")[0] for text in texts if " = " in text} == ops
    assert any(text.startswith("from layers_") for text in texts)
