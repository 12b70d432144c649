"""The last line of defence: a task that ends or stalls the worker without a word."""

import pytest

from fusescope.errors import KernelError
from fusescope.runtime.worker import Worker
from runtime.kernels import gather_plan


@pytest.fixture
def tasks(tmp_path, monkeypatch):
    """In a module that the worker can import too."""
    (tmp_path / "worker_tasks.py").write_text(
        "import os, time\n"
        "def dies(plan, inputs, limit, begin): begin(1); os._exit(9)\n"
        "def dies_early(plan, inputs, limit, begin): os._exit(9)\n"
        "def stalls(plan, inputs, limit, begin): begin(0); time.sleep(600)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    return __import__("worker_tasks")


def test_a_death_or_a_stall_is_reported_and_the_worker_replaced(tasks, monkeypatch):
    monkeypatch.setenv("FUSESCOPE_TIMEOUT", "0.1")
    worker, plan = Worker(), gather_plan("h100")
    (finding,) = worker.run(tasks.dies, plan, [])
    assert finding.message == "Crash: its process ended with status 9."
    (finding,) = worker.run(tasks.stalls, plan, [], timed=True)
    assert finding.message.startswith("Hang: still running after 0.1 seconds")
    with pytest.raises(KernelError, match="before it ran any"):
        worker.run(tasks.dies_early, plan, [])
