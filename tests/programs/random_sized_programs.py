"""Random NumPy programs with dynamic axes. One compile is compared with NumPy at several sizes.

The generator of `random_programs` takes each step once for every set of sizes, with the same
random choices, and keeps a line only if it is exact at all of them. Run this file for a long
sweep, in one of the `WAYS`:

    python tests/programs/random_sized_programs.py FIRST_SEED COUNT [WAY]
"""

import random
import sys
import traceback
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

import fusescope as fs
from fusescope.frontends import open_source
from fusescope.frontends.base import Call
from fusescope.frontends.dynamic import capture_with_sizes, passes
from fusescope.ir.evaluator import evaluate

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from programs.random_programs import (
    DTYPES,
    LARGEST,
    NAMESPACE,
    OPTIONS,
    SIZES,
    Generator,
    adds_exactly,
    assert_same_bits,
    broadcasts,
    has_both_zeros,
    is_float,
    wide,
)
from support.sizes import in_variant

CALLS = 4
LONG = [130, 257, 1000, 1027, 4096, 4100, 33_001]
LARGE = [24, 64, 96, 256, 1000, 2048, 4096, 8192, 50_257, 1 << 18]
BATCH = 20


@dataclass
class SizedProgram:
    """`calls` has the arguments by name. The first is the example."""

    seed: int
    text: str
    calls: list
    options: dict

    @property
    def function(self):
        namespace = dict(NAMESPACE)
        exec(self.text, namespace)
        return namespace["generated"]

    @property
    def dynamic(self):
        """Axes that have the same size in every call share a name."""
        names, axes = {}, {}
        for array in self.calls[0]:
            for axis, sizes in enumerate(zip(*(x[array].shape for x in self.calls), strict=True)):
                if len(set(sizes)) > 1:
                    axes.setdefault(array, {})[axis] = names.setdefault(sizes, f"n{len(names)}")
        return axes

    def __str__(self):
        shapes = (", ".join(f"{x.dtype}{list(x.shape)}" for x in c.values()) for c in self.calls)
        return "\n".join([f"seed {self.seed}, {self.options}, {self.dynamic}", *shapes, self.text])


