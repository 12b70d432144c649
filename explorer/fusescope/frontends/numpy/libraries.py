"""Words a refusal that arose inside a library, whose lines the user cannot change."""

import sys
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import NamedTuple

from fusescope.frontends.numpy.known import is_traced
from fusescope.frontends.tracing import frames
from fusescope.frontends.tracing.surroundings import INSTALLED


class LibraryCall(NamedTuple):
    """`place` is the user's line that made it, if the user wrote one."""

    name: str
    place: str | None

    def refusal(self, message: str) -> str:
        """The cause is a message's first sentence. Its advice is for the library's authors."""
        cause = message.partition(". ")[0].rstrip(".")
        return (
            f"{self.name} is not supported. Compute it outside the function and pass the result "
            f"in, or write it with the functions in docs/numpy.md. What stops it: {cause}."
        )


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_installed(code: CodeType) -> bool:
    """Cython's frames have only the relative paths of their sources."""
    return bool(INSTALLED.search(code.co_filename)) or code.co_filename.endswith((".pyx", ".pxi"))


def is_third_party(frame: FrameType) -> bool:
    is_standard = _module(frame).partition(".")[0] in sys.stdlib_module_names
    return frames.is_users(frame) and is_installed(frame.f_code) and not is_standard


def is_written_by_user(frame: FrameType) -> bool:
    is_example = _module(frame).startswith("fusescope.examples")
    return is_example or (frames.is_users(frame) and not is_installed(frame.f_code))


def has_traced_variable(frame: FrameType) -> bool:
    """Or one in a short tuple or list, such as *args."""
    values = list(frame.f_locals.values())
    values += [item for each in values if type(each) in (tuple, list) for item in each[:16]]
    return any(map(is_traced, values))


def library_call(stack: Iterable[tuple[FrameType, int]]) -> LibraryCall | None:
    """The call through which the user's code entered a library. `stack` is outermost first."""
    place, own_package, inside = None, None, list[FrameType]()
    for frame, line in stack:
        module = _module(frame)
        package = module.partition(".")[0]
        # An installed function that is itself compiled is as good as the user's own.
        own_package = own_package or (package if frames.is_users(frame) else None)
        if is_written_by_user(frame) or package == own_package != "fusescope":
            place, inside = frames.place(frame.f_code.co_filename, line), []
        elif frame.f_code.co_qualname == "Trace.apply":  # what follows is a rule's work
            break
        elif module != "numpy.lib.mixins" and package not in ("fusescope", "contextlib", "copy"):
            inside.append(frame)
    if not any(map(has_traced_variable, inside)):
        return None  # it would have failed on real arrays too
    # A decorator's wrapper is a local function, and its name says nothing.
    named = [frame for frame in inside if "<locals>" not in frame.f_code.co_qualname] or inside
    return LibraryCall(_public_name(named[0]), place)


def _public_name(frame: FrameType) -> str:
    """In the outermost module that has it: scipy.signal.convolve."""
    parts, name = _module(frame).split("."), frame.f_code.co_qualname
    first = name.partition(".")[0]
    modules = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
    defined = frame.f_globals.get(first, frame)
    having = [each for each in modules if vars(sys.modules.get(each, sys)).get(first) is defined]
    name = name.removesuffix(".__init__").removesuffix(".__call__")
    return f"{(having or modules[-1:])[0]}.{name}"
