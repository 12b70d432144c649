"""Seeded random NumPy programs whose results are known to the bit.

A line is kept only if NumPy's result does not depend on anything that fusescope leaves open: the
order of a sum, the sign of a NaN or of a tie between zeros, a float cast out of range. So any
difference is a fault. Run this file for a long sweep:

    python tests/programs/random_programs.py FIRST_SEED COUNT
"""

import random
import sys
import traceback
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16, finfo

import fusescope as fs

FLOATS = ["float16", "bfloat16", "float32", "float32", "float32", "float64"]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
DTYPES = [*FLOATS, *FLOATS, *INTEGERS, "bool"]
SIZES = [1, 1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 8, 12, 16, 17, 32, 33, 64]
LARGE_SHAPES = [
    (3, 1000),
    (5, 1027),
    (3, 33_001),
    (2, 4096),
    (3, 4100),
    (130, 68),
    (2, 40, 48),
    (2500, 36),
    (140_003,),
]
SPECIALS = [np.nan, np.inf, -np.inf, -0.0, 0.5, -1.5, 1e-40, 6e-8, 65504.0, 3e38]
NAMESPACE = {"np": np, "bfloat16": bfloat16, "cut": fs.cut}
LARGEST = 400_000
OPTIONS = [
    *[{"target": "h100"}] * 4,
    {"target": "t4"},
    {"target": "h100", "fuse": False, "matmul": "library"},
    *[{"target": "cpu", "matmul": "generated"}] * 2,
    {"target": "cpu"},
    {"target": "cpu", "fuse": False},
]


@dataclass
class RandomProgram:
    text: str
    make_args: object
    options: dict

    @property
    def function(self):
        namespace = dict(NAMESPACE)
        exec(self.text, namespace)
        return namespace["generated"]


def is_float(x):
    return x.dtype.name in FLOATS


def wide(x):
    return np.asarray(x).astype(np.float64)


def has_both_zeros(*arrays):
    signs = np.concatenate([np.signbit(x[x == 0]) for x in map(wide, arrays)])
    return signs.any() and not signs.all()


def adds_exactly(x, axis=None, dtype=None):
    """Whole numbers whose partial sums all fit the significand, in any order."""
    if not is_float(x):
        return True
    finite = np.nan_to_num(wide(x), nan=0, posinf=0, neginf=0)
    limit = 2.0 ** finfo(dtype or x.dtype).nmant
    return (finite == np.rint(finite)).all() and (np.abs(finite).sum(axis) <= limit).all()


