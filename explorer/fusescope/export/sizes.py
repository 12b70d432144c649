"""What an export needs of the run-time sizes: names, guards, and each launch's variants.

A program with fixed shapes is the case of no names, no guards and one variant.
"""

import keyword
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from fusescope.build import Build
from fusescope.codegen.identifiers import identifier
from fusescope.codegen.variants import NARROW
from fusescope.errors import OptionError
from fusescope.frontends.dynamic import SizedCapture
from fusescope.ir.calls import Scalar, SizeArgument
from fusescope.ir.naming import Names
from fusescope.ir.resizing import strongest
from fusescope.ir.sizes import SizeGuard, evaluated, symbols_in
from fusescope.plan import Launch, Plan
from fusescope.plan.general import GeneralPlan, Variant, chosen
from fusescope.runtime.faults import code_of


@dataclass(frozen=True)
class Sizes:
    """`plan` has named shapes. Each of its launches stands for all of that one's `variants`."""

    plan: Plan
    variants: Sequence[Sequence[Variant]]
    example: Mapping[str, int] = field(default_factory=dict)
    guards: tuple[SizeGuard, ...] = ()
    slots: Sequence[Sequence[str]] = ()

    @property
    def launches(self) -> list[Launch]:
        return [variant.launch for each in self.variants for variant in each]

    @property
    def arguments(self) -> list[SizeArgument]:
        return [x for each in self.launches for x in each.arguments if isinstance(x, SizeArgument)]

    @property
    def comparisons(self) -> list[SizeGuard]:
        """The guards, and the conditions of the variants."""
        return [*self.guards, *(g for each in self.variants for x in each for g in x.guards)]

    @property
    def to_compile(self) -> Plan:
        """Every variant in turn, with numbers in the place of its sizes."""

        def with_numbers(launch: Launch) -> Launch:
            arguments = tuple(
                Scalar(x.name, x.dtype, 0) if isinstance(x, SizeArgument) else x
                for x in launch.arguments
            )
            return replace(launch, grid=evaluated(launch.grid, self.example), arguments=arguments)

        return replace(self.plan, launches=tuple(map(with_numbers, self.launches)))

    def formulas(self) -> Iterator[Any]:
        """All that the host works out, in tuples that may also hold numbers."""
        yield from (buffer.nbytes for buffer in self.plan.buffers.values())
        yield from (buffer.shape for buffer in self.plan.buffers.values())
        yield from ((guard.left, guard.right) for guard in self.comparisons)
        yield from (launch.grid for launch in self.launches)
        yield from (argument.formula for argument in self.arguments)
        for gemm in (launch.gemm for launch in self.launches if launch.gemm):
            yield (
                gemm.batch,
                gemm.m,
                gemm.n,
                gemm.k,
                *((x.offset, x.strides) for x in (gemm.a, gemm.b)),
            )

    def parameters(self, names: Names) -> dict[str, str]:
        """A name for each size that is safe in C and in Python."""
        safe = {name: identifier(name) for name in self.example}
        return {k: names.fresh(f"{x}_size" if keyword.iskeyword(x) else x) for k, x in safe.items()}


def sizes_of(build: Build) -> Sizes:
    capture, general = build.capture, build.compilation.general
    if not isinstance(capture, SizedCapture):
        return Sizes(build.plan, [[Variant(launch)] for launch in build.plan.launches])
    if not isinstance(general, GeneralPlan):
        raise _fixed_by_the_example(build, [name for name, n in capture.sizes.items() if not n])
    guards, variants = list(general.guards), []
    for each in general.variants:
        if each[0].launch.name in build.edits:
            edit = _edited(build, chosen(each, capture.sizes))
            guards += edit.guards
            each = [Variant(edit.launch)]
        variants.append(_named_apart(each))
    # As traced, an input has the size's own name, where the plan may have what a guard makes it.
    traced, buffers = capture.inner.graph, dict(general.named.buffers)
    for name, original in zip(general.named.inputs, traced.inputs, strict=True):
        buffers[name] = replace(buffers[name], shape=traced[original].shape)
    plan = replace(general.named, buffers=buffers, launches=tuple(map(_merged, variants)))
    axes = {str(size) for name in plan.inputs for size in buffers[name].shape}
    first = build.forward.capture if build.forward else capture  # a gradient keeps that order
    example = {x: capture.sizes[x] for x in cast(SizedCapture, first).sizes if x in axes}
    sizes = Sizes(plan, variants, example, strongest(guards), general.slots)
    if untold := {symbol.name for symbol in symbols_in([*sizes.formulas()])} - axes:
        raise _fixed_by_the_example(build, sorted(untold))
    return sizes


def _fixed_by_the_example(build: Build, names: Sequence[str]) -> OptionError:
    return OptionError(
        f"{build.source.name} was compiled for the example's {' and '.join(names) or 'sizes'} "
        "alone, so its export would take no other. Compile it from examples that are not empty."
    )


def _edited(build: Build, variant: Variant) -> Variant:
    """An edit serves the sizes that its variant does, so those guards become the export's."""
    name = variant.launch.name
    edit = build.edits[name]
    if edit.grid != build.generated(name).grid:
        raise OptionError(
            f"{name} was edited with a grid for the example's sizes, and an export with dynamic= "
            "takes others too. Leave the grid as it was, or compile without dynamic=."
        )
    changed = {key: getattr(edit, key) for key in ("code", "block", "shared_bytes")}
    guards = (replace(each, place=f"{name} was edited for such sizes") for each in variant.guards)
    return Variant(replace(variant.launch, in_place=(), **changed), tuple(guards))


def _named_apart(variants: Sequence[Variant]) -> list[Variant]:
    """They are linked into one program, so each needs a name of its own."""
    found = [variants[0]]
    for launch, guards in variants[1:]:
        is_wide = not guards and any(guard.place == NARROW for guard in found[-1].guards)
        name, code = f"{launch.name}_{'wide' if is_wide else 'general'}", code_of(launch)
        source = re.sub(rf"\b{launch.name}(?=\()", name, code.source)
        found.append(Variant(replace(launch, name=name, code=replace(code, source=source)), guards))
    return found


def _merged(variants: Sequence[Variant]) -> Launch:
    """It uses what any of them does, and works in place only where all of them do."""
    first, *others = (variant.launch for variant in variants)
    return replace(
        first,
        arguments=sum((each.arguments for each in others), first.arguments),
        in_place=tuple(x for x in first.in_place if all(x in each.in_place for each in others)),
    )
