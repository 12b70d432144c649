"""The controller, driven by the messages that the page sends."""

import io
import threading
import zipfile

import numpy as np
import pytest

import fusescope as fs
from fusescope.export import FORMATS
from fusescope.interactive import tasks
from interactive.page import Page
from views.programs import ROWS, compiled, softmax
from views.transposes import NAIVE, transposing


@pytest.fixture
def page():
    return Page(compiled())


@pytest.fixture
def stalled(monkeypatch):
    """Makes the benchmark report for ever, and gives an event that is set once it has begun."""
    begun = threading.Event()

    def endless(build, report):
        while True:
            report(1, 4, "Working")
            begun.set()
            threading.Event().wait(0.01)

    monkeypatch.setitem(tasks.TASKS, "benchmark", endless)
    return begun


def test_the_widget_holds_the_program_that_it_was_given():
    program = compiled()
    assert fs.explore(program).program is program
    assert fs.explore(softmax, ROWS, fuse=False).program.kernels[4].name == "softmax_4"


def test_undo_and_redo_walk_the_history(page):
    first = page.widget.program
    page.ask("cut", name="e")
    second = page.widget.program
    assert len(second.kernels) == 2
    assert page.widget._state["before"]["launches"] == 1
    for action, expected in [("undo", first), ("undo", first), ("redo", second), ("undo", first)]:
        page.ask(action)
        assert page.widget.program is expected
    page.ask("option", name="target", value="t4")
    assert page.widget._state["redo"] is None


def test_a_refusal_changes_nothing(page):
    program = page.widget.program
    answer = page.ask("schedule", kernel="softmax_0", name="threads", value=33)
    assert "whole warps" in answer["error"]
    assert page.widget.program is program and page.widget._state["undo"] is None


def test_a_message_about_an_earlier_program_is_refused(page):
    page.ask("cut", name="e")
    answer = page.ask("edit", revision=0, kernel="softmax_0", source="", grid="1", block="1")
    assert "changed in the meantime" in answer["error"]
    assert page.widget.program.kernels[0].source


def test_a_check_belongs_to_its_program_and_comes_back_with_undo(page):
    assert page.run("check")["result"]["ok"]
    page.ask("cut", name="e")
    assert page.widget._jobs["jobs"] == {}
    page.ask("undo")
    assert page.widget._jobs["jobs"]["check"]["result"]["ok"]


def test_an_edit_is_checked_and_becomes_the_program():
    page = Page(compiled(lambda x: x * 3))
    (kernel,) = page.widget.program.kernels
    geometry = {"grid": str(kernel.grid), "block": str(kernel.block)}
    page.ask("edit", kernel=kernel.name, source=kernel.source.replace("3.0f", "4.0f"), **geometry)
    assert not page.finished("check")["result"]["ok"]
    np.testing.assert_array_equal(page.widget.program(ROWS), ROWS * 4)
    assert page.ask("option", name="target", value="cpu")["edits"]
    page.ask("revert", kernel=kernel.name)
    assert page.widget.program.kernels[0].source == kernel.source


def test_timing_an_edit_gives_no_time_that_was_not_measured():
    program = compiled(lambda x: x * 3)
    (kernel,) = program.kernels
    page = Page(program.edit(kernel.name, kernel.source + "// mine\n"))
    times = page.run("race")["result"][kernel.name]
    assert times["original"] > 0
    assert (times["edited"] is not None) == page.widget._state["on_gpu"]


def test_a_job_reports_progress_leaves_views_usable_and_can_be_cancelled(page, stalled):
    page.ask("start", job="benchmark")
    assert stalled.wait(120)
    page.ask("poll")
    assert page.widget._jobs["jobs"]["benchmark"]["progress"] == 0.25
    assert page.ask("view", key="comparison/0")["count"] == 5
    page.ask("cancel", job="benchmark")
    assert page.finished("benchmark")["status"] == "cancelled"
    thread = page.widget._now.jobs["benchmark"].thread
    thread.join(120)
    assert not thread.is_alive()