class SizedGenerator(Generator):
    def __init__(self, seed):
        super().__init__(seed)
        self.data_random = random.Random(seed)
        self.all_values, self.all_inputs = ([{} for _ in range(CALLS)] for _ in range(2))
        self.call, self.subject = 0, ""
        self.order = self.pick(*[(0, 1, 2, 3)] * 4, (1, 0, 2, 3), (2, 0, 1, 3), (3, 0, 1, 2))
        self.named = [self.sizes(may_be_long=k == 0) for k in range(self.pick(1, 2, 2, 3))]

    def sizes(self, may_be_long):
        """An axis's size in each call. Without a 0 it may be indexed, and without a 1 windowed."""
        least = self.pick(0, 0, 0, 1, 1, 4)
        usual = [n for n in SIZES if n > least]
        last = self.pick(*LONG if may_be_long and self.random.random() < 0.25 else usual)
        sizes = self.pick(*usual), least, self.pick(*[max(least, 1)] * 2, *usual[:1], 5), last
        return [sizes[k] for k in self.order]

    def size(self):
        return self.pick(*self.named)[self.call]

    def first_shape(self):
        fixed = [[self.pick(1, 2, 3, 4, 8, 16)] * CALLS for _ in range(self.pick(0, 0, 1, 1, 2))]
        axes = [*self.named[: self.pick(1, 2, 3)], *fixed][:4]
        self.random.shuffle(axes)
        while max(np.prod(axes, 0)) > LARGEST // 2 and len(axes) > 1:
            axes.remove(min(axes, key=lambda sizes: (sizes is self.named[0], max(sizes))))
        return [tuple(sizes[call] for sizes in axes) for call in range(CALLS)]

    def new_input(self, shape, dtype, low=-3, high=4):
        if np.prod(shape) > LARGEST:
            raise ValueError("too large")
        choices, self.random = self.random, self.data_random
        try:
            return super().new_input(shape, dtype, low, high)
        finally:
            self.random = choices

    def value(self):
        self.subject, x = super().value()
        return self.subject, x

    def others(self, test):
        """The values whose shape passes the test against the subject's in every call."""
        return [
            name
            for name in self.all_values[0]
            if all(test(each[name].shape, each[self.subject].shape) for each in self.all_values)
        ]

    def fitting(self, x):
        return self.others(broadcasts)

    def alike(self, x):
        return self.others(tuple.__eq__)

    def any_size(self):
        """As an expression."""
        name = self.pick(*(name for name, x in self.values.items() if x.ndim))
        size = f"{name}.shape[{self.axis(self.values[name])}]"
        return self.pick(size, size, size, f"len({name})", f"({size} + 1)", f"({size} // 2)")

    def slices(self, x):
        def part(axis):
            n = f"{self.subject}.shape[{axis}]"
            free = ("::2", "::-1", "::-3", f":{n} // 2", f"{n} // 3:", f":({n} + 1) // 2:2")
            return self.pick(*[":"] * 6, *free, "1:", ":-1", "1::2", self.pick(":3", "-2:", "1:-1"))

        return ", ".join(map(part, range(x.ndim))) or "..."

    def reshape(self, name, x):
        sizes = [f"{name}.shape[{axis}]" for axis in range(x.ndim)]
        for _ in range(self.pick(1, 1, 2, 3)):
            k, how = self.random.randrange(len(sizes) or 1), self.random.random()
            if how < 0.5 and len(sizes) > 1:
                sizes[k : k + 2] = [" * ".join(sizes[k : k + 2])]
            elif how < 0.7 and sizes:
                parts = self.pick(2, 4)
                sizes[k : k + 1] = self.random.sample([f"({sizes[k]} // {parts})", f"{parts}"], 2)
            elif how < 0.85:
                self.random.shuffle(sizes)
            else:
                sizes.insert(k, "1")
        return f"{name}.reshape([{', '.join(sizes)}])"

    def broadcast(self, name, x):
        return f"np.broadcast_to({name}, ({self.pick(3, self.any_size())}, *{name}.shape))"

    def stretch(self, name, x):
        count = self.pick(2, 3, self.any_size())
        if x.size * eval(f"{count}", {}, self.values) <= LARGEST:
            return self.pick(
                f"np.repeat({name}, {count}, {self.axis(x)})", f"np.tile({name}, {count})"
            )

    def extend(self, name, x):
        """As a cache grows."""
        axis = self.axis(x) % x.ndim
        shape = (*x.shape[:axis], self.pick(1, 4, self.size(), self.size()), *x.shape[axis + 1 :])
        parts = self.random.sample([name, self.new_input(shape, x.dtype.name)], 2)
        return f"np.concatenate([{', '.join(parts)}], {axis})"

    def pad_by_size(self, name, x):
        axis = self.axis(x)
        width = self.pick(f"(0, -{name}.shape[{axis}] % 4)", f"({self.any_size()} % 7, 1)")
        widths = ", ".join(width if k == axis % x.ndim else "(0, 0)" for k in range(x.ndim))
        return f"np.pad({name}, [{widths}], {self.pick(*['constant'] * 3, 'edge', 'reflect')!r})"

    def with_size(self, name, x):
        size = self.any_size()
        size = self.pick(size, size, f"({size} / 4)", f"np.float32({size})", f"np.sqrt({size})")
        if x.dtype != bfloat16:  # whose rules for Python's numbers are its own
            return f"{name} {self.pick('+', '-', '*', '/', '<')} {size}"

    def with_positions(self, name, x):
        axis = self.axis(x) % x.ndim
        n, past = f"{name}.shape[{axis}]", self.pick(0, self.any_size())
        steps = f"np.arange({past}, {past} + {n}).reshape({n}{', 1' * (x.ndim - 1 - axis)})"
        return self.pick(
            f"{name} + {steps}.astype({name}.dtype)",
            f"np.where({steps} % 3 > 0, {name}, {self.partner(x)})",
            f"np.{self.pick('tril', 'triu')}({name}, {past})" if x.ndim > 1 else None,
        )

    def sort(self, name, x):
        if not has_both_zeros(x) and not (x.dtype == bfloat16 and np.isnan(wide(x)).any()):
            return f"np.{self.pick('sort', 'argsort')}({name}, {self.axis(x)}, kind='stable')"

    def lookup(self, name, x):
        axis = self.axis(x) % x.ndim
        index = self.indices(x, axis, self.pick((self.size(),), (self.size(), 2)))
        return f"np.take({name}, {index}, axis={axis})"

    def update(self, name, x):
        where, other = self.slices(x), self.partner(x)
        if self.values[other].dtype == x.dtype:
            values = self.pick(f"np.broadcast_to({other}, {name}.shape)[{where}]", 1)
            return f"{{new}} = {name}.copy(); {{new}}[{where}] {self.pick('=', '+=')} {values}"

    def write(self, name, x):
        if name in self.inputs:
            return f"{name}[{self.slices(x)}] = 1; {{new}} = {name}.copy()"

    def matmul(self, name, x):
        if (
            x.ndim
            and (not is_float(x) or adds_exactly(wide(x) * 3, -1, x.dtype))
            and adds_exactly(x, -1)
        ):
            batch = x.shape[:-2] if self.random.random() < 0.3 else ()
            columns = self.pick(1, 8, 20, self.size(), self.size())
            turn = self.pick("", ".mT")
            shape = (columns, x.shape[-1]) if turn else (x.shape[-1], columns)
            weights = self.new_input((*batch, *shape), x.dtype.name, 1, 4)
            if np.prod(x.shape[:-1]) * columns <= LARGEST:
                return f"{name} @ {weights}{turn} + {name}.dtype.type(0)"

    KINDS = (
        *[Generator.binary] * 5, *[Generator.reduction, Generator.normalise] * 3,
        *[reshape, Generator.transpose, Generator.slice, matmul, with_size] * 2,
        Generator.unary, Generator.where, Generator.cast, Generator.window, Generator.concat,
        Generator.pad, Generator.roll, Generator.scan, Generator.gather, Generator.scatter,
        Generator.cut, broadcast, stretch, extend, pad_by_size, with_positions, sort, lookup,
        update, write,
    )  # fmt: skip

    def in_each_call(self, action):
        """With the same random choices. It may add to copies of the values and the inputs."""
        state, results = self.random.getstate(), []
        for self.call in range(CALLS):
            self.random.setstate(state)
            self.values, self.inputs = (
                dict(self.all_values[self.call]),
                dict(self.all_inputs[self.call]),
            )
            results.append((action(), self.values, self.inputs))
        return zip(*results, strict=True)

    def step(self):
        new = f"t{len(self.lines)}"
        try:
            texts, values, inputs = self.in_each_call(
                lambda: self.pick(*self.KINDS)(self, *self.value())
            )
            if len(set(texts)) > 1 or not (text := texts[0]):
                return
            line = text.format(new=new) if "{new}" in text else f"{new} = {text}"
            for own in values:
                exec(line, scope := {**NAMESPACE, **own})
                result = own[new] = scope[new]
                if np.size(result) > LARGEST or np.ndim(result) > 5:
                    return
                if np.asarray(result).dtype.name not in DTYPES:
                    return
        except (ValueError, TypeError, IndexError, OverflowError, ZeroDivisionError):
            return  # NumPy refuses this line at some size, so it is no test
        self.all_values, self.all_inputs = values, inputs
        self.lines.append(line)


