"""Why a GPU that is there cannot be used, or cannot run a plan, and the cure."""

from typing import NamedTuple

from fusescope.errors import MissingToolError
from fusescope.plan import Plan
from fusescope.runtime.compilers.nvrtc import cure_for, find_nvrtc, switch_to
from fusescope.runtime.gpu import driver
from fusescope.targets import Target, most_shared_bytes

OLDEST_DRIVERS = {12: 525, 13: 580}
"""For each major version of CUDA."""
FOR_THIS_GPU = "Leave out target= to compile for this GPU."


class Obstacle(NamedTuple):
    cause: str
    cure: str


def machine_obstacle() -> Obstacle | None:
    """For a machine where CuPy finds no GPU. None if there really is none."""
    if not driver.has_gpu():
        return None
    major, minor = driver.cuda_version()
    runs = f"the NVIDIA driver runs CUDA up to {major}.{minor}"
    if major < (oldest := min(OLDEST_DRIVERS)):
        return Obstacle(runs, f"Update the driver to {OLDEST_DRIVERS[oldest]} or later.")
    extra = min(major, max(OLDEST_DRIVERS))
    try:
        import cupy
    except ImportError as error:
        state = "is not installed" if error.name == "cupy" else "does not import"
        return Obstacle(f"CuPy {state}", f"Run `pip install 'fusescope[cuda{extra}]'`.")
    if (needed := cupy.cuda.driver.get_build_version() // 1000) > major:
        update = f"update the driver to {OLDEST_DRIVERS.get(needed, 'a newer one')} or later"
        cure = f"Run {switch_to(extra)}, or {update}."
        return Obstacle(f"{runs}, and CuPy needs CUDA {needed}", cure)
    try:
        cupy.cuda.runtime.getDevice()
    except RuntimeError as error:
        cure = "See whether `nvidia-smi` works. After a driver update, restart the machine."
        return Obstacle(f"CUDA does not start: {error}", cure)
    return None


def plan_obstacle(plan: Plan, gpu: Target) -> Obstacle | None:
    try:
        nvrtc = find_nvrtc()
    except MissingToolError as error:
        cause = f"NVRTC is not installed, so nothing compiles for the {gpu.name}"
        return Obstacle(cause, str(error))
    if gpu.architecture not in nvrtc.architectures:
        cause = f"NVRTC {nvrtc.version} cannot compile for the {gpu.name}"
        return Obstacle(cause, cure_for(gpu.architecture, nvrtc))
    shared_bytes = most_shared_bytes(gpu)
    for launch in plan.launches:
        if launch.architecture > gpu.architecture or (
            launch.is_specific and launch.architecture != gpu.architecture
        ):
            cause = f"{launch.name} uses instructions that the {gpu.name} lacks"
            return Obstacle(cause, FOR_THIS_GPU)
        if launch.shared_bytes > shared_bytes:
            cause = f"{launch.name} needs more shared memory than the {gpu.name} has"
            less = f"Give it at most {shared_bytes:,} bytes."
            return Obstacle(cause, less if launch.is_users else FOR_THIS_GPU)
    return None
