"""Chooses a template for each group, with its threads, vector width and tiles."""

from collections.abc import Mapping
from typing import Any

from fusescope.fusion.dataflow import Dataflow
from fusescope.schedule.elementwise import schedule_elementwise
from fusescope.schedule.rows import schedule_rows
from fusescope.schedule.settings import Request, Schedule
from fusescope.schedule.transpose import schedule_transpose
from fusescope.targets import Target


def schedule(flow: Dataflow, target: Target, kernel: str, overrides: Mapping[str, Any]) -> Schedule:
    request = Request(kernel, target, overrides)
    if flow.domain.kind in ("reduction", "scan"):
        chosen: Schedule = schedule_rows(flow, request)
    else:
        chosen = schedule_transpose(flow, request) or schedule_elementwise(flow, request)
    request.check_all_used(chosen)
    return chosen
