import numpy as np
import pytest
from ml_dtypes import bfloat16

import fusescope as fs
from fusescope.ir.dtypes import CTYPES
from fusescope.schedule import candidates
from fusescope.targets import TARGETS


def whole(*shapes, dtype=np.float32):
    """Small whole numbers, whose products are exact in any order."""
    rng = np.random.default_rng(0)
    return [rng.integers(-2, 3, shape).astype(dtype) for shape in shapes]


def assert_matches(program, function, arguments):
    np.testing.assert_equal(program(*arguments), function(*arguments))


@pytest.mark.parametrize("dtype", CTYPES, ids=str)
def test_every_dtype(dtype, compile_here):
    arguments = whole((40, 48), (48, 80), dtype=dtype)
    program = compile_here(np.matmul, *arguments, matmul="generated")
    assert [kernel.kind for kernel in program.kernels] == ["matmul"]
    np.testing.assert_array_equal(program(*arguments), np.matmul(*arguments), strict=True)


SPELLINGS = {
    "ragged": (lambda a, b: a @ b, (37, 53), (53, 131)),
    "transposed": (lambda a, b: a.T @ b.T, (72, 40), (136, 72)),
    "stored transposed": (lambda a, b: (a @ b).T + 1, (72, 40), (40, 136)),
    "batched": (lambda a, b: a @ b, (2, 1, 9, 16), (3, 16, 24)),
    "one matrix for a batch": (lambda a, b: a @ b, (3, 9, 16), (16, 24)),
    "heads": (lambda q, k: np.einsum("bshd,bthd->bhst", q, k), (2, 24, 3, 8), (2, 16, 3, 8)),
    "sliced and reversed": (lambda a, b: a[1:, 3:35] @ b[::-1, ::2], (20, 40), (32, 40)),
    "tensordot": (lambda a, b: np.tensordot(a, b, ([0, 2], [1, 0])), (4, 9, 6), (6, 4, 10)),
    "with itself": (lambda a, b: a @ a.T + b, (24, 16), (24,)),
    "with ones": (lambda a, b: np.ones((9, 16), a.dtype) @ a + b, (16, 24), (24,)),
    "matrix and vector": (lambda a, b: a @ b, (70, 96), (96,)),
    "vector and matrix": (lambda a, b: np.dot(a, b), (96,), (96, 70)),
    "empty": (lambda a, b: a @ b + 1, (5, 0), (0, 7)),
}


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize(
    ("dtype", "matmul"),
    [(np.float16, "generated"), (np.float32, "generated"), (np.float32, "library")],
)
def test_spellings_of_a_product(name, dtype, matmul, compile_here):
    function, *shapes = SPELLINGS[name]
    arguments = whole(*shapes, dtype=dtype)
    program = compile_here(function, *arguments, matmul=matmul)
    assert len(program.kernels) == 1 or matmul == "library"
    assert_matches(program, function, arguments)


def epilogue(x, w, bias, scale, residual):
    y = (x @ w + bias) * scale
    return np.maximum(y, 0).astype(np.float32) + residual, (y > 1).T, y.reshape(4, 10, 24)


def test_an_epilogue_takes_broadcasts_casts_several_outputs_and_views(compile_here):
    arguments = whole((40, 32), (32, 24), (24,), (40, 1), (40, 24), dtype=np.float16)
    program = compile_here(epilogue, *arguments, matmul="generated")
    (kernel,) = program.kernels
    assert_matches(program, epilogue, arguments)
    kinds = [step.kind for step in kernel.steps]
    assert (kinds.count("main_loop"), kinds.count("load"), kinds.count("store")) == (1, 3, 3)
    indices = {step.node: step.index for step in kernel.steps}
    # The column alone and the row alone. A GPU's ragged tile clamps both.
    assert indices["bias"] in ("out_x_inside", "v")
    assert indices["scale"] in ("out_y_inside", "out_row_inside", "j")


def test_an_epilogue_stays_with_its_product_when_a_norm_follows():
    def function(x, w, residual):
        h = np.maximum(x @ w, 0) + residual
        return fs.nn.rms_norm(h)

    product, norm = fs.compile(function, *whole((40, 32), (32, 24), (40, 24)), target="t4").kernels
    assert [step.node for step in product.steps if step.kind == "store"] == ["h"]
    assert {step.node for step in norm.steps if step.kind == "load"} == {"h"}


