"""One module for each shape of kernel. A template lays out threads and loops around regions."""

from collections.abc import Callable
from typing import Any

from fusescope.codegen.statements import Statement
from fusescope.codegen.templates.elementwise import elementwise
from fusescope.codegen.templates.matmul import matmul
from fusescope.codegen.templates.reduction import reduction
from fusescope.codegen.templates.scan import scan
from fusescope.codegen.templates.transpose import transpose
from fusescope.codegen.writer import Writer

Template = Callable[[Writer, Any], tuple[list[Statement], str]]
"""From a writer and a schedule: the kernel's body, and a phrase that sums it up."""

TEMPLATES: dict[str, Template] = {
    "elementwise": elementwise,
    "scatter": elementwise,
    "transpose": transpose,
    "row_reduction": reduction,
    "column_reduction": reduction,
    "scan": scan,
    "matmul": matmul,
    "convolution": matmul,
}
