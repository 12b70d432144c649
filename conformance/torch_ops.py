"""Runs PyTorch's own op samples, `op_db`, through fusescope's kernels and prints a table.

    python conformance/torch_ops.py                 # every op
    python conformance/torch_ops.py add softmax     # some ops

An op passes if its first ten samples all give PyTorch's results. Every tensor of a sample is an
input of the program, so nothing is folded away. The exit status is 1 after a wrong answer or a crash.
"""

import argparse
import itertools
import random
import sys
import warnings
from collections import Counter
from typing import NamedTuple

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import fusescope as fs

SAMPLES = 10
VERDICTS = ("pass", "refused", "not comparable", "wrong", "crash")
TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2}
TOLERANCE = 1e-4
UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided"}
UNINITIALISED |= {"new_empty", "new_empty_strided"}

OPS = {op.full_name: op for op in op_db}


class Result(NamedTuple):
    op: str
    verdict: str
    samples: int
    detail: str = ""


def as_function(op, sample):
    """The sample as a function of its tensors alone, and those tensors."""
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [k for k, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        given = dict(zip(places, tensors, strict=False))
        filled = [given.get(k, leaf) for k, leaf in enumerate(leaves)]
        first, args, kwargs = tree_unflatten(filled, structure)
        return op(first, *args, **kwargs)

    # An unused tensor marks a function of no tensors as PyTorch's.
    return function, [leaves[k] for k in places] or [torch.zeros(1)]


def copies(tensors):
    return [tensor.detach().clone() for tensor in tensors]


def compare(got, want):
    for a, b in zip(tree_leaves(got), tree_leaves(want), strict=True):
        if isinstance(b, torch.Tensor) and b.is_floating_point():
            tolerance = TOLERANCES.get(b.dtype, TOLERANCE)
            scale = float(b.nan_to_num(0, 0, 0).abs().float().median()) if b.numel() else 0
            limits = {"rtol": tolerance, "atol": tolerance * max(scale, 0.1)}
            torch.testing.assert_close(a, b, equal_nan=True, **limits)
        else:
            torch.testing.assert_close(a, b, rtol=0, atol=0)


def run_kernels(function, tensors, target):
    return fs.compile(function, *tensors, target=target)(*tensors)


def judge(name, dtype=torch.float32, target=None, samples=SAMPLES, run=run_kernels):
    """A refused sample does not end the op, since a later one could still be wrong."""
    op = OPS[name]
    if name in UNINITIALISED:
        return Result(name, "not comparable", 0, "its result is uninitialised")
    if not op.supports_dtype(dtype, "cpu"):
        return Result(name, "not comparable", 0, f"it has no {dtype} samples on the CPU")
    passed, refusal = 0, ""
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for k, sample in enumerate(itertools.islice(op.sample_inputs("cpu", dtype), samples)):
            function, tensors = as_function(op, sample)
            ours, theirs = copies(tensors), copies(tensors)
            try:
                got = run(function, ours, target)
            except fs.FusescopeError as error:
                refusal = refusal or " ".join(str(error).split())
                continue
            except Exception as error:
                return Result(name, "crash", passed, f"sample {k}: {error!r}")
            try:
                compare([got, ours], [function(*theirs), theirs])
            except (AssertionError, ValueError) as error:
                return Result(name, "wrong", passed, f"sample {k}: {' '.join(str(error).split())}")
            passed += 1
    if refusal:
        return Result(name, "refused", passed, refusal)
    return Result(name, "pass" if passed else "not comparable", passed)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("ops", nargs="*", metavar="op", help="names in op_db; by default all")
    parser.add_argument("--target", help="by default the GPU present, else the emulator")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--slice", type=int, metavar="N", help="a seeded choice of N ops")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.ops if name not in OPS]:
        parser.error(f"op_db has no {', '.join(unknown)}")
    names = arguments.ops or list(OPS)
    if arguments.slice:
        names = random.Random(0).sample(names, arguments.slice)

    counts = Counter()
    print(f"{'op':48}{'verdict':16}{'samples':>7}  detail")
    for name in names:
        result = judge(name, getattr(torch, arguments.dtype), arguments.target)
        counts[result.verdict] += 1
        print(f"{name:48}{result.verdict:16}{result.samples:7}  {result.detail[:200]}", flush=True)
    print("\n| Verdict | Ops |\n|---|---|")
    for verdict in VERDICTS:
        print(f"| {verdict} | {counts[verdict]} |")
    return int(bool(counts["wrong"] or counts["crash"]))


if __name__ == "__main__":
    sys.exit(main())
