"""Finds the first node whose value, as the kernels really compute it, leaves float64's."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from fusescope import runtime
from fusescope.build import Build
from fusescope.ir.dtypes import FLOAT32, FLOAT64, Array, is_float
from fusescope.measure.noise import Style, ancestors, epsilon, in_float64
from fusescope.measure.oracle import Oracle, same
from fusescope.measure.parts import options_for_part
from fusescope.pipeline import compile_graph
from fusescope.plan import Plan

NEAR_TIES = 0.01  # the share of integers that may differ before it counts as drift


def has_drifted(value: Array, wide: Array) -> bool:
    """Whether half of the dtype's digits are lost, at the scale of the largest element."""
    if not is_float(value.dtype):
        return bool(np.count_nonzero(value != wide) > NEAR_TIES * value.size)
    digits_lost = math.sqrt(max(epsilon(value.dtype), epsilon(FLOAT32) ** 2))
    with np.errstate(all="ignore"):
        value = value.astype(FLOAT64)
        scale = np.abs(wide).max(initial=0, where=np.isfinite(wide))
        close = np.abs(value - wide) <= digits_lost * scale
    return not close.all() and not (close | same(value, wide)).all()


def first_drift(
    build: Build,
    inputs: Sequence[Array],
    outputs: Collection[str],
    wrong: bool,
    pause: Callable[[], object],
) -> str | None:
    """Where `outputs` first go wrong, or, if they are right but imprecise, lose their precision.

    First the plan's own buffers are read. Then, unless the kernel at fault is edited, the values
    that it keeps in registers are made outputs of a program of their own.
    """
    graph, plan = build.compilation.graph, build.plan
    suspects = ancestors(graph, outputs)

    def first_bad(probe: Plan) -> str | None:
        pause()
        values = dict(zip(probe.outputs, runtime.load(probe)(inputs), strict=True))
        names = sorted(suspects.intersection(values), key=graph.position.__getitem__)
        if wrong:
            oracle = Oracle(graph, inputs, names, Style(build.options.fast), pause)
            masks = oracle.wrong({name: values[name] for name in names})
            return next((name for name in names if masks[name].any()), None)
        wide = in_float64(graph, inputs, set(names))
        return next((name for name in names if has_drifted(values[name], wide[name])), None)

    stored = first_bad(with_temporaries_kept(plan))
    launch = next((each for each in plan.launches if stored in each.nodes), None)
    if stored is None or launch is None or launch.edited or launch.kind == "registered":
        return stored
    before = ancestors(graph, [stored]) - {stored}
    inside = [
        n for n in launch.nodes if n in before and graph[n].computes and graph[n].op != "copy"
    ]
    if not inside:
        return stored
    options = options_for_part(build.options)
    return first_bad(compile_graph(replace(graph, outputs=tuple(inside)), options).plan) or stored


def with_temporaries_kept(plan: Plan) -> Plan:
    """The same kernels, with every value that passes through memory as an output."""
    kept = {
        name: replace(buffer, role="output", offset=0)
        for name, buffer in plan.buffers.items()
        if buffer.role == "temporary"
    }
    return replace(
        plan, buffers={**plan.buffers, **kept}, outputs=(*plan.outputs, *kept), workspace_bytes=0
    )
