"""The Measure tab and the top bar. The kernels really run, and the clock is made up."""

import re

from playwright.sync_api import expect

from browser.parts import editor, open_tab, press, totals

ON_THE_CPU = "compiled(lambda x: x * 3, fs.spec(256), target='cpu')"
TWICE = re.compile(r"2\.0. on the [CG]PU")
SHORT_VECTORS_WIN = "clock(lambda run: [1 + ('v < 16;' not in source_of(run))] * 5)"


def section(root, name):
    return root.locator(f"[data-section={name}]")


def row(root, name, text):
    return section(root, name).get_by_role("row", name=re.compile(text))


def tune(root):
    open_tab(root, "Measure")
    press(root, "Tune")
    expect(section(root, "Tuning")).to_contain_text("Each candidate was timed in turns")
    return section(root, "Tuning")


def test_an_unreliable_timing_is_said_in_place_of_a_speedup(explore, set_clock):
    root = explore()
    set_clock("by_launches(SCATTERED, [120] * 5)")
    press(root, "Time it")
    expect(totals(root)).to_contain_text("Timing unreliable")
    expect(row(root, "Time", "^fused")).to_contain_text("1.18 ms ±11.4 msunreliable")
    expect(row(root, "Time", "^fused").locator(".fs-measured")).to_have_count(0)
    expect(section(root, "Time")).to_contain_text(
        "fused: This time is unreliable, because its runs vary too much."
    )
    expect(row(root, "Kernels", "^max .+ divide ?softmax_0")).to_contain_text("unreliable")
    expect(section(root, "Time")).not_to_contain_text("102")

    set_clock("by_launches([0.25] * 5)")
    press(root, "Run the timings")
    expect(totals(root)).to_contain_text(re.compile(r"4\.0. on the [CG]PU"))
    expect(root).not_to_contain_text("nreliable")


def test_cancel_keeps_finished_timings_and_time_it_works_after_it(explore, notebook, set_clock):
    root = explore()
    set_clock("by_launches([0.5] * 5)")
    expect(totals(root)).to_contain_text("Check passed")

    def cancelled(start):
        notebook.evaluate("(turn := fs.interactive.jobs._TURN).acquire()")
        try:
            press(root, start)
            expect(section(root, "Time")).to_contain_text("timing…")
            press(root, "Cancel")
            expect(root.get_by_role("button", name="Run the timings")).to_be_visible()
        finally:
            notebook.evaluate("turn.release()")

    cancelled("Time it")
    press(root, "Time it")
    expect(totals(root)).to_contain_text(TWICE)
    cancelled("Run the timings")
    expect(totals(root)).to_contain_text(TWICE)
    expect(row(root, "Time", "^fused")).to_contain_text("500 µs")


def test_with_fusion_off_no_row_is_called_fused(explore, set_clock):
    root = explore("compiled(fuse=False)")
    open_tab(root, "Measure")
    labels = section(root, "Time").locator("tbody td:first-child")
    expect(labels).to_have_text(["this program", "unfused"])
    press(root, "Run the timings")
    expect(labels).to_have_text(["this program", "unfused", re.compile("numpy|cupy")])


def test_tuning_marks_what_it_applied_and_shows_each_baseline(explore, notebook, set_clock):
    set_clock(SHORT_VECTORS_WIN)
    root = explore(ON_THE_CPU)
    tuning = tune(root)
    expect(row(root, "Tuning", "chosen")).to_have_text(
        [
            re.compile("^lambda_0threads=1, vector=161 ms2 ms2.✓ chosen"),
            re.compile("^whole programlambda_0: threads=1, vector=161 ms2 ms2.✓ chosen"),
        ]
    )
    expect(tuning).not_to_contain_text("null")
    assert notebook.evaluate("widget.program.kernels[0].schedule['vector']") == "16"


def test_tuning_measures_each_time_and_noise_picks_no_winner(explore, notebook, set_clock):
    notebook.evaluate(f"{ON_THE_CPU}.tune()")
    set_clock("clock(lambda run: SCATTERED if 'v < 16;' in source_of(run) else [120] * 5)")
    root = explore(ON_THE_CPU)
    expect(tune(root)).to_contain_text("the schedule stays.Some timings were unreliable")
    expect(row(root, "Tuning", r"vector=16\b")).to_have_text(re.compile("120 msunreliable$"))


def test_an_edited_kernel_gets_no_time_from_its_original(explore, set_clock):
    root = explore(ON_THE_CPU)
    area = editor(root)
    expect(area).to_have_value(re.compile("lambda_0"))
    area.fill(area.input_value() + "// mine\n")
    press(root, "Compile and check")
    expect(root).to_have_attribute("data-revision", "1")
    expect(tune(root).locator("tbody tr")).to_have_text([re.compile("^lambda_0\\D*You edited it")])
    press(root, "Time it")
    expect(totals(root)).to_contain_text("No speedup measured")
