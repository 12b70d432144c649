"""The figures of a comparison as a DataFrame."""

import math
from collections.abc import Sequence

import pandas as pd

from fusescope.views.figures import Figure

NUMBERS = ("a", "b", "ratio")


class FigureTable(pd.DataFrame):
    """A column holds counts and tiny errors alike, so each number is printed in its own way."""

    def __repr__(self) -> str:
        return self.to_string(float_format=_written, na_rep="")

    def _repr_html_(self) -> str:
        return self.to_html(float_format=_written, na_rep="", col_space=75)


def figure_table(figures: Sequence[Figure]) -> FigureTable:
    rows = [
        [
            *(math.nan if x is None else float(x) for x in (*row.values, row.ratio)),
            row.kind,
            row.basis,
        ]
        for row in figures
    ]
    names = pd.Index([row.name for row in figures], name="figure")
    return FigureTable(rows, names, [*NUMBERS, "kind", "basis"])


def _written(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e18 else f"{value:.3g}"
