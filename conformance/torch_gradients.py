"""Compares the gradients of `backward=True` with eager PyTorch's, over the samples of `op_db`.

    python conformance/torch_gradients.py                 # every differentiable op
    python conformance/torch_gradients.py add softmax     # some ops

Both graphs go through the passes and are run by the evaluator, so no kernel is compiled. An op with
several results is also tried with a gradient for its last one alone.
"""

import itertools
import sys
import warnings
from collections import Counter

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from torch_ops import OPS, UNINITIALISED, Result, as_function, compare

import fusescope as fs
from fusescope.ir.evaluator import evaluate

SAMPLES = 4


def evaluated(program, inputs):
    return [*map(np.array, evaluate(program.graph, inputs))]


def gradients(function, tensors, last_alone):
    leaves = [x.detach().clone().requires_grad_(x.requires_grad) for x in tensors]
    results = [x for x in tree_leaves(function(*leaves)) if getattr(x, "requires_grad", False)]
    results, random = results[-1:] if last_alone else results, torch.Generator().manual_seed(0)
    given = [torch.randn(x.shape, generator=random).to(x.dtype) for x in results]
    wanted = [x for x in leaves if x.requires_grad]
    found = torch.autograd.grad(results, wanted, given, allow_unused=True, materialize_grads=True)
    return [x.detach() for x in results], found


def judge(name):
    torch.manual_seed(0)
    op, passed, refusal = OPS[name], 0, ""
    samples = op.sample_inputs("cpu", torch.float32, requires_grad=True)
    for k, sample in enumerate(itertools.islice(samples, SAMPLES)):
        function, tensors = as_function(op, sample)
        try:
            want = [gradients(function, tensors, alone) for alone in (False, True)]
        except Exception:
            continue
        try:
            program = fs.compile(function, *tensors, target="cpu", backward=True)
            compare([gradients(program, tensors, alone) for alone in (False, True)], want)
        except fs.FusescopeError as error:
            refusal = refusal or " ".join(str(error).split())
            continue
        except Exception as error:
            verdict = "wrong" if isinstance(error, AssertionError) else "crash"
            return Result(name, verdict, passed, f"sample {k}: {' '.join(repr(error).split())}")
        passed += 1
    if refusal:
        return Result(name, "refused", passed, refusal)
    return Result(name, "pass" if passed else "not comparable", passed)


def main():
    fs.Program._run = evaluated
    names = sys.argv[1:] or [
        name
        for name, op in OPS.items()
        if op.supports_autograd and op.supports_dtype(torch.float32, "cpu")
    ]
    verdicts = Counter()
    with warnings.catch_warnings(action="ignore"):
        for result in map(judge, (name for name in names if name not in UNINITIALISED)):
            verdicts[result.verdict] += 1
            if result.verdict != "pass":
                print(f"{result.op}: {result.verdict}. {result.detail[:300]}", flush=True)
    print(dict(verdicts))
    return int(bool(verdicts["wrong"] or verdicts["crash"]))


if __name__ == "__main__":
    sys.exit(main())
