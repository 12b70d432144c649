"""Chooses a template for each group, with its threads, vector width and tiles."""

from fusescope.fusion.dataflow import Dataflow
from fusescope.options import Options
from fusescope.schedule.attention import schedule_attention
from fusescope.schedule.candidates import candidates
from fusescope.schedule.cpu_rows import schedule_cpu_rows
from fusescope.schedule.elementwise import schedule_elementwise
from fusescope.schedule.gpu_rows import schedule_gpu_rows
from fusescope.schedule.matmul import schedule_matmul
from fusescope.schedule.settings import Request, Schedule
from fusescope.schedule.sort import schedule_sort
from fusescope.schedule.transpose import schedule_transpose

__all__ = ["candidates", "schedule"]


def schedule(flow: Dataflow, options: Options, kernel: str, any_length: bool = False) -> Schedule:
    request = Request(kernel, options.target, options.schedule.get(kernel, {}), any_length)
    if flow.domain.kind in ("reduction", "scan"):
        rows = schedule_gpu_rows if options.target.is_gpu else schedule_cpu_rows
        chosen: Schedule = rows(flow, request)
    elif flow.domain.kind == "sort":
        chosen = schedule_sort(flow, request)
    elif flow.domain.is_attention:
        chosen = schedule_attention(flow, request, options.fast)
    elif flow.domain.kind == "matmul":
        chosen = schedule_matmul(flow, request, options.fast)
    else:
        chosen = schedule_transpose(flow, request) or schedule_elementwise(flow, request)
    request.check_all_used(chosen)
    return chosen