def sized_program(seed):
    generator = SizedGenerator(seed)
    shapes, dtype = generator.first_shape(), generator.pick(*DTYPES)
    with np.errstate(all="ignore"):
        _, generator.all_values, generator.all_inputs = generator.in_each_call(
            lambda: generator.new_input(shapes[generator.call], dtype)
        )
        wanted = generator.pick(1, 2, 4, 6, 8, 12)
        while len(generator.lines) < wanted:
            generator.step()
    names = [f"t{k}" for k in range(wanted)]
    outputs = [names[-1], *generator.random.sample(names, min(wanted, generator.pick(0, 0, 1, 2)))]
    lines = [f"def generated({', '.join(generator.all_inputs[0])}):", *generator.lines]
    text = "\n    ".join([*lines, f"return {', '.join(outputs)},"])
    return SizedProgram(seed, text, generator.all_inputs, OPTIONS[seed % len(OPTIONS)])


def copied(arrays):
    return [x.copy() for x in arrays]


def joined(cases):
    """One program of several, whose kernels compile in batches: its function, calls and axes."""
    functions = [(case.function, len(case.calls[0])) for case in cases]

    def together(*arrays):
        rest = iter(arrays)
        return [x for function, count in functions for x in function(*islice(rest, count))]

    calls = [[x for case in cases for x in case.calls[call].values()] for call in range(CALLS)]
    axes = [(case.seed, case.dynamic.get(name)) for case in cases for name in case.calls[0]]
    dynamic = {
        f"arrays_{k}": {axis: f"{name}_{seed}" for axis, name in names.items()}
        for k, (seed, names) in enumerate(axes)
        if names
    }
    return together, calls, dynamic


