"""One colour for each op, the same in every pane, after every pass and under any options."""

import zlib
from collections.abc import Iterable

from fusescope.ir.graph import SOURCES, Graph

PALETTE = (
    "#3b82f6",
    "#e8792b",
    "#1fa672",
    "#a264e8",
    "#dc5078",
    "#14a5bd",
    "#c49a12",
    "#7078ea",
    "#7aa52b",
    "#cf5ac4",
)
"""Mid-tones, which stand out from a light page and from a dark one."""
NEUTRAL = "#7d8999"


def colours(imported: Graph, later: Iterable[Graph] = ()) -> dict[str, str]:
    """Neighbouring ops differ. An op that a pass made takes its colour from its name."""
    ops = [node.name for node in imported.nodes if node.op not in SOURCES]
    found = dict.fromkeys(imported.by_name, NEUTRAL)
    found |= {name: PALETTE[k % len(PALETTE)] for k, name in enumerate(ops)}
    for node in (node for graph in later for node in graph.nodes if node.name not in found):
        chosen = PALETTE[zlib.crc32(node.name.encode(errors="replace")) % len(PALETTE)]
        found[node.name] = NEUTRAL if node.op in SOURCES else chosen
    return found