def test_a_bias_stays_in_the_epilogue_when_the_result_is_split():
    def function(x, w, bias):
        y = x @ w + bias
        return np.split(y, 3, axis=1)

    program = fs.compile(function, *whole((40, 32), (32, 24), (24,)), target="t4")
    assert "y" in program.kernels[0].nodes


def test_a_library_call_has_no_source_and_says_why_nothing_fuses():
    arguments = whole((40, 32), (24, 32))
    program = fs.compile(lambda x, w: np.tanh(x @ w.T), *arguments, target="cpu")
    assert [(k.kind, k.source is None) for k in program.kernels] == [
        ("library", True),
        ("elementwise", False),
    ]
    assert "library" in program.decisions.reason.item()


@pytest.mark.parametrize(
    ("dtype", "target", "precision", "instruction"),
    [
        (np.float16, "t4", "exact", "wmma.mma"),
        (bfloat16, "t4", "exact", "fma.rn.f32"),
        (bfloat16, "a100", "exact", "bf16.bf16"),
        (np.float32, "a100", "exact", "fma.rn.f32"),
        (np.float32, "a100", "fast", "tf32"),
        (np.float32, "t4", "fast", "fma.rn.f32"),
    ],
)
def test_each_target_gets_instructions_that_it_has(dtype, target, precision, instruction):
    arguments = whole((72, 96), (96, 40), dtype=dtype)
    program = fs.compile(np.matmul, *arguments, target=target, precision=precision)
    assert instruction in program.kernels[0].inspect().ptx
    report = program.check()
    assert report.ok, report


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_tile_settings_run_or_are_refused(dtype):
    arguments, ran = whole((136, 136), (136, 264), dtype=dtype), 0
    for settings in candidates("matmul", TARGETS["h100"])[::5]:
        try:
            program = fs.compile(np.matmul, *arguments, schedule={"matmul_0": settings})
        except fs.FusescopeError as error:
            assert "matmul_0 cannot run with" in str(error)
            continue
        assert settings.items() <= program.kernels[0].schedule.items()
        assert_matches(program, np.matmul, arguments)
        ran += 1
    assert ran >= 5


def test_a_tile_too_large_for_the_target_is_refused():
    schedule = {"matmul_0": {"tile_m": 128, "tile_n": 128}}
    with pytest.raises(fs.FusescopeError, match="shared memory, and t4 has 65,536"):
        fs.compile(np.matmul, *whole((256, 256), (256, 256)), target="t4", schedule=schedule)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "shapes", [[(8192, 40), (8192, 24)], [(9001, 16), (9001, 33)], [(2, 8192, 16), (8192, 16)]]
)
def test_a_deep_product_with_a_small_result_is_right_when_split(shapes, dtype, compile_here):
    def function(a, b):
        return np.maximum(np.swapaxes(a, -1, -2) @ b, 0) + 1

    rng = np.random.default_rng(0)
    arguments = [rng.integers(-1, 2, shape).astype(dtype) for shape in shapes]
    np.testing.assert_array_equal(
        compile_here(function, *arguments)(*arguments), function(*arguments)
    )


@pytest.mark.parametrize("target", ["t4", "a100", "h100"])
def test_a_weight_gradient_fills_the_device_and_keeps_its_partial_sums_wide(target):
    x = fs.spec((65_536, 128), np.float16)
    program = fs.compile(lambda x, dy: x.T @ dy * 0.5, x, x, target=target)
    product, total = program.kernels
    assert (product.kind, total.kind) == ("matmul", "column_reduction")
    assert product.grid[0] >= TARGETS[target].multiprocessors
    assert "HMMA" in product.inspect().sass
    assert [node.dtype for node in program.graph.nodes if node.op == "matmul"] == [np.float32]


