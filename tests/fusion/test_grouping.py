import numpy as np
import pytest

import fusescope as fs
from fusescope.examples.workloads import layernorm, softmax


def f32(*shape):
    return fs.spec(shape, np.float32)


def whole(*shape):
    return np.random.default_rng(len(shape)).integers(-4, 5, shape).astype(np.float32)


def centre(x, axis):
    return x - x.max(axis=axis, keepdims=True)


def fill_rows(x):
    out = np.zeros_like(x)
    out[1:] = x[:-1] * 2
    out[0] = x[-1]
    return out


def three_outputs(x):
    top = x.max(axis=1)
    return x - top[:, None], top * 2, x + 1


# A function, its arguments' shapes, and the kinds of its kernels.
FUSED = {
    "views": (lambda x: (x + 1).reshape(8, 48)[::-1, 4:] * 2, [(16, 24)], ["elementwise"]),
    "siblings": (lambda x, y: (x + y, x - y, x * 2), [(9, 8)] * 2, ["elementwise"]),
    "sibling reductions": (lambda x: (x.sum(1), x.max(1)), [(9, 40)], ["row_reduction"]),
    "rows and their totals": (three_outputs, [(9, 40)], ["row_reduction"]),
    "middle axis": (lambda x: centre(x, 1), [(3, 50, 8)], ["column_reduction"]),
    "two axes": (lambda x: centre(x * 2, (0, 2)), [(3, 5, 20)], ["row_reduction"]),
    "groups": (
        lambda x, g: centre(x.reshape(2, 3, -1), 2).reshape(x.shape) * g,
        [(2, 12, 4, 4), (12, 1, 1)],
        ["row_reduction"],
    ),
    "by transposing": (lambda x: centre(x.T, 0).T, [(9, 40)], ["row_reduction"]),
    "tiny rows": (lambda x: centre(x, 1), [(700, 3)], ["row_reduction"]),
    "long rows": (lambda x: centre(x, 1), [(2, 70_000)], ["row_reduction"]),
    "full": (lambda x: x - x.sum(), [(30, 20)], ["row_reduction"]),
    "argmax": (lambda x: (x * 2).argmax(1) + 1, [(9, 300)], ["row_reduction"]),
    "scan": (lambda x: np.cumsum(x * 2, axis=1) - x, [(5, 3000)], ["scan"]),
    "reverse scan": (lambda x: np.cumsum(x[::-1], axis=0)[::-1] + 1, [(50, 12)], ["scan"]),
    "transpose": (lambda x, y: (x * 2).T + y, [(70, 100), (100, 70)], ["transpose"]),
    "channels last": (lambda x: x.transpose(0, 2, 3, 1) + 1, [(2, 24, 5, 8)], ["transpose"]),
    "concat": (lambda x: np.concatenate([x + 1, -x], axis=1) * 2, [(5, 8)], ["elementwise"]),
    "split": (lambda x: np.multiply(*np.split(x + 1, 2, axis=1)), [(5, 8)], ["elementwise"]),
    "stencil": (lambda x: np.diff(np.pad(x * 2, 1), axis=0), [(20, 20)], ["elementwise"]),
    "assignment": (fill_rows, [(6, 8)], ["elementwise"]),
}


@pytest.mark.parametrize("name", FUSED)
def test_each_shape_of_kernel_takes_in_its_neighbours(name, compile_here):
    function, shapes, kinds = FUSED[name]
    arguments = [whole(*shape) for shape in shapes]
    program = compile_here(function, *arguments)
    assert [kernel.kind for kernel in program.kernels] == kinds
    assert program.decisions.fused.all()
    np.testing.assert_equal(program(*arguments), function(*arguments))


def test_a_large_scan_of_a_transposed_input_has_a_kernel(compile_here):
    x = whole(600, 500)
    np.testing.assert_array_equal(compile_here(lambda x: x.T.cumsum(1), x)(x), x.T.cumsum(1))


def reason(program, producer):
    table = program.decisions
    (text,) = set(table[(table.producer == producer) & ~table.fused].reason)
    return text


