"""Chooses where a plan runs."""

import functools
import os

from fusescope.errors import MissingToolError
from fusescope.plan import Plan
from fusescope.runtime.executable import Executable
from fusescope.runtime.faults import reserved_shared_bytes
from fusescope.runtime.gpu import Gpu, present_target
from fusescope.runtime.host import Host, blocks_library, processor_name
from fusescope.runtime.toolchain import find_compiler
from fusescope.targets import Target


def load(plan: Plan) -> Executable:
    """Compiles nothing yet."""
    vet = None
    if edited := any(launch.edited for launch in plan.launches):
        from fusescope.runtime.sanitizer import GpuTrial, vet_on_host

        vet = functools.partial(vet_on_host, plan)
    if not plan.target.is_gpu:
        return Executable(plan, "cpu", Host(poisons=False), describe_cpu, vet)
    name = "emulator"
    if os.environ.get("FUSESCOPE_EMULATE", "0") in ("", "0") and (gpu := present_target()):
        if (obstacle := _obstacle(plan, gpu)) is None:
            trial = GpuTrial(plan, gpu) if edited else None
            return Executable(plan, "gpu", Gpu(gpu), lambda: gpu.name, trial)
        name = f"emulator ({obstacle})"
    return Executable(plan, "emulator", Host(poisons=True), lambda: name, vet)


def _obstacle(plan: Plan, gpu: Target) -> str | None:
    """Why the GPU present cannot run the plan."""
    from fusescope.runtime.nvrtc import find_nvrtc

    try:
        nvrtc = find_nvrtc()
    except MissingToolError:
        return f"NVRTC is not installed, so nothing compiles for the {gpu.name}"
    if gpu.architecture not in nvrtc.architectures:
        return f"NVRTC {nvrtc.version} cannot compile for the {gpu.name}"
    shared_bytes = gpu.shared_bytes_per_multiprocessor - reserved_shared_bytes(gpu)
    for launch in plan.launches:
        if launch.architecture > gpu.architecture:
            return f"{launch.name} uses instructions that the {gpu.name} lacks"
        if launch.shared_bytes > shared_bytes:
            return f"{launch.name} needs more shared memory than the {gpu.name} has"
    return None


def describe_cpu() -> str:
    threads = blocks_library(find_compiler()).thread_count()
    return f"cpu ({processor_name()}, {threads} thread{'s' * (threads != 1)})"
