"""The manual's table of ops comes from the code. Run this file to write it again."""

import re
from pathlib import Path

import onnx

from fusescope.frontends.onnx.functions import has_body
from fusescope.frontends.onnx.reading import NEWEST_OPSET
from fusescope.frontends.onnx.walk import has_rule

PAGE = Path(__file__).parents[3] / "docs/reference/onnx-ops.md"
TABLE = re.compile(r"^\| How \| Ops \|\n(?:\|.*\n)*", re.MULTILINE)


def table():
    history = sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version)
    newest = {s.name: s for s in history if not s.domain and s.since_version <= NEWEST_OPSET}
    rows = {"By a rule": [], "By onnx's function body": [], "Refused": []}
    for name, schema in sorted(newest.items()):
        row = 0 if has_rule(schema) else 1 if has_body(schema) else 2
        list(rows.values())[row].append(name)
    lines = (f"| {how} ({len(names)}) | {', '.join(names)} |\n" for how, names in rows.items())
    return "| How | Ops |\n|---|---|\n" + "".join(lines)


def test_the_table_of_ops_is_current():
    assert TABLE.findall(PAGE.read_text()) == [table()]


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table(), PAGE.read_text()))
