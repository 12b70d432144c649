"""Chooses where a plan runs."""

from fusescope.plan import Plan
from fusescope.runtime.executable import Executable
from fusescope.runtime.host import Host, blocks_library, processor_name
from fusescope.runtime.toolchain import find_compiler
from fusescope.targets import Target


def present_target() -> Target | None:
    return None


def load(plan: Plan) -> Executable:
    if not plan.target.is_gpu:
        return Executable(plan, "cpu", Host(poisons=False), describe_cpu)
    return Executable(plan, "emulator", Host(poisons=True), lambda: "emulator")


def describe_cpu() -> str:
    threads = blocks_library(find_compiler()).thread_count()
    return f"cpu ({processor_name()}, {threads} thread{'s' * (threads != 1)})"
