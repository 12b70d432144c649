"""Examples for a gradient's program that belong together, since a forward pass gave them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from fusescope.build import Build
from fusescope.frontends.gradients import Gradient
from fusescope.ir.dtypes import Array
from fusescope.ir.evaluator import evaluate


def with_forward_pass(build: Build) -> Build | None:
    """Of a gradient that is given Specs: a build whose capture starts from the forward inputs.

    Its plan is still the gradient's.
    """
    whole = build.forward and cast(Gradient, build.capture).whole(build.call)
    return replace(build, capture=whole) if whole else None


def backward_inputs(build: Build, whole: Sequence[Array]) -> list[Array]:
    """From the inputs of the build that `with_forward_pass` gives."""
    split = build.split
    assert split is not None
    count = len(split.forward.inputs)
    values = [*evaluate(split.forward, whole[:count]), *whole[:count]]
    return [*(values[position] for position in split.saved), *whole[count:]]
