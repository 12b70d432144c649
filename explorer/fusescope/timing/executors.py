"""Where timing is done: in this process, or by the workers of an executor."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from fusescope.errors import OptionError
from fusescope.plan import Plan, portable
from fusescope.runtime.executable import Kind
from fusescope.timing import trials
from fusescope.verify.progress import Reporter, quietly

POLL_SECONDS = 0.2

Result = TypeVar("Result")


@dataclass(frozen=True)
class Dispatcher:
    """Runs the functions of `trials` here, or hands them to the executor."""

    executor: Executor | None
    report: Reporter

    def __post_init__(self) -> None:
        if self.executor is not None and not isinstance(self.executor, Executor):
            raise OptionError(
                f"executor must be a concurrent.futures.Executor, not "
                f"{type(self.executor).__name__}. For Dask, pass client.get_executor()."
            )

    def device_for(self, plan: Plan) -> tuple[Kind, str]:
        """What would run the plan there, and its name."""
        return self.run(trials.where, portable(plan))

    def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        (result,) = self.map(work, [arguments])
        return result

    def map(self, work: Callable[..., Result], calls: Sequence[Sequence[Any]]) -> Iterator[Result]:
        """The results in order. `work` is a function of `trials`, which takes a reporter last."""
        if self.executor is None:
            yield from (work(*arguments, self.report) for arguments in calls)
            return
        futures: list[Future[Result]] = []
        try:
            for arguments in calls:
                # As one callable, so that a scheduler looks for no tasks of its own in the data.
                futures.append(self.executor.submit(partial(work, *arguments, quietly)))
            while futures:
                try:
                    futures[0].exception(POLL_SECONDS)
                except TimeoutError:
                    self.report(len(calls) - len(futures), len(calls), "Waiting for the executor")
                else:
                    yield futures.pop(0).result()
        finally:
            for future in futures:
                future.cancel()
