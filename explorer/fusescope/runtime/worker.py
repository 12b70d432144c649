"""A process that runs untrusted kernels, so that a crash or a hang costs the caller nothing.

It is started afresh, because a forked child would hang in OpenMP or CUDA, and not through
multiprocessing, which would run the user's main script again.
"""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe

from fusescope.errors import FusescopeError, KernelError, MissingToolError, OptionError
from fusescope.ir.dtypes import Array
from fusescope.plan import Plan, portable
from fusescope.runtime.faults import Finding
from fusescope.runtime.memory import out_of_memory
from fusescope.runtime.progress import Progress

DEFAULT_TIMEOUT_SECONDS = 10.0
SETTINGS = ("CXX", "PATH", "FUSESCOPE_CACHE_DIR", "XDG_CACHE_HOME")
START = "import sys; sys.path[:] = sys.argv[1:]; from {} import serve; serve({}, {})"
WATCH_SECONDS = 0.2

Task = Callable[[Plan, Sequence[Array], float, Callable[[int], None]], list[Finding]]
"""Takes a plan, its inputs, a time limit, and a function to call as each launch begins."""


def timeout_seconds() -> float:
    text = os.environ.get("FUSESCOPE_TIMEOUT") or str(DEFAULT_TIMEOUT_SECONDS)
    try:
        if float(text) > 0:
            return float(text)
    except ValueError:
        pass
    raise OptionError(f"FUSESCOPE_TIMEOUT must be a positive number of seconds, not {text!r}.")


class Worker:
    """Starts on first use and stays, until a kernel misbehaves or the settings change."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._settings: list[str | None] = []

    def run(
        self, task: Task, plan: Plan, inputs: Sequence[Array], timed: bool = False
    ) -> list[Finding]:
        """`timed` limits each launch from outside, for a task that cannot stop itself."""
        limit = timeout_seconds()
        request = task, portable(plan), inputs, limit
        with self._lock:
            healthy = False
            try:
                self._start()
                findings = self._ask(request, plan, limit if timed else None)
                healthy = not any(finding.kind in ("crash", "hang") for finding in findings)
                return findings
            finally:
                if not healthy:  # an interrupt too, which leaves it in the middle of a task
                    self.stop()

    def _start(self) -> None:
        settings = [os.environ.get(name) for name in SETTINGS]
        if self._process and self._process.poll() is None and settings == self._settings:
            return
        self.stop()
        if sys.platform == "win32":
            raise MissingToolError("Checking or running your own kernel on Windows needs WSL.")
        self._connection, theirs = Pipe()
        with theirs:
            start = START.format(__name__, theirs.fileno(), os.getpid())
            self._process = subprocess.Popen(
                [sys.executable, "-c", start, *sys.path],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # a Ctrl-C is the caller's to handle
            )
        self._settings = settings

    def _ask(self, request: object, plan: Plan, limit: float | None) -> list[Finding]:
        index, began = None, time.monotonic()
        with Progress("Checking", len(plan.launches), "kernel") as progress:
            try:
                self._connection.send(request)
                while limit is None or index is None or time.monotonic() - began < limit:
                    progress.reach(index or 0)
                    if not self._connection.poll(0.25):
                        continue
                    reply = self._connection.recv()
                    if isinstance(reply, Exception):
                        raise reply
                    if isinstance(reply, list):
                        return reply
                    index, began = int(reply), time.monotonic()
            except (EOFError, ConnectionError):
                status = self._process and self._process.wait()
                if index is None:
                    raise KernelError(
                        f"The process that checks kernels ended with status {status} before it "
                        "ran any. It may have run out of memory; try smaller shapes."
                    ) from None
                message = f"Crash: its process ended with status {status}."
                return [Finding(plan.launches[index].name, None, message, "crash")]
        advice = "Look for a loop that never ends, or raise FUSESCOPE_TIMEOUT."
        message = f"Hang: still running after {limit:g} seconds. {advice}"
        return [Finding(plan.launches[index].name, None, message, "hang")]

    def stop(self) -> None:
        if self._process is not None:
            if self._process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)  # with any compiler of its own
            self._process.wait()
            self._connection.close()
            self._process = None


_workers: dict[int, Worker] = {}


def shared_worker() -> Worker:
    """This process's own: a forked child must not talk to its parent's."""
    return _workers.setdefault(os.getpid(), Worker())


atexit.register(lambda: shared_worker().stop())


def serve(descriptor: int, parent: int) -> None:
    """The worker's side: answers until the caller goes away."""
    # The thread inherits this mask, so the emulator's alarm still reaches the kernel that hangs.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    connection = Connection(descriptor)
    while True:
        try:
            task, *arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send(task(*arguments, connection.send))
        except MemoryError as error:
            connection.send(out_of_memory(arguments[0], error))
        except Exception as error:
            found = isinstance(error, FusescopeError) and isinstance(error.args[0], Finding)
            connection.send([error.args[0]] if found else error)
        del arguments  # they may be large


def _end_with(parent: int) -> None:
    """A parent that is killed stops nothing, and a busy worker is not reading its connection."""
    while os.getppid() == parent:
        time.sleep(WATCH_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)