def compiled(function, example, dynamic, options):
    return fs.compile(function, *example, dynamic=dynamic, **options)


def for_large_examples(function, example, dynamic, options):
    """The passes and schedules for large arrays, run on small ones."""
    names = sorted({name for axes in dynamic.values() for name in axes.values()})
    large = {name: random.Random(name).choice(LARGE) for name in names}
    specs = [
        fs.spec([large.get(axes.get(a), size) for a, size in enumerate(x.shape)], x.dtype)
        for k, x in enumerate(example)
        for axes in [dynamic.get(f"arrays_{k}", {})]
    ]
    try:
        return compiled(function, specs, dynamic, options)
    except (fs.FusescopeError, ValueError):  # the program does not fit those sizes
        return compiled(function, example, dynamic, options)


def checked(function, example, dynamic, options):
    """Under the simulator's checks too, with every other program in its last variants."""
    program = for_large_examples(function, example, dynamic, options)
    program = in_variant(program, -1) if len(example) % 2 and dynamic else program

    def run(*arrays):
        assert not (findings := program.check(*copied(arrays)).findings), findings
        return program(*arrays)

    return run


def traced(function, example, dynamic):
    return capture_with_sizes(open_source(function), Call((*example,), are_examples=True), dynamic)


def evaluated(function, example, dynamic, options):
    first = traced(function, example, dynamic)

    def run(*arrays):
        capture = first.resized(call := Call(arrays))
        if not capture or not passes(capture.named_graph.guards, capture.sizes):
            capture = traced(function, arrays, dynamic)
        return capture.run(lambda inputs: [*map(np.array, evaluate(capture.graph, inputs))], call)

    return run


def check_together(cases, make=compiled):
    function, calls, dynamic = joined(cases)
    program = make(function, copied(calls[0]), dynamic, cases[0].options)
    for number, call in enumerate(calls):
        ours, theirs = copied(call), copied(call)
        try:
            with np.errstate(all="ignore"):
                got, want = program(*ours), function(*theirs)
            for pair in zip([*got, *ours], [*want, *theirs], strict=True):
                assert_same_bits(*pair)
        except Exception as error:
            error.add_note(f"in call {number}")
            raise


def needs_one_trace(case):
    """In a batch, one failed guard would have all the others compiled again for the new sizes."""
    function, calls, dynamic = joined([case])
    try:
        capture = traced(function, calls[0], dynamic)
        others = (capture.resized(Call((*call,))) for call in calls)
        return all(passes(capture.named_graph.guards, other.sizes) for other in others)
    except Exception:
        return False


def failures_among(cases, make):
    """Halves a failing batch until the programs at fault stand alone, and prints those."""
    try:
        check_together(cases, make)
        return 0
    except Exception:
        half = len(cases) // 2
        if half and (
            found := failures_among(cases[:half], make) + failures_among(cases[half:], make)
        ):
            return found
        print(*cases, traceback.format_exc(limit=-3), sep="\n", flush=True)
        return 1


def sweep(first, count, make):
    failed = retraced = 0
    stride = len(OPTIONS)
    for start in range(first, first + count, BATCH * stride):
        seeds = range(start, min(start + BATCH * stride, first + count))
        for offset in range(stride):
            batch = []
            for case in map(sized_program, seeds[offset::stride]):
                if needs_one_trace(case):
                    batch.append(case)
                else:
                    retraced, failed = retraced + 1, failed + failures_among([case], make)
            failed += failures_among(batch, make) if batch else 0
        done = seeds.stop - first
        print(f"{done - failed} passed, {failed} failed; {retraced} traced again", flush=True)
    return failed


WAYS = {"compile": compiled, "evaluate": evaluated, "large": for_large_examples, "check": checked}

if __name__ == "__main__":
    make = WAYS[sys.argv[3]] if sys.argv[3:] else compiled
    sys.exit(bool(sweep(int(sys.argv[1]), int(sys.argv[2]), make)))