def test_totals_that_other_blocks_compute_end_a_kernel():
    def function(x):
        rows = x.sum(axis=1)
        return rows.max()

    program = fs.compile(function, f32(500, 600))
    assert len(program.kernels) == 2
    assert "other blocks" in reason(program, "rows")
    assert program.decisions.bytes.tolist() == [2000]


def test_every_edge_has_a_reason_and_a_size():
    table = fs.compile(softmax, f32(64, 128)).decisions
    assert list(table.columns) == ["producer", "consumer", "fused", "reason", "bytes"]
    assert table.producer.tolist() == ["max_x", "sub", "e", "e", "sum_e"]
    assert table.bytes.tolist() == [256, 32768, 32768, 32768, 256]
    assert all(text.endswith(".") for text in table.reason)


def test_cheap_values_are_recomputed_and_costly_ones_stored():
    def spread(costly):
        def function(x, row):
            scale = np.tanh(np.sin(row) ** np.cos(row)) if costly else row + 1
            return x * scale

        return fs.compile(function, f32(8192, 4096), f32(4096))

    assert len(spread(costly=False).kernels) == 1
    assert "recomputed" in spread(costly=False).decisions.reason.iloc[0]
    assert len(spread(costly=True).kernels) == 2
    assert "recomputing it would cost" in reason(spread(costly=True), "scale")


def test_cuts_send_a_value_through_memory(compile_here):
    def marked(x):
        e = fs.cut(np.exp(x - x.max(axis=-1, keepdims=True)))
        return e / e.sum(axis=-1, keepdims=True)

    x = whole(7, 50)
    fused = compile_here(softmax, x)
    for program in (fused.with_options(cuts=["e"]), compile_here(marked, x)):
        assert len(program.kernels) == 2
        assert "you asked" in reason(program, "e")
        assert sum(k.bytes for k in program.kernels) == fused.kernels[0].bytes + 2 * x.nbytes
        np.testing.assert_allclose(program(x), softmax(x), rtol=1e-5)
    assert len(fused.kernels) == 1


def test_a_cut_of_no_node_is_refused_with_the_nearest_names():
    with pytest.raises(fs.FusescopeError, match=r"'sum_x'.*sum_e"):
        fs.compile(softmax, f32(4, 8), cuts=["sum_x"])


def test_unfused_has_a_kernel_for_each_op_that_the_user_wrote():
    assert len(fs.compile(softmax, f32(64, 128), fuse=False).kernels) == 5
    assert len(fs.compile(layernorm, f32(64, 128), f32(128), f32(128), fuse=False).kernels) == 9
    assert len(fs.compile(lambda x: x.T[1:].var(axis=0), f32(64, 128), fuse=False).kernels) == 1


def test_dead_buffers_are_reused():
    def chain(x):
        for _ in range(20):
            x = np.sin(x)
        return x

    assert fs.compile(chain, f32(1024), fuse=False)._build.plan.workspace_bytes == 2 * 4096


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: np.zeros_like(x)[i],
        lambda x, i: np.take_along_axis(x, i[:, None], axis=1).sum(),
        lambda x, i: np.add.at(x, i, 1),
        lambda x, i: x.__setitem__(i, 1),
    ],
)
@pytest.mark.parametrize("bad", [3, -4, 2**32])
def test_an_index_out_of_range_raises_and_changes_nothing(function, bad, compile_here):
    x, indices = whole(3, 3), np.array([0, bad, 1])
    with pytest.raises(IndexError, match=r"test_grouping.py.*size 3") as caught:
        compile_here(function, x, indices)(x, indices)
    assert isinstance(caught.value, fs.FusescopeError)
    np.testing.assert_array_equal(x, whole(3, 3))


def test_a_norm_follows_the_order_in_which_an_epilogue_stores_its_operand():
    def f(a, b, positions, gamma):
        h = fs.nn.gelu(a @ b).T + positions
        return layernorm(h, gamma, gamma), h

    program = fs.compile(f, f32(384, 64), f32(64, 1500), f32(1500, 384), f32(384), target="h100")
    assert [kernel.kind for kernel in program.kernels] == ["matmul", "row_reduction"]
