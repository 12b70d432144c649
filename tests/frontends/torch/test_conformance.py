"""A slice of PyTorch's op samples, and the manual's table of ops."""

import runpy
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[3]
# What `torch_ops.py --slice 20` draws.
VERDICTS = {
    "floor": "pass",
    "linalg.vecdot": "pass",
    "meshgrid.variadic_tensors": "pass",
    "native_dropout_backward": "pass",
    "neg": "pass",
    "new_full": "pass",
    "nn.functional.silu": "pass",
    "nn.functional.triplet_margin_with_distance_loss": "pass",
    "nn.functional.upsample_nearest": "pass",
    "prod": "pass",
    "reshape": "pass",
    "split": "pass",
    "std_mean.unbiased": "pass",
    "take": "pass",
    "combinations": "refused",
    "linalg.svdvals": "refused",
    "logcumsumexp": "refused",
    "logdet": "refused",
    "nn.functional.embedding": "refused",
    "rand_like": "refused",
}


@pytest.fixture(scope="module")
def suite():
    return runpy.run_path(str(ROOT / "conformance" / "torch_ops.py"))


def test_each_op_of_a_slice_of_op_db_keeps_its_verdict(suite):
    found = suite["results"](list(VERDICTS))
    assert {result.op: result.verdict for result in found} == VERDICTS


def test_the_suite_notices_a_wrong_answer_and_a_crash(suite):
    def verdict(program):
        return suite["judge"]("sin", [(torch.sin, [torch.randn(5)], program)]).verdict

    programs = torch.sin, lambda x: x.sin() * 1.001, lambda x: x.sin().double(), KeyError()
    assert list(map(verdict, programs)) == ["pass", "wrong", "wrong", "crash"]


def test_the_table_of_ops_is_current(suite):
    assert suite["lowered_ops"]() in (ROOT / "docs/reference/pytorch-ops.md").read_text()
