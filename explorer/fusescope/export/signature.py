"""What the user's program returns and writes to, in terms of the plan's inputs and outputs."""

from dataclasses import dataclass, field
from typing import Any

from fusescope.build import Build
from fusescope.frontends.models import ModelCapture
from fusescope.frontends.numpy.arguments import map_leaves
from fusescope.frontends.numpy.capture import Argument, NumpyCapture, Output


@dataclass(frozen=True)
class Signature:
    """A program may return an argument, return one array twice, or write to an argument."""

    returns: list[str]  # flattened, however the program nests them
    writes: dict[str, str] = field(default_factory=dict)  # each input's new value
    counts: dict[str, str] = field(default_factory=dict)  # how many rows of an output are real


def signature_of(build: Build) -> Signature:
    capture: Any = build.capture
    inputs, outputs = build.plan.inputs, build.plan.outputs
    if isinstance(capture, ModelCapture):
        counts = dict(zip(outputs, capture.counts, strict=False))
        return Signature(
            list(counts), counts={name: outputs[k] for name, k in counts.items() if k is not None}
        )
    if isinstance(capture, NumpyCapture):
        leaves: list[Any] = []
        map_leaves(lambda name, leaf: leaves.append(leaf), capture.result)
        sources = [
            leaf.position + len(outputs) * isinstance(leaf, Argument)
            for leaf in leaves
            if isinstance(leaf, Argument | Output)
        ]
    elif build.source.framework == "torch":  # its class cannot be named without importing torch
        sources = list(capture.sources)
    else:
        return Signature(list(outputs))
    new_values = outputs[len({source for source in sources if source < len(outputs)}) :]
    return Signature(
        [(*outputs, *inputs)[source] for source in sources],
        {inputs[k]: output for k, output in zip(capture.written, new_values, strict=False)},
    )