@pytest.mark.parametrize(("rows", "k", "columns"), [(64, 4096, 4096), (8, 8192, 2048)])
def test_a_thin_gemm_comes_near_the_limit_of_dram(rows, k, columns):
    x, w = fs.spec((rows, k), np.float16), fs.spec((columns, k), np.float16)
    profile = fs.compile(lambda x, w: x @ w.T, x, w, target="a100").profile()
    least = 2 * (rows * k + k * columns + rows * columns)
    assert profile.table.estimated_ms.sum() < 1.5e3 * least / TARGETS["a100"].bandwidth


def test_a_thin_gemm_with_few_columns_fills_the_device():
    x, w = fs.spec((8, 3072), np.float16), fs.spec((3072, 768), np.float16)
    assert fs.compile(np.matmul, x, w, target="h100").kernels[0].grid[0] >= 132


@pytest.mark.parametrize("depth", [8192, 8200, 10_000])
def test_a_split_product_keeps_its_asynchronous_copies(depth):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-1, 2, shape).astype(np.float16) for shape in [(32, depth), (depth, 32)])
    program = fs.compile(np.matmul, a, b, target="h100")
    assert len(program.kernels) == 2
    assert "copy_async" in program.kernels[0].source
    np.testing.assert_array_equal(program(a, b), a @ b)


def test_a_product_that_fills_the_device_and_a_convolution_are_not_split():
    wide = fs.compile(np.matmul, fs.spec((1024, 8192)), fs.spec((8192, 1024)), target="h100")
    x, w = fs.spec((1, 1024, 7, 7)), fs.spec((64, 1024, 3, 3))
    convolution = fs.compile(lambda x, w: fs.nn.conv2d(x, w, padding=1), x, w, target="h100")
    assert len(wide.kernels) == len(convolution.kernels) == 1


def projections(x, wq, wk, wv, *biases):
    q, k, v = (x @ w.T + b for w, b in zip((wq, wk, wv), biases, strict=True))
    return np.concatenate([q[::-1], k[::-1], v[::-1]], 1).sum(0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_matmuls_of_one_input_are_joined(dtype, compile_here):
    shapes = (50, 24), (72, 24), (8, 24), (40, 24), 72, 8, 40
    arguments = whole(*shapes, dtype=dtype)
    program = compile_here(projections, *arguments)
    assert_matches(program, projections, arguments)
    if program._build.plan.target.is_gpu:
        joined, _ = program.kernels
        assert joined.source.count("copy_async(&") == 1 + 3


@pytest.mark.parametrize("k", [64, 8200])
def test_joined_weights_may_lie_by_rows_and_be_split_along_k(k):
    def function(x, a, b):
        return (x @ a).max(1) - (x @ b).min(1)

    arguments = [each // 2 for each in whole((2, 20, k), (k, 24), (k, 24))]
    program = fs.compile(function, *arguments)
    assert [kernel.kind for kernel in program.kernels].count("matmul") == 1
    assert_matches(program, function, arguments)
    assert program.check().ok


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, b: (x @ a, x @ b),
        lambda x, a, b: np.maximum(x @ a, 0).sum() + (x @ b).sum(),
        lambda x, a, b: (x @ a).sum() + (x @ b.T).sum(),
        lambda x, a, b: (x @ a).sum() + (x @ (b + 1)).sum(),
    ],
)
def test_matmuls_that_would_lose_by_it_are_not_joined(function):
    program = fs.compile(function, *whole((32, 32), (32, 32), (32, 32)))
    assert [kernel.kind for kernel in program.kernels].count("matmul") == 2


@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize(("dtype", "precision"), [(bfloat16, "exact"), (np.float32, "fast")])
def test_tensor_cores_meet_no_bank_conflict_and_store_whole_sectors(layout, dtype, precision):
    def function(a, b):
        return (a.T if layout[0] == "t" else a) @ (b.T if layout[1] == "t" else b)

    arguments = whole((128, 128), (128, 128), dtype=dtype)
    program = fs.compile(function, *arguments, precision=precision, target="a100")
    row = program.profile().table.iloc[0]
    assert row.shared_wavefronts == row.ideal_shared_wavefronts
    assert row.load_sectors + row.store_sectors == row.ideal_sectors
    assert "ldmatrix" in program.kernels[0].inspect().ptx or layout == "tn"
    assert program.check().ok


