"""A slice of PyTorch's op samples, and the manual's table of ops."""

import runpy
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def suite():
    return runpy.run_path(str(ROOT / "conformance" / "torch_ops.py"))


def test_a_seeded_slice_of_op_db(suite):
    found = list(suite["results"](suite["seeded_slice"](list(suite["OPS"]), 20)))
    assert [result for result in found if result.verdict in ("wrong", "crash")] == []
    assert sum(result.verdict == "pass" for result in found) >= 10


def test_the_suite_notices_a_wrong_answer_and_a_crash(suite):
    def verdict(program):
        return suite["judge"]("sin", [(torch.sin, [torch.randn(5)], program)]).verdict

    programs = torch.sin, lambda x: x.sin() * 1.001, lambda x: x.sin().double(), KeyError()
    assert list(map(verdict, programs)) == ["pass", "wrong", "wrong", "crash"]


def test_the_table_of_ops_is_current(suite):
    assert suite["lowered_ops"]() in (ROOT / "docs" / "pytorch.md").read_text()
