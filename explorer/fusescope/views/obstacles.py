"""Why a button could only fail, so that the explorer says it beforehand."""

from collections.abc import Callable

from fusescope import machine
from fusescope.build import Build
from fusescope.errors import FusescopeError
from fusescope.export import FORMATS
from fusescope.export.contents import refuse_what_cannot_run
from fusescope.runtime.compilers.nvrtc import find_nvdisasms
from fusescope.runtime.compilers.toolchain import find_compiler
from fusescope.views.sizes import example_of

Reasons = dict[str, str | None]


def to_exports(build: Build) -> Reasons:
    """By format. Edited kernels are compiled to find out."""
    plan = build.plan
    if not plan.target.is_gpu:
        return dict.fromkeys(FORMATS, "An export runs on a GPU. Choose one as the target.")
    reasons: Reasons = dict.fromkeys(FORMATS, _refusal(lambda: refuse_what_cannot_run(plan)))
    if not plan.inputs:
        reasons["torch"] = "A PyTorch op needs a tensor, and this program takes no array."
    return reasons


def to_jobs(build: Build) -> Reasons:
    kind = machine.load(build.plan).kind
    reasons: Reasons = dict.fromkeys(
        ("check", "benchmark", "tune"), None if kind == "gpu" else _refusal(find_compiler)
    )
    if machine.load(build.compilation.plan).kind == "emulator" and (
        why := _refusal(find_nvdisasms)
    ):
        reasons["tune"] = f"With no GPU, tuning needs NVIDIA's compiler. {why}"
    if build.compilation.sizes != example_of(build).compilation.sizes:
        reasons["tune"] = (
            "Tuning is for the example's sizes. Go back to them, or compile for these."
        )
    return reasons


def _refusal(attempt: Callable[[], object]) -> str | None:
    try:
        attempt()
    except FusescopeError as error:
        return str(error).partition("\n")[0]
    return None
