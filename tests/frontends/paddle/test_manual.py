"""The manual lists the ops that the tables hold."""

from pathlib import Path

from fusescope.frontends.paddle import lowering, tables

MANUAL = Path(__file__).parents[3] / "docs/reference/paddle-ops.md"


def table_of_ops():
    structure = {kind for kind in lowering.STRUCTURE if "." in kind}
    interface = {kind.removeprefix("pd_op.") for kind in structure if kind.startswith("pd_op.")}
    families = {
        "PIR's `pd_op` and ProgramDesc": set(tables.SHARED),
        "`pd_op` only": {*tables.PIR, *interface},
        "PIR's other dialects": {*tables.COMPILER, *(k for k in structure if "pd_op." not in k)},
        "ProgramDesc only": {*tables.FLUID, *(lowering.STRUCTURE - structure)},
        "paddle-mobile only": set(tables.MOBILE),
        "CINN's primitives": set(tables.PRIMITIVES),
    }
    rows = [
        f"| {name} ({len(kinds)}) | {', '.join(f'`{kind}`' for kind in sorted(kinds))} |"
        for name, kinds in families.items()
    ]
    return "\n".join(["| Family | Ops |", "|---|---|", *rows])


def test_the_table_of_ops_is_current():
    assert table_of_ops() in MANUAL.read_text(), f"Put this in the manual:\n{table_of_ops()}"
