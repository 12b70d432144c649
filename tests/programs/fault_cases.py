"""Small programs that a naive translation to C gets wrong, one for each kind of fault.

`build()` returns `(function, arguments)` with fresh arguments: some cases depend on their strides
and some write to them. The right answer is `(reference or function)(*arguments)` under NumPy.
A tolerance of None means the default for the output's dtype.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16


@dataclass(frozen=True)
class Case:
    name: str
    kind: str
    build: Callable
    reference: Callable | None = None
    rtol: float | None = None
    atol: float | None = None


CASES = []


def case(kind, reference=None, rtol=None, atol=None):
    def register(build):
        CASES.append(Case(build.__name__, kind, build, reference, rtol, atol))
        return build

    return register


f16, f32, f64 = np.float16, np.float32, np.float64
inf, nan = np.inf, np.nan


def normal(seed, shape, dtype=f32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def whole(seed, shape, low=-9, high=10, dtype=f32):
    """Small whole numbers: their sums are exact in any order."""
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


# Special values


@case(kind="nan-propagation")
def relu_and_clip_keep_nan():
    def fn(x, y):
        return np.maximum(x, 0), np.minimum(x, y), np.clip(x, -1, 6)

    return fn, [np.array([nan, -3, 2, 9, nan], f32), np.array([1, nan, 5, nan, nan], f32)]


@case(kind="softmax-neg-inf")
def softmax_of_mostly_masked_rows():
    def fn(x):
        e = np.exp(x - x.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    x = normal(1, (4, 2050))
    x[0, :1900] = -inf
    x[1, :-1] = -inf
    x[2, :] = -inf
    x[3, 100:] = -inf
    return fn, [x]


@case(kind="signed-zero")
def reciprocal_sees_sign_of_zero():
    def fn(x):
        return 1 / -x, 1 / (x + 0.0), 1 / (x * 0.0), 1 / np.abs(x)

    return fn, [np.array([0.0, -0.0, 4, -4], f32)]


@case(kind="subnormal", rtol=0, atol=0)
def subnormal_constant_survives():
    def fn(x):
        y = x * 1e-40
        return y, y > 0

    return fn, [np.array([1, 2, -4, 1024, 0], f32)]


@case(kind="argmax-ties-nan")
def argmax_takes_first_tie_or_first_nan():
    def fn(x):
        return x.argmax(axis=1)

    x = whole(2, (4, 1500))
    x[0, [37, 64, 1024, 1499]] = 50
    x[1, [700, 1280]] = nan
    x[1, 3] = inf
    x[2, :] = -inf
    x[3, :] = 7
    return fn, [x]


# Operators whose C spelling means something else


@case(kind="floor-div-remainder")
def integer_division_rounds_down():
    def fn(a, b):
        return a // b, a % b, a // 4, a % 8

    return fn, [
        np.array([-7, 7, -7, 7, -8, -1], np.int32),
        np.array([2, -2, -2, 2, 4, 5], np.int32),
    ]


@case(kind="int-div-zero")
def integer_division_never_traps():
    def fn(a, b):
        return a // b, a % b

    return fn, [np.array([5, -5, 0, -(2**31), 9], np.int32), np.array([0, 0, 0, -1, 2], np.int32)]


@case(kind="pow-edges")
def integer_power_is_exact():
    def fn(a, b):
        return a**b, a**2

    return fn, [
        np.array([3, -7, 0, 987654321, -1], np.int64),
        np.array([39, 21, 0, 2, 2**53 + 1], np.int64),
    ]


@case(kind="cast-to-bool")
def any_nonzero_float_is_true():
    def fn(x):
        flags = x.astype(bool)
        return flags, flags.astype(np.int32)

    return fn, [np.array([0.25, -0.75, 256, 2, nan, inf, 1e-30, 0.0, -0.0], f32)]


@case(kind="bool-arithmetic")
def bool_sum_is_or_and_invert_is_not():
    def fn(a, b):
        return (a + b).astype(np.int32), (~a).astype(np.int32), (a + b) == a

    return fn, [np.array([True, True, False, False]), np.array([True, False, True, False])]


@case(kind="small-int-wraparound")
def uint8_wraps_before_next_step():
    def fn(a, b):
        return (a + b) // 2, (a - b).astype(f32), -a > 100

    return fn, [np.array([200, 255, 3, 0], np.uint8), np.array([100, 255, 5, 1], np.uint8)]


# Types and constants


@case(kind="scalar-promotion")
def python_scalars_take_the_array_type():
    def fn(x, n):
        return x == 0.1, x > 0.3, x * 2.5, n / 2, n * 0.5

    return fn, [np.array([0.1, 0.3, 0.7], f32), np.array([1, -3, 2**24 + 1], np.int32)]


@case(kind="float-literal")
def non_finite_and_whole_constants():
    def fn(x, h):
        return (
            np.where(x > 0, inf, x),
            np.where(x < 0, nan, x),
            np.where(h > 0, h, -inf),
            x * 3.0 - -2.0,
        )

    return fn, [np.array([-1, 0, 2], f32), np.array([-1, 0, 2], f16)]


@case(kind="int64-literal")
def constants_keep_all_64_bits():
    def fn(x, s):
        return x + (2**53 + 1), np.maximum(x, -(2**63)), 1 << s

    return fn, [np.array([0, -2, 2**40, -(2**63)], np.int64), np.array([0, 31, 32, 62], np.int64)]


# Precision


def wide_column_totals(x):
    x = x.astype(f64)
    return x.sum(axis=0).astype(f16), (x * 64).mean(axis=0).astype(f16)


@case(kind="half-accumulation", reference=wide_column_totals)
def half_sum_does_not_stall_or_overflow():
    def fn(x):
        return x.sum(axis=0), (x * 64).mean(axis=0)

    return fn, [np.random.default_rng(3).uniform(0.5, 1, (9000, 6)).astype(f16)]


@case(kind="dropped-cast", rtol=0, atol=0)
def cast_round_trip_rounds():
    def fn(x):
        return x - x.astype(f16).astype(f32), x.astype(bfloat16).astype(f32)

    return fn, [normal(4, 67) * 100]


@case(kind="dropped-rounding")
def half_addition_absorbs_small_term():
    def fn(big, small):
        return (big + small) - big

    return fn, [np.array([2048, 4096, 1024], f16), np.array([0.75, 1.5, 0.25], f16)]


@case(
    kind="variance-cancellation",
    reference=lambda x: x.astype(f64).var(axis=-1).astype(f32),
    rtol=1e-2,
    atol=0,
)
def variance_far_from_zero():
    def fn(x):
        return x.var(axis=-1)

    return fn, [normal(5, (6, 700)) + 10_000]


@case(kind="activation-overflow", rtol=1e-5, atol=0)
def tanh_and_sigmoid_saturate():
    def fn(x):
        return np.tanh(x), 1 / (1 + np.exp(-x))

    return fn, [np.array([-inf, -5000, -200, -20, -1e-6, 0, 1e-6, 20, 60, 200, 5000, inf], f32)]


@case(kind="fma-contraction")
def scaled_row_minus_its_maximum():
    def fn(x):
        s = x * 3.3e12
        return np.exp(s - s.max(axis=1, keepdims=True))

    return fn, [normal(6, (16, 33))]


# Shapes and indexing


@case(kind="empty-tensor")
def reductions_over_an_empty_axis():
    def fn(x):
        return x * 2, x.sum(axis=1) + 3, x.prod(axis=1), x.sum(axis=0)

    return fn, [np.zeros((5, 0), f32)]


@case(kind="zero-dim")
def rank_zero_in_and_out():
    def fn(s, x):
        total = (x * s).sum()
        return s + 1, s.sum(), total, total.reshape(1), x - total

    return fn, [np.array(3, f32), whole(7, (4, 5))]


@case(kind="size-one-broadcast")
def each_output_keeps_its_own_shape():
    def fn(column, row, single):
        doubled = column * 2
        return doubled, doubled + row, single - 1, (doubled + row * single).sum(axis=1)

    return fn, [whole(8, (3, 1)), whole(9, 5), np.array([[4]], f32)]


@case(kind="negative-step-axis")
def backward_slices_and_negative_axes():
    def fn(x):
        return x[::-1, 5:0:-2] + 1, x[-2::-3], x[:, ::-1].sum(axis=-2)

    return fn, [whole(10, (8, 7, 3))]


@case(kind="strided-misaligned")
def rows_start_off_a_vector_boundary():
    def fn(x, shifted, every_other):
        return x[:, 1:] + x[:, :-1] * shifted - every_other

    return fn, [whole(11, (8, 1025)), whole(12, 1025)[1:], whole(13, (8, 2048))[:, ::2]]


@case(kind="reshape-after-transpose")
def reshape_follows_logical_order():
    def fn(x, y):
        return (x + 1).T.reshape(4, 6) * y

    return fn, [np.arange(24, dtype=f32).reshape(4, 6), whole(14, (4, 6), 1)]


@case(kind="square-wrong-axis")
def row_means_broadcast_along_columns():
    def fn(x):
        return x - x.mean(axis=1), x - x.mean(axis=1, keepdims=True)

    return fn, [whole(15, (64, 64))]


@case(kind="padding-value")
def padding_is_added_after_the_producer():
    def fn(x):
        p = np.pad(x - 20, 1)
        pooled = p.reshape(4, 2, 5, 2).max(axis=(1, 3))
        return pooled, p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]

    return fn, [whole(16, (6, 8))]


@case(kind="negative-gather")
def negative_rows_count_from_the_end():
    def fn(table, rows):
        return table[rows] * 2, np.take(table, rows, axis=1)

    return fn, [whole(17, (6, 9)), np.array([-1, 0, -6, 5, -3], np.int32)]


@case(kind="duplicate-scatter")
def repeated_indices_add_up_or_last_wins():
    def fn(base, where, values):
        added, assigned = base.copy(), base.copy()
        np.add.at(added, where, values)
        assigned[where] = values
        return added, assigned

    return fn, [whole(18, 9), whole(19, 5000, 0, 7, np.int64), whole(20, 5000, 1, 1000)]


# Graph structure and memory


@case(kind="fusion-cycle")
def skip_connection_around_a_matmul():
    def fn(x, w):
        a = x + 1
        return a, a * (a @ w) + a.sum(axis=0)

    return fn, [whole(21, (40, 24)), whole(22, (24, 24))]


@case(kind="output-alias")
def outputs_repeat_and_pass_through():
    """The last output must not share memory with the input."""

    def fn(x):
        y = x * 2
        return y, x, y, x * 1

    return fn, [whole(23, (3, 11))]


@case(kind="in-place")
def shift_an_argument_down_one_row():
    def fn(x):
        before = x * 2
        x[1:] = x[:-1]
        return x, before + x

    return fn, [whole(24, (700, 600))]


@case(kind="stale-cache")
def look_alike_stages_are_different_kernels():
    def fn(a, b, w):
        first = (a * b - a) * -1
        c, d = first @ w, b @ w
        second = (c * d - d) * -1
        e, f = second @ w, a @ w
        return (e * f - e) * -2

    return fn, [whole(seed, (6, 6), -3, 4, f64) for seed in (25, 26, 27)]


# Limits of the device and of the compiler


@case(kind="int32-index")
def gather_from_a_huge_broadcast():
    """The view has more than 2**31 elements and takes no memory."""

    def fn(x, rows, columns):
        return np.broadcast_to(x, (47_000, 47_000))[rows, columns]

    rows = np.array([0, 45_690, 45_692, 46_500, 46_999], np.int32)
    columns = np.array([7, 46_999, 12, 30_001, 46_999], np.int32)
    return fn, [whole(28, 47_000, 0, 256, np.uint8), rows, columns]


@case(kind="grid-limit")
def more_rows_than_grid_y_allows():
    def fn(x, tall):
        return x - x.max(axis=1, keepdims=True), tall.T + 1

    return fn, [whole(29, (70_001, 5)), whole(30, (32 * 65_536 + 3, 2), 0, 200, np.uint8)]


@case(kind="parameter-limit")
def concatenate_six_hundred_inputs():
    def fn(*parts):
        return np.concatenate(parts) * 2

    return fn, [np.full(1 + i % 3, i, f32) for i in range(600)]


@case(kind="exponential-compile")
def sixty_stacked_diamonds():
    def fn(x):
        for _ in range(60):
            x = (x >> 3) ^ (x * 5)
        return x

    return fn, [whole(31, 50, 1, 2**31, np.uint32)]


@case(kind="deep-chain")
def three_thousand_steps_in_a_row():
    def fn(x):
        for step in range(1500):
            x = (x * 3) ^ (step % 131)  # unfused, more distinct kernels than one batch holds
        return x

    return fn, [whole(32, 17, 0, 2**31, np.uint32)]


@case(kind="identifier")
def names_reserved_in_cuda():
    def double(float, new, threadIdx, expf, σ):
        register = float * new
        return register + threadIdx - np.exp(expf * 0) * σ

    return double, [whole(seed, 9) for seed in range(33, 38)]
