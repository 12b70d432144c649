"""Sizes that are given at run time.

A `Size` stands wherever an int of a shape would, and does arithmetic as one. To compare it is to
compare the example's value, and to note the outcome as a guard. So code that knows nothing of
sizes is still right for every call that passes the guards. To need fewer, code asks `at_most` for
what is proven, and `typical` where any answer is right and one is only faster.
"""

from fusescope.ir.sizes.guards import Guards, SizeGuard, because, proving, recording
from fusescope.ir.sizes.numbers import Real, Size, named
from fusescope.ir.sizes.queries import (
    are_equal,
    at_example,
    at_most,
    bound_of,
    bounded,
    common_divisor,
    divides,
    evaluated,
    grown,
    holds_sizes,
    is_dynamic,
    length_of,
    magnitude,
    mapped,
    maximum,
    may_exceed,
    minimum,
    multiple_of,
    periods_above,
    periods_below,
    same,
    smaller,
    symbols_in,
    typical,
    whole,
)

__all__ = [
    "Guards",
    "Real",
    "Size",
    "SizeGuard",
    "are_equal",
    "at_example",
    "at_most",
    "because",
    "bound_of",
    "bounded",
    "common_divisor",
    "divides",
    "evaluated",
    "grown",
    "holds_sizes",
    "is_dynamic",
    "length_of",
    "magnitude",
    "mapped",
    "maximum",
    "may_exceed",
    "minimum",
    "multiple_of",
    "named",
    "periods_above",
    "periods_below",
    "proving",
    "recording",
    "same",
    "smaller",
    "symbols_in",
    "typical",
    "whole",
]