def test_tiles_are_ordered_so_that_l2_serves_a_large_weight():
    x, w = fs.spec((8192, 4096), bfloat16), fs.spec((128_256, 4096), bfloat16)
    program = fs.compile(lambda x, w: x @ w.T, x, w, target="h100")
    sweeps = (program.profile().table.dram_bytes[0] - 2 * 8192 * 128_256) / (2 * 4096 * 128_256)
    assert sweeps < 8  # one for each of the 64 rows of tiles, in row-major order


def test_bands_of_tiles_cover_the_result():
    arguments = whole((760, 256), (256, 200), dtype=np.float16)
    schedule = {"matmul_0": {"tile_m": 32, "tile_n": 64}}
    target = fs.target("a100", l2_bytes=1 << 16)
    program = fs.compile(np.matmul, *arguments, target=target, schedule=schedule)
    assert "a band of 8 rows" in program.kernels[0].steps[2].why
    assert_matches(program, np.matmul, arguments)


def test_a_gemm_that_was_generated_for_other_tiles_is_refused_as_an_edit():
    arguments = whole((256, 64), (64, 256), dtype=np.float16)
    program = fs.compile(np.matmul, *arguments)
    (other,) = program.with_options(schedule={"matmul_0": {"tile_m": 128}}).kernels
    with pytest.raises(fs.FusescopeError, match=r"for tiles of 128 x 32 .* Pass grid="):
        program.edit("matmul_0", other.source)
    edited = program.edit("matmul_0", other.source, other.grid, other.block, 40_000)
    assert_matches(edited, np.matmul, arguments)


def gated(x, gate, up):
    return np.maximum(x @ gate.T, 0) * (x @ up)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_gate_and_its_up_projection_are_one_kernel(dtype, compile_here):
    arguments = whole((50, 24), (72, 24), (24, 72), dtype=dtype)
    program = compile_here(gated, *arguments)
    assert len(program.kernels) == 1 or not program._build.plan.target.is_gpu
    assert_matches(program, gated, arguments)


@pytest.mark.parametrize("target", ["t4", "h100"])
def test_twin_matmuls_pass_the_checks_at_odd_sizes(target):
    arguments = whole((67, 35), (37, 35), (35, 37), dtype=np.float16)
    program = fs.compile(gated, *arguments, target=target)
    assert len(program.kernels) == 1
    assert program.check().ok


WGMMA = {
    "plain": (lambda a, b: a @ b, (136, 200), (200, 264)),
    "transposed": (lambda a, b: np.maximum(a.T @ b.T, 0), (72, 80), (136, 72)),
    "ragged": (lambda a, b: (a @ b).T + 1, (67, 53), (53, 131)),
    "twins": (gated, (70, 24), (72, 24), (24, 72)),
}


@pytest.mark.parametrize("name", WGMMA)
def test_wgmma_is_a_setting_on_hopper(name):
    function, *shapes = WGMMA[name]
    arguments = whole(*shapes, dtype=np.float16)
    (usual,) = (program := fs.compile(function, *arguments, target="h100")).kernels
    assert usual.schedule["wgmma"] is False and "wgmma" not in usual.source
    program = program.with_options(schedule={usual.name: {"wgmma": True}})
    assert "HGMMA" in program.kernels[0].inspect().sass
    assert_matches(program, function, arguments)
    report = program.check()
    assert report.ok, report


@pytest.mark.parametrize(("target", "dtype"), [("a100", np.float16), ("h100", np.float32)])
def test_wgmma_is_refused_where_it_cannot_run(target, dtype):
    arguments, schedule = whole((64, 64), (64, 64), dtype=dtype), {"matmul_0": {"wgmma": True}}
    with pytest.raises(fs.FusescopeError, match="wgmma"):
        fs.compile(np.matmul, *arguments, target=target, schedule=schedule)


def test_a_kernel_with_wgmma_is_exported_as_compiled_for_sm_90a(tmp_path):
    arguments, schedule = whole((64, 64), (64, 64), dtype=np.float16), {"wgmma": True}
    program = fs.compile(np.matmul, *arguments, target="h100", schedule={"matmul_0": schedule})
    assert "matmul_0.cubin" in {path.name for path in program.export(tmp_path / "out")}