def multiplies_exactly(x, axis):
    if not is_float(x):
        return True
    magnitudes = np.maximum(np.abs(wide(x)), 1)
    return (wide(x) == np.rint(wide(x))).all() and (magnitudes.prod(axis) <= 128).all()


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(seed)
        self.values, self.inputs, self.lines = {}, {}, []

    def pick(self, *choices):
        return self.random.choice(choices)

    def shape(self):
        if self.random.random() < 0.12:
            return self.pick(*LARGE_SHAPES)
        shape = [self.pick(*SIZES) for _ in range(self.pick(0, 1, 1, 2, 2, 2, 3, 3, 4))]
        if shape and self.random.random() < 0.04:
            shape[self.random.randrange(len(shape))] = 0
        return tuple(shape) if np.prod(shape) < 40_000 else tuple(shape[:2])

    def new_input(self, shape, dtype, low=-3, high=4):
        data = np.asarray(self.rng.integers(low, high, shape)).astype(dtype)
        if (low, high) == (-3, 4) and data.size and self.random.random() < 0.3:
            extremes = SPECIALS if dtype in FLOATS else [True]
            if dtype in INTEGERS:
                extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max]
            for _ in range(3):
                data.flat[self.random.randrange(data.size)] = self.pick(*extremes)
        name = f"a{len(self.inputs)}"
        self.inputs[name], self.values[name] = data, data.copy()
        return name

    def value(self):
        names = list(self.values)
        name = self.pick(*names[-2:]) if self.random.random() < 0.65 else self.pick(*names)
        return name, self.values[name]

    def fitting(self, x):
        return [name for name, y in self.values.items() if broadcasts(y.shape, x.shape)]

    def alike(self, x):
        return [name for name, y in self.values.items() if y.shape == x.shape]

    def partner(self, x):
        """Something that broadcasts with x."""
        if self.random.random() < 0.7:
            return self.pick(*self.fitting(x))
        shape = [self.pick(n, n, 1) for n in x.shape][self.random.randint(0, x.ndim) :]
        return self.new_input(tuple(shape), self.pick(x.dtype.name, x.dtype.name, *DTYPES[:8]))

    def axis(self, x):
        return self.random.randrange(-x.ndim, x.ndim)

    def slices(self, x):
        def bound(n):
            return self.pick("", "", self.random.randint(-n - 1, n + 1), n // 2)

        steps = ("", "", "", "", -1, 2, -2, 3)
        parts = [f"{bound(n)}:{bound(n)}:{self.pick(*steps)}" for n in x.shape]
        return ", ".join(part if self.random.random() < 0.6 else ":" for part in parts) or "..."

    def indices(self, x, axis, shape):
        size = x.shape[axis]
        return self.new_input(shape, self.pick("int32", "int64"), -size, size)

    # Each of these returns an expression, statements that end by setting `{new}`, or None.

    def unary(self, name, x):
        calls = ["np.abs", "np.sqrt", "np.floor", "np.rint", "np.isnan", "np.square", "-", "~"]
        return f"{self.pick(*calls, 'np.logical_not', 'np.isfinite', 'np.sign')}({name})"

    def binary(self, name, x):
        other = self.partner(x) if self.random.random() < 0.75 else self.pick(2, 3, 1, 0, 0.5, 4.0)
        a, b = self.pick((name, other), (other, name))
        symbols = [
            "+",
            "+",
            "-",
            "-",
            "*",
            "*",
            "/",
            "//",
            "%",
            "<",
            "==",
            ">=",
            "&",
            "^",
            "<<",
            ">>",
        ]
        if self.random.random() < 0.85:
            return f"{a} {self.pick(*symbols)} {b}"
        if not has_both_zeros(x, self.values.get(other, other)):
            return f"np.{self.pick('maximum', 'minimum')}({a}, {b})"

    def where(self, name, x):
        return f"np.where({self.partner(x)} > 0, {name}, {self.partner(x)})"

    def cast(self, name, x):
        dtype = self.pick(*DTYPES)
        if dtype in INTEGERS and is_float(x) and not ((wide(x) >= 0) & (wide(x) < 127)).all():
            return None
        return f"{name}.astype({dtype!r})"

    def reshape(self, name, x):
        sizes, left = [], x.size
        for _ in range(self.pick(0, 1, 1, 2, 3)):
            sizes.append(self.pick(*(n for n in range(1, 130) if left % n == 0)))
            left //= sizes[-1]
        sizes.insert(self.random.randint(0, len(sizes)), left)
        return f"{name}.reshape({sizes})"

    def transpose(self, name, x):
        return f"{name}.transpose({self.random.sample(range(x.ndim), x.ndim)})"

    def slice(self, name, x):
        return f"{name}[{self.slices(x)}]"

    def broadcast(self, name, x):
        shape = (self.pick(1, 3, 4), *(self.pick(1, 4, 5) if n == 1 else n for n in x.shape))
        return f"np.broadcast_to({name}, {shape})"

    def window(self, name, x):
        return (
            f"np.lib.stride_tricks.sliding_window_view({name}, {self.pick(2, 3)}, {self.axis(x)})"
        )

    def concat(self, name, x):
        alike = self.alike(x)
        parts = ", ".join([name, *(self.pick(*alike) for _ in range(self.pick(1, 1, 2, 3)))])
        return f"np.{self.pick('concatenate', 'stack')}([{parts}], axis={self.axis(x)})"

    def pad(self, name, x):
        widths = [(self.pick(0, 0, 1, 4), self.pick(0, 0, 2, 4)) for _ in x.shape]
        return f"np.pad({name}, {widths}, constant_values={self.pick(0, 1)})"

    def roll(self, name, x):
        return f"np.roll({name}, {self.pick(1, -2, 4)}, {self.axis(x)})"

    def reduction(self, name, x, keepdims=None):
        axes = tuple(self.random.sample(range(x.ndim), self.random.randint(min(1, x.ndim), x.ndim)))
        axes = self.pick(axes, (x.ndim - 1,), axes[:1])
        op = self.pick("sum", "sum", "sum", "max", "max", "min", "prod", "any", "all", "argmax")
        exact = {
            # A sum of bfloat16 starts from its first element, and of other dtypes from 0.0.
            "sum": lambda: (
                adds_exactly(x, axes) and (x.dtype != bfloat16 or not has_both_zeros(x, [0]))
            ),
            "prod": lambda: multiplies_exactly(x, axes),
            "max": lambda: not has_both_zeros(x),
            "min": lambda: not has_both_zeros(x),
        }
        if op == "argmax":
            op, axes = self.pick("argmax", "argmin"), self.pick(None, *axes)
        if exact.get(op, lambda: True)():
            return f"{name}.{op}(axis={axes}, keepdims={keepdims or self.pick(True, False)})"

    def normalise(self, name, x):
        total = self.reduction(name, x, keepdims=True)
        return total and f"{self.pick(name, self.partner(x))} {self.pick('-', '*', '+')} {total}"

    def scan(self, name, x):
        axis = self.axis(x)
        if self.random.random() < 0.2:
            return f"np.cumprod({name}, {axis})" if multiplies_exactly(x, axis) else None
        return f"np.cumsum({name}, {axis})" if adds_exactly(x, axis) else None

    def gather(self, name, x):
        axis = self.axis(x) % x.ndim
        if self.random.random() < 0.5:
            index = self.indices(x, axis, self.pick((3,), (8,), (2, 4), ()))
            return f"np.take({name}, {index}, axis={axis})"
        shape = (*x.shape[:axis], self.pick(1, 4), *x.shape[axis + 1 :])
        return f"np.take_along_axis({name}, {self.indices(x, axis, shape)}, {axis})"

    def update(self, name, x):
        where, other = self.slices(x), self.partner(x)
        if self.values[other].dtype == x.dtype:
            values = self.pick(f"np.broadcast_to({other}, {x.shape})[{where}]", 1)
            return f"{{new}} = {name}.copy(); {{new}}[{where}] {self.pick('=', '+=')} {values}"

    def scatter(self, name, x):
        axis, count = self.axis(x) % x.ndim, self.pick(3, 8, 40)
        place = f"({'slice(None), ' * axis}{self.indices(x, axis, (count,))},)"
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        if np.prod(shape) > LARGEST:
            return None
        values = self.new_input(shape, x.dtype.name, 0, 3)
        if self.random.random() < 0.5:
            return f"{{new}} = {name}.copy(); {{new}}[{place}] = {values}"
        if not is_float(x) or ((np.abs(wide(x)) < 40).all() and (wide(x) % 1 == 0).all()):
            return f"{{new}} = {name}.copy(); np.add.at({{new}}, {place}, {values})"

    def matmul(self, name, x):
        if x.ndim and x.shape[-1] < 70 and adds_exactly(x, -1) and adds_exactly(x * 3, -1):
            shape = (x.shape[-1], self.pick(1, 3, 8, 20))
            weights = self.new_input(shape, x.dtype.name, 1, 4)
            # Adding zero hides whether a sum of negative zeros kept its sign.
            product = self.pick(f"{name} @ {weights}", f"({weights}.T @ {name}[..., None])")
            return f"{product} + {name}.dtype.type(0)"

    def cut(self, name, x):
        return f"cut({name})"

    KINDS = (
        *[binary] * 7, *[reduction, normalise] * 3, *[reshape, transpose, slice, unary] * 2,
        where, cast, broadcast, window, concat, pad, roll, scan, gather, update, scatter, matmul,
        cut,
    )  # fmt: skip

    def step(self):
        new, saved = f"t{len(self.lines)}", (dict(self.values), dict(self.inputs))
        try:
            text = self.pick(*self.KINDS)(self, *self.value())
            if text:
                line = text.format(new=new) if "{new}" in text else f"{new} = {text}"
                scope = {**NAMESPACE, **self.values}
                exec(line, scope)
                result = np.asarray(scope[new])
                if result.size <= LARGEST and result.ndim <= 6 and result.dtype.name in DTYPES:
                    self.values[new] = scope[new]
                    self.lines.append(line)
                    return
        except (ValueError, TypeError, IndexError, OverflowError):
            pass  # NumPy refuses this line, so it is no test
        self.values, self.inputs = saved


def broadcasts(shape, to):
    return len(shape) <= len(to) and all(
        a in (1, b) for a, b in zip(shape[::-1], to[::-1], strict=False)
    )


def random_program(seed):
    generator = Generator(seed)
    with np.errstate(all="ignore"):
        generator.new_input(generator.shape(), generator.pick(*DTYPES))
        wanted = generator.pick(2, 4, 6, 8, 12, 16)
        while len(generator.lines) < wanted:
            generator.step()
    names = [f"t{k}" for k in range(wanted)]
    outputs = [names[-1], *generator.random.sample(names, generator.pick(0, 0, 1, 2))]
    lines = [f"def generated({', '.join(generator.inputs)}):", *generator.lines]
    text = "\n    ".join([*lines, f"return {', '.join(outputs)},"])
    options = OPTIONS[seed % len(OPTIONS)]
    return RandomProgram(text, lambda: [x.copy() for x in generator.inputs.values()], options)


def assert_same_bits(got, want):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if is_float(want):
        got, want = wide(got), wide(want)
        np.testing.assert_array_equal(got, want)
        numbers = ~np.isnan(want)
        np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(want[numbers]))
    else:
        np.testing.assert_array_equal(got, want)