def test_a_change_stops_the_jobs_of_the_program_before(page, stalled):
    page.ask("start", job="benchmark")
    assert stalled.wait(120)
    thread = page.widget._now.jobs["benchmark"].thread
    page.ask("cut", name="e")
    thread.join(120)
    assert not thread.is_alive() and page.widget._jobs["jobs"] == {}


def test_without_a_compiler_a_job_fails_with_the_cause(page, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("FUSESCOPE_EMULATE", "1")
    for job in ("check", "benchmark"):
        state = page.run(job)
        assert state["status"] == "failed" and "no-such-compiler" in state["text"]
        assert page.ask("view", key="job_obstacles")[job] == state["text"]
    assert page.ask("view", key="kernel/0")["lines"]


def test_only_small_programs_are_checked_unasked():
    assert fs.explore(softmax, fs.spec((4096, 1024)))._state["check_at_once"]
    assert not fs.explore(softmax, fs.spec((32768, 4096)))._state["check_at_once"]


@pytest.mark.parametrize("format", FORMATS)
def test_an_archive_holds_what_export_writes(page, format, tmp_path):
    archive = zipfile.ZipFile(io.BytesIO(page.ask("archive", format=format)))
    for path in page.widget.program.export(tmp_path / f"softmax-{format}", format):
        assert archive.read(path.relative_to(tmp_path).as_posix()) == path.read_bytes()


def test_the_snapshot_follows_changes_and_drafts(page, monkeypatch):
    shown = []
    for name in ("display", "update_display"):
        monkeypatch.setattr(f"fusescope_widgets.widget.{name}", lambda d, **_: shown.append(d))
    page.widget._ipython_display_()
    assert "application/vnd.jupyter.widget-view+json" in shown[0]
    assert "1 kernel" in shown[1]["text/html"]
    page.ask("cut", name="e")
    page.ask("drafts", drafts={"key": {"kernel": "softmax_1", "text": "unfinished"}})
    page.ask("poll")
    page.ask("poll")
    assert len(shown) == 4
    assert "2 kernels" in shown[3]["text/html"] and "unfinished" in shown[3]["text/html"]


def test_a_page_is_refused_where_it_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(fs.FusescopeError, match="is a folder"):
        compiled().to_html(tmp_path)
    with pytest.raises(fs.FusescopeError, match="Cannot write"):
        compiled().to_html(tmp_path / "file" / "page.html")


def test_a_tuned_schedule_is_a_change_that_undo_takes_back(page, monkeypatch):
    def tune(build, report):
        schedule = {"softmax_0": {"vector": 2}}
        return build.with_options(build.options.changed({"schedule": schedule})), {"changed": True}

    monkeypatch.setattr(tasks, "tune", tune)
    page.ask("start", job="tune")
    assert page.finished("tune") == {"status": "done", "result": {"changed": True}}
    assert page.widget.program.kernels[0].schedule["vector"] == 2
    assert page.senders == {threading.current_thread()}
    page.ask("undo")
    assert page.widget.program.kernels[0].schedule == compiled().kernels[0].schedule


def test_nothing_is_sent_from_another_thread(page, monkeypatch):
    """Colab would drop it."""
    release = threading.Event()
    monkeypatch.setattr("fusescope.interactive.downloads.archive", lambda *_: release.wait(120))
    threading.Timer(0.2, release.set).start()
    assert page.ask("archive", format="cuda") is True
    assert page.ask("view", key="comparison/0")["count"] == 5
    assert page.run("check")["status"] == "done"
    page.edit(lambda text: text + "// mine\n")
    page.finished("check")
    assert page.senders == {threading.current_thread()}


def test_cancelling_a_second_run_brings_back_the_first(page, monkeypatch, request):
    monkeypatch.setitem(tasks.TASKS, "benchmark", lambda build, report: "first")
    page.run("benchmark")
    request.getfixturevalue("stalled")
    page.ask("start", job="benchmark")
    page.ask("cancel", job="benchmark")
    assert page.finished("benchmark") == {"status": "done", "result": "first"}


def test_an_interrupted_change_is_answered(page, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("fusescope.interactive.changes.compile_capture", interrupted)
    assert page.ask("cut", name="e") == {"error": "Interrupted."}


def test_a_reset_schedule_is_announced():
    page = Page(compiled(schedule={"softmax_0": {"threads": 128}}))
    assert "is reset" in page.ask("cut", name="e")["notice"]
    assert page.ask("cut", name="sub") == {}


def test_an_edit_is_discarded_only_on_request(page):
    page.edit(lambda text: text + "// mine\n")
    answer = page.ask("option", name="precision", value="fast")
    assert answer["edits"] and "rewrite softmax_0" in answer["error"]
    page.ask("option", name="precision", value="fast", discard=True)
    assert "// mine" not in page.widget.program.kernels[0].source


def test_an_undone_edit_is_dropped_only_on_request(page):
    page.edit(lambda text: text + "// mine\n")
    page.ask("undo")
    for answer in (
        page.ask("cut", name="e"),
        page.ask("start", job="tune"),
        page.edit(lambda text: text + "// another\n"),
    ):
        assert answer["edits"] and "drop your edit of softmax_0" in answer["error"]
    assert page.widget._state["redo"] == "edit softmax_0"
    assert page.ask("cut", name="e", discard=True) == {}
    assert page.widget._state["redo"] is None


def test_the_compilers_own_text_is_no_edit(page):
    page.edit(lambda text: text.replace("\n", "\r\n"))
    assert page.widget._state["revision"] == 0 and page.finished("check")["result"]["ok"]
    page.edit(lambda text: text + "// mine\n")
    page.edit(lambda text: text.removesuffix("// mine\n"))
    assert page.widget._state["undo"] == "restore softmax_0"
    assert not page.widget.program._build.edits


def test_tuning_that_a_change_overtakes_is_not_applied_by_undo(page, monkeypatch):
    tuned, release = compiled(schedule={"softmax_0": {"vector": 2}})._build, threading.Event()
    monkeypatch.setattr(tasks, "tune", lambda *_: release.wait(120) and (tuned, {}))
    first = page.widget.program
    page.ask("start", job="tune")
    release.set()
    page.widget._now.jobs["tune"].thread.join(120)
    page.ask("cut", name="e")
    page.ask("undo")
    assert page.widget.program is first and page.widget._jobs["jobs"] == {}


def test_the_explorer_opens_and_changes_without_profiling(monkeypatch):
    monkeypatch.setattr("fusescope.views.profiles.profiles_of", None)
    page = Page(compiled())
    assert page.ask("cut", name="e") == {}
    assert "TypeError" in page.ask("view", key="profile/0")["error"]


def test_profiles_hold_up_no_other_view_and_those_of_an_earlier_program_are_dropped(monkeypatch):
    page, release, profiled = Page(compiled(fuse=False)), threading.Event(), []

    def slow(profiles, index):
        profiled.append(index)
        return {"done": release.wait(120)}

    monkeypatch.setattr("fusescope.views.profiles.Profiles.view", slow)
    for k in range(5):
        page._send("view", key=f"profile/{k}")
    assert page.ask("view", key="decisions")["rows"]
    page._poll_until(lambda: profiled)
    page.ask("option", name="fuse", value=True)
    release.set()
    assert page.ask("view", key="profile/0") == {"done": True}
    assert profiled == [0, 0]


def test_the_profile_of_an_edit_that_never_ends_is_given_up_at_the_next_change(monkeypatch):
    monkeypatch.setenv("FUSESCOPE_TIMEOUT", "1000")
    monkeypatch.setattr("fusescope.views.profiles.PATIENCE_SECONDS", 0)
    program = transposing(NAIVE)
    name = program.kernels[0].name
    page = Page(program.edit(name, NAIVE.replace("j += 8", "j += n - 1024")))
    page._send("view", key="profile/0")
    page._poll_until(lambda: page.widget._now.catalogue.profiles._locks)
    page.ask("revert", kernel=name)
    assert page.ask("view", key="profile/0")["basis"] == "counted"
    assert "ms" not in page.ask("view", key="earlier_profile/0")
