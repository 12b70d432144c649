"""Random rolls, pads and updates over short rows: where a host's vectoriser has gone wrong."""

import random

import numpy as np

import fusescope as fs

SIZES = ([1, 2, 5, 8, 16, 33, 64], [1, 2, 3, 4, 8, 9], [2, 4, 7, 8, 8, 16, 32, 64])


def part(axis, length, start):
    return (slice(None),) * axis + (slice(start, start + length),)


def doubled_in_part(x, *where):
    x = x.copy()
    x[part(*where)] *= 2
    return x


STEPS = (
    lambda x, axis, k, m: np.roll(x, k, axis),
    lambda x, axis, k, m: x + np.roll(x, -k, axis),
    lambda x, axis, k, m: np.pad(x, [(k * (a == axis), m * (a == axis)) for a in range(3)]),
    lambda x, axis, k, m: np.concatenate([x, x[part(axis, k, m)] + 1], axis),
    lambda x, axis, k, m: np.flip(x, axis),
    doubled_in_part,
)
ENDINGS = (
    lambda x: x,
    lambda x: np.maximum(x, 2) * x + np.minimum(x, 3),
    lambda x: np.pad(x[..., 0:-1:2] * x[..., 1::2], 1, constant_values=1),
    lambda x: x.argmax(0),
    lambda x: x.sum(1, dtype=x.dtype),
)


def case(seed):
    pick = random.Random(seed).choice
    steps = [
        (pick(STEPS), pick([0, 0, 1, 1, 2]), pick(range(1, 6)), pick(range(5)))
        for _ in range(pick([1, 2, 3]))
    ]
    ending, dtype = pick(ENDINGS), pick(["f4", "f4", "f8", "i4", "i8"])

    def function(x):
        moved = x
        for step, *settings in steps:
            moved = step(moved, *settings)
        return ending(moved), np.minimum(x[0, 0], x)

    return function, np.random.default_rng(seed).integers(1, 9, [*map(pick, SIZES)]).astype(dtype)


def test_the_cpu_schedule_agrees_with_numpy(seeds=range(250)):
    functions, arrays = zip(*map(case, seeds), strict=True)

    def together(*arrays):
        return [function(x) for function, x in zip(functions, arrays, strict=True)]

    results = fs.compile(together, *arrays, target="cpu")(*arrays)
    for seed, got, want in zip(seeds, results, together(*arrays), strict=True):
        np.testing.assert_equal(got, want, err_msg=f"seed {seed}")