def check_together(cases):
    """Checks programs with the same options as one program, whose kernels compile in batches."""

    def together(*arguments):
        return [x for case, own in zip(cases, arguments, strict=True) for x in case.function(*own)]

    def arguments():
        return [case.make_args() for case in cases]

    with np.errstate(all="ignore"):
        expected = together(*arguments())
    program = fs.compile(together, *arguments(), **cases[0].options)
    for got, want in zip(program(*arguments()), expected, strict=True):
        assert_same_bits(got, want)


def check_seed(seed):
    case = random_program(seed)
    try:
        check_together([case])
    except Exception as error:
        arguments = ", ".join(f"{x.dtype}{list(x.shape)}" for x in case.make_args())
        error.add_note(f"seed {seed}, {case.options}, {arguments}\n{case.text}")
        raise


def failures_among(seeds):
    """Halves a failing batch until the seeds at fault stand alone, and prints those."""
    try:
        check_together([*map(random_program, seeds)]) if len(seeds) > 1 else check_seed(*seeds)
        return 0
    except Exception:
        half = len(seeds) // 2
        if half and (found := failures_among(seeds[:half]) + failures_among(seeds[half:])):
            return found
        print(f"seeds {list(seeds)}:", traceback.format_exc(limit=-3), flush=True)
        return 1


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    failed = 0
    for start in range(first, first + count, 500):
        seeds = range(start, min(start + 500, first + count))
        for offset in range(len(OPTIONS)):
            failed += failures_among(seeds[offset :: len(OPTIONS)])
        print(f"{seeds.stop - first - failed} passed, {failed} failed", flush=True)
    sys.exit(bool(failed))
