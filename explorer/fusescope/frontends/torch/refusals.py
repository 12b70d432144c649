"""Turns what went wrong in a trace into one error that has the user's line and module."""

import re
import traceback
from collections import Counter
from collections.abc import Sequence

from fusescope.errors import FusescopeError, ShapeError, SizeNeededError, UnsupportedError
from fusescope.frontends.tracing.frames import is_users, place
from fusescope.ir.graph import Origin


def explained(
    error: Exception, refusal: FusescopeError | None, origin: Origin, name: str
) -> Exception:
    """`origin` is that of the last op. What the user's own code raised stays as it is."""
    frames = list(traceback.walk_tb(error.__traceback__))
    cause = refusal or error
    if isinstance(cause, TypeError) and re.search(r"\bSym(Int|Float)\b", str(cause)):
        cause = SizeNeededError(
            f"This needs the value of a size that is given only at run time ({cause}). Compute "
            "with Python's operators or PyTorch's ops, or take the size out of dynamic=."
        )
    if not isinstance(cause, FusescopeError):
        innermost, line = frames[-1]
        statement = place(innermost.f_code.co_filename, line)
        from_torch = isinstance(error, RuntimeError | IndexError) and "`raise " not in statement
        if is_users(innermost) and not from_torch:
            return error
        cause = ShapeError(f"PyTorch rejects this: {error}")
    frames += traceback.walk_tb(cause.__traceback__)
    users = [(frame.f_code.co_filename, line) for frame, line in frames if is_users(frame)]
    if users and users[-1][0].startswith("<eval_with_key>") and origin.file and origin.line:
        users.append((origin.file, origin.line))  # the line that fx generated its code from
    module = getattr(origin, "module", "") if users or refusal else ""
    where = (place(*users[-1]) if users else name) + (f" in {module}" if module else "")
    return type(cause)(f"{where}: {cause}")


def missing_ops(name: str, uses: Sequence[Origin]) -> UnsupportedError:
    first = {origin.op: origin for origin in reversed(uses)}
    lines = [
        f"  {op}: {count} use{'s' * (count > 1)}, first at {first[op] if first[op].file else name}"
        for op, count in Counter(origin.op for origin in uses).items()
    ]
    advice = "Take them out of the program, or add them with fs.register_op or fs.register_kernel."
    return UnsupportedError("\n".join([f"{name} uses ops that are not supported:", *lines, advice]))
