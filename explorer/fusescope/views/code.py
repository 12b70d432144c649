"""A kernel's CUDA, PTX and SASS as highlighted lines, with the links between them."""

import difflib
from dataclasses import asdict
from typing import Any

from fusescope import runtime
from fusescope.errors import MissingToolError
from fusescope.plan import Launch
from fusescope.targets import Target
from fusescope.views.highlight import highlighted

FOLDED = ("helpers", "main_loop")
SHORTEST_FOLD = 4
NO_SOURCE = "// A call of cuBLAS or BLAS. There is no generated code to show.\n"


def kernel_view(launch: Launch) -> dict[str, Any]:
    return {
        "source": launch.source,
        "lines": highlighted(launch.source or NO_SOURCE, "cuda"),
        "steps": [asdict(step) for step in launch.steps],
        "folds": folds(launch),
    }


def folds(launch: Launch) -> list[dict[str, Any]]:
    """Each run of lines that belongs to the helpers or to a main loop."""
    owners = {line: step for step in launch.steps for line in step.lines}
    runs: list[dict[str, Any]] = []
    previous = None
    for line, step in sorted(owners.items(), key=lambda pair: pair[0]):
        if step.kind in FOLDED and step is previous:
            runs[-1]["last"] = line
        elif step.kind in FOLDED:
            runs.append({"title": step.title, "first": line, "last": line})
        previous = step
    return [run for run in runs if run["last"] - run["first"] + 1 >= SHORTEST_FOLD]


def resources(launch: Launch, target: Target) -> dict[str, Any]:
    """What a real compile counts. Without nvdisasm, the instructions are unknown."""
    inspection = runtime.inspect(launch, target)
    names = ("architecture", "registers", "shared_bytes", "local_bytes", "occupancy")
    found = {name: getattr(inspection, name) for name in names}
    try:
        return found | {"instructions": inspection.instructions}
    except MissingToolError:
        return found | {"instructions": None}


def assembly_view(launch: Launch, target: Target, language: str) -> dict[str, Any]:
    """`language` is "ptx" or "sass". `origins` has, for each line, the CUDA lines behind it."""
    inspection = runtime.inspect(launch, target)
    text = getattr(inspection, language)
    lines = highlighted(text, "assembly")
    origins: list[list[int]] = [[] for _ in lines]
    for origin, produced in getattr(inspection, f"{language}_lines").items():
        for line in produced:
            origins[line - 1].append(origin)
    return {"source": text, "lines": lines, "origins": origins}


def difference(before: Launch, after: Launch) -> dict[str, Any]:
    """Rows of a sign, a line number and HTML, around each change. A row of None is a gap."""
    old, new = (launch.source or NO_SOURCE for launch in (before, after))
    old_html, new_html = highlighted(old, "cuda"), highlighted(new, "cuda")
    matcher = difflib.SequenceMatcher(None, old_html, new_html, autojunk=False)
    rows: list[tuple[str, int, str] | None] = []
    for group in matcher.get_grouped_opcodes(2):
        rows += [None] if rows else []
        for change, first, last, new_first, new_last in group:
            if change != "equal":
                rows += [("-", k + 1, old_html[k]) for k in range(first, last)]
            sign = " " if change == "equal" else "+"
            rows += [(sign, k + 1, new_html[k]) for k in range(new_first, new_last)]
    return {"before": before.name, "rows": rows}
