"""Whether two programs' results agree, or why that cannot be known."""

from pathlib import Path

import numpy as np
import pytest

import fusescope as fs
from fusescope.verify.agreement import agreement
from views.programs import ROWS, softmax
from views.transposes import NAIVE, transposing


def naive_softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def on_cpu(function, *examples, **options):
    return fs.compile(function, *(examples or [ROWS]), target="cpu", **options)


def agreed(a, b):
    return agreement(a._build, b._build, lambda *progress: None)


def test_two_formulations_agree_and_their_figures_are_those_of_the_results():
    a, b = on_cpu(softmax), on_cpu(naive_softmax)
    found, right = agreed(a, b), softmax(ROWS.astype(np.float64))
    assert found.verdict == "close" and found.ok is True
    assert found.difference == np.abs(a(ROWS).astype(float) - b(ROWS)).max() > 0
    assert found.errors == pytest.approx([np.abs(x(ROWS) - right).max() for x in (a, b)])


def test_an_overflow_is_no_rounding():
    found = agreed(on_cpu(softmax, 100 * ROWS), on_cpu(naive_softmax, 100 * ROWS))
    assert found.ok is False and "nan in B" in found.reason
    assert "B loses its precision in float32" in found.reason


def test_a_small_change_of_formula_is_a_difference():
    found = agreed(on_cpu(softmax), on_cpu(lambda x: softmax(x) * 1.0001))
    assert found.ok is False and "in float64 too" in found.reason


def test_a_narrower_dtype_agrees_but_hides_no_other_formula():
    narrow = on_cpu(lambda x: np.tanh(x), dtype="bfloat16")
    assert agreed(on_cpu(lambda x: np.tanh(x)), narrow).verdict == "close"
    assert agreed(on_cpu(lambda x: np.tanh(1.1 * x)), narrow).verdict == "different"


def test_both_get_the_same_data_whatever_their_examples():
    for other, note in [(2 * ROWS, "both ran on A's"), (fs.spec(ROWS.shape), "")]:
        found = agreed(on_cpu(softmax), on_cpu(softmax, other))
        assert found.verdict == "identical" and note in " ".join(found.notes)


def test_numpy_agrees_with_pytorch_on_a_meta_tensor():
    torch = pytest.importorskip("torch")
    theirs = on_cpu(lambda x: torch.softmax(x, -1), torch.empty(ROWS.shape, device="meta"))
    found = agreed(on_cpu(softmax, fs.spec(ROWS.shape)), theirs)
    assert found.ok and "drawn from a fixed seed" in found.notes[0]


def test_other_random_draws_prove_nothing():
    torch = pytest.importorskip("torch")
    x = torch.tensor(ROWS)
    a, b = on_cpu(lambda x: x + torch.rand_like(x), x), on_cpu(lambda x: x - torch.rand_like(x), x)
    assert agreed(a, a.with_options(precision="fast")).ok
    assert agreed(a, b).ok is None and "random numbers" in agreed(a, b).reason


def test_a_write_to_an_argument_is_a_result():
    def in_place(x):
        x += 1
        return x

    before = ROWS.copy()
    found = agreed(on_cpu(in_place, before), on_cpu(lambda x: x + 1))
    assert found.ok is False and "Only A writes to it" in found.reason
    np.testing.assert_array_equal(before, ROWS)


def test_results_whose_length_the_data_decides_may_round_differently():
    model = Path(__file__).parents[1] / "frontends/paddle/corpus/legacy_ssd_head/model.pdmodel"
    exact = fs.compile(model, target="cpu")
    assert agreed(exact, exact.with_options(precision="fast")).verdict == "close"


HUGE = fs.spec((10**6, 10**6))


@pytest.mark.parametrize(
    ("other", "ok", "reason"),
    [
        (lambda: on_cpu(softmax, ROWS[:3]), None, "where B takes float32[3, 256]"),
        (lambda: on_cpu(np.add, ROWS, ROWS), None, "A takes 1 array and B takes 2"),
        (lambda: on_cpu(lambda x: (x + 1, x + 2)), False, "A returns 1 array and B returns 2"),
        (lambda: on_cpu(lambda x: x.sum(0)), False, "B gives float32[256]"),
    ],
)
def test_signatures_settle_it_with_no_run(other, ok, reason):
    found = agreed(on_cpu(softmax), other())
    assert (found.ok, found.devices) == (ok, ()) and reason in found.reason


def test_what_does_not_fit_in_memory_is_not_run():
    found = agreed(on_cpu(softmax, HUGE), on_cpu(naive_softmax, HUGE))
    assert found.ok is None and "GB" in found.reason


def test_results_that_are_all_nan_say_nothing():
    program = on_cpu(softmax, np.full_like(ROWS, np.nan))
    assert agreed(program, program).ok is None


def test_a_loaded_kernel_is_held_to_ours():
    ours = on_cpu(lambda x: x.T.copy(), fs.spec((64, 64)))

    def against(old, new):
        return agreed(transposing(NAIVE.replace(old, new), 64), ours)

    assert against("", "").verdict == "identical"
    assert against("= value", "= value * 1.001f").verdict == "different"
    broken = against("in[(y", "in[9 + (y")
    assert broken.ok is None and "A does not run" in broken.reason and "bounds" in broken.reason
