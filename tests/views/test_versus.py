"""Pairing two programs' kernels, and marking the differences in their code."""

import json

import numpy as np

import fusescope as fs
from fusescope.views.alignment import alignment
from fusescope.views.profiles import Profiles
from fusescope.views.versus import Side, Versus
from views.programs import centred_twice, chain, compiled, softmax


def versus(a, b):
    return Versus(*(Side(name, Profiles(x._build)) for name, x in (("a", a), ("b", b))))


def titles(a, b):
    both = versus(a, b)
    return [
        [
            sorted(side.kernels[k].title for k in own)
            for side, own in zip(both.sides, x, strict=True)
        ]
        for x in both.pairs
    ]


def marked(a, b):
    """Each row that differs, as its kind and the marked words of each side."""
    launches = [each._build.plan.launches[0] for each in (a, b)]
    lines = [each.source.split("\n") for each in launches]
    return [
        (
            row.change,
            *(
                [text[n - 1][i:j] for i, j in spans]
                for text, n, spans in zip(lines, row[:2], row[3:], strict=True)
            ),
        )
        for row in alignment(*launches)["body"]
        if row.change != "none"
    ]


def test_a_fused_kernel_is_paired_with_all_its_parts():
    assert titles(compiled(centred_twice), compiled(centred_twice, fuse=False)) == [
        [["sum"], ["sum"]],
        [["subtract + multiply + sum"], ["multiply", "subtract", "subtract", "sum"]],
    ]


def test_layers_are_paired_once_and_every_launch_is_in_one_pair():
    fused = chain(100)
    programs = fused, fused.with_options(fuse=False)
    both = versus(*programs)
    assert len(both.pairs) <= 4 < len(fused.kernels)
    for side, program in enumerate(programs):
        positions = [k for pair in both.pairs for own in pair[side].values() for k in own]
        assert sorted(positions) == list(range(len(program.kernels)))
        moved = [
            x["bytes"]["values"][side] for x in both.answer("pair_outline")["figures"]["pairs"]
        ]
        assert sum(moved) == sum(kernel.bytes for kernel in program.kernels)


def test_two_formulations_pair_by_what_their_kernels_do():
    def one(x, w):
        return np.tanh(x @ w), np.cumsum(w[:5], 1)

    def other(x, w):
        return np.sort(x[:3]), np.cumsum(w[:5] * 2, 1), np.exp(x @ w)

    specs = fs.spec((128, 256)), fs.spec((256, 512))
    found = titles(*(fs.compile(each, *specs, target="h100") for each in (one, other)))
    assert sorted(found) == [
        [[], ["sort"]],
        [["cumsum"], ["multiply + cumsum"]],
        [["matmul + tanh"], ["matmul + exp"]],
    ]


def test_an_edit_is_marked_word_by_word():
    program = compiled()
    (kernel,) = program.kernels
    edited = program.edit(kernel.name, kernel.source.replace("expf(sub)", "__expf(sub)"))
    assert marked(program, edited) == [("code", ["expf"], ["__expf"])]


def test_another_name_is_told_from_another_operand():
    program = compiled()
    (kernel,) = program.kernels
    source = kernel.source.replace("max_x", "peak").replace("e[j][v] / sum_e", "e[v][j] / sum_e")
    rows = marked(program, program.edit(kernel.name, source))
    assert [row[0] for row in rows] == ["names"] * 4 + ["code"]


def test_unrelated_kernels_are_not_marked():
    a, b = compiled(softmax), compiled(lambda x: x @ x.T)
    assert versus(a, b).answer("pair_alignment/0/0")["body"] is None


def test_programs_with_no_kernel_or_a_library_call_have_every_view():
    empty = compiled(x=fs.spec((0, 4)), target="cpu")
    library = compiled(lambda x: x @ x.T, matmul="library")
    for pair in [(empty, empty), (empty, library), (library, library)]:
        both = versus(*pair)
        views = [both.answer(key) for key in both.all_keys()]
        assert '"error"' not in json.dumps(views, allow_nan=False)
    rows = {each.name: each for each in both.figures()}
    assert "fixed share" in rows["estimated_ms"].basis
    assert rows["instructions"].values == [None, None]
