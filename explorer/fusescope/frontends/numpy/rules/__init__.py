"""How each NumPy function is lowered. Each module has a table from functions to their rules."""

from typing import Any

from fusescope.frontends.numpy.rules import (
    assembly,
    calculus,
    contractions,
    covariance,
    creation,
    elementwise,
    indexing,
    masks,
    ranges,
    reductions,
    searching,
    sorting,
    special,
    ufuncs,
    views,
)
from fusescope.frontends.numpy.trace import Rule

RULES: dict[Any, Rule] = {
    **assembly.RULES,
    **calculus.RULES,
    **covariance.RULES,
    **masks.RULES,
    **searching.RULES,
    **special.RULES,
    **creation.RULES,
    **elementwise.RULES,
    **indexing.RULES,
    **contractions.RULES,
    **ranges.RULES,
    **reductions.RULES,
    **sorting.RULES,
    **ufuncs.RULES,
    **views.RULES,
}
