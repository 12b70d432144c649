"""What model files share: declared inputs, a listing of their ops, and values that shapes need.

An importer reads its file into a `Model`, whose `lower` walks the ops. `ModelSource` does the rest.
"""

from fusescope.frontends.models.description import (
    MAX_NESTING,
    Bounded,
    Declared,
    ListedOp,
    Model,
    refuse_missing,
)
from fusescope.frontends.models.lowering import LARGEST_FIXED, Lowering
from fusescope.frontends.models.source import ModelSource

__all__ = [
    "LARGEST_FIXED",
    "MAX_NESTING",
    "Bounded",
    "Declared",
    "ListedOp",
    "Lowering",
    "Model",
    "ModelSource",
    "refuse_missing",
]
