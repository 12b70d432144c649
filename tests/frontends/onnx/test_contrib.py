"""onnxruntime's fused ops, against what onnxruntime gave, or PyTorch where it needs a GPU."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.nn import functional

import fusescope as fs
from frontends.onnx.building import meaning, one_op, random
from frontends.onnx.contrib_cases import CASES, GAIN, PROJECTION, QKV, RECORDED, X, model_of
from fusescope.errors import ShapeError, UnsupportedError
from fusescope.frontends.registry import REGISTERED


def assert_recorded(name, results, tolerance=1e-5):
    results = results if isinstance(results, tuple) else (results,)
    with np.load(RECORDED) as recorded:
        assert f"{name} {len(results)}" not in recorded
        for k, result in enumerate(results):
            expected = recorded[f"{name} {k}"]
            result = result.astype(np.float32) if result.dtype == np.float16 else result
            np.testing.assert_allclose(result, expected, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_imported_graph_matches_onnxruntime(name):
    assert_recorded(name, meaning(fs.compile(*model_of(*CASES[name]), target="cpu")))


@pytest.mark.parametrize("name", CASES)
def test_halves_stay_halves(name):
    kind, operands, *settings = CASES[name]
    halves = [x if x is None or x.dtype.kind != "f" else x.astype(np.float16) for x in operands]
    program = fs.compile(*model_of(kind, halves, *settings), target="cpu")
    assert np.float32 not in [program.graph[each].dtype for each in program.graph.outputs]
    assert_recorded(name, meaning(program), 1e-2)


def test_an_empty_batch_keeps_the_features_that_do_not_turn():
    kind, (x, positions, *tables), *settings = CASES["rotary in part"]
    program = fs.compile(*model_of(kind, [x[:0], positions[:0], *tables], *settings), target="cpu")
    assert meaning(program).shape == (0, 3, 40)


def test_a_cache_is_written_at_lengths_that_are_data():
    model, feeds = model_of(*CASES[name := "token after uneven pasts"])
    program = fs.compile(model, feeds | {"x5": feeds["x5"] * 0}, target="cpu")
    assert "x5" in program.graph.inputs
    assert_recorded(name, program(feeds))


@pytest.mark.parametrize("channels_last", [0, 1])
def test_group_norm(channels_last):
    image, shift = random(2, 8, 3, 5), random(8)
    normalised = functional.group_norm(torch.tensor(image), 2, *map(torch.tensor, (GAIN, shift)))
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    settings = {"groups": 2, "activation": channels_last, "channels_last": channels_last}
    program = one_op("com.microsoft.GroupNorm", image.transpose(order), GAIN, shift, **settings)
    expected = functional.silu(normalised) if channels_last else normalised
    np.testing.assert_allclose(meaning(program), expected.permute(order), atol=1e-5)


def test_split_gelu_gates_the_first_half_by_the_second():
    value, gate = torch.tensor(X + GAIN).chunk(2, -1)
    program = one_op("com.microsoft.BiasSplitGelu", X, GAIN)
    np.testing.assert_allclose(meaning(program), value * functional.gelu(gate), atol=1e-5)


def test_packed_operands_mean_what_separate_ones_do():
    def attend(*operands):
        return meaning(one_op("com.microsoft.MultiHeadAttention", *operands, num_heads=2))

    packed = random(2, 3, 2, 3, 4)
    query, key, value = (packed[:, :, :, k].reshape(2, 3, 8) for k in range(3))
    np.testing.assert_array_equal(attend(packed), attend(query, key, value))
    np.testing.assert_array_equal(attend(query, packed[:, :, :, 1:]), attend(query, key, value))


@pytest.mark.parametrize(
    ("kind", "operands", "attributes", "error", "message"),
    [
        ("Attention", PROJECTION, {"do_rotary": 1}, UnsupportedError, "attribute do_rotary"),
        ("Attention", [*PROJECTION, *[None] * 3, X], {}, UnsupportedError, "operand 7"),
        ("Attention", [*PROJECTION, np.ones((2, 1, 3, 3), "i4")], {}, UnsupportedError, "mask of"),
        ("Attention", [X], {}, ShapeError, "lacks its weights"),
        ("MultiHeadAttention", QKV, {"unidirectional": 1}, UnsupportedError, "cross attention"),
        ("GroupQueryAttention", QKV, {"causal": 0}, UnsupportedError, "attribute causal"),
    ],
)
def test_what_a_rule_does_not_take_is_refused(kind, operands, attributes, error, message):
    with pytest.raises(error, match=message):
        one_op(f"com.microsoft.{kind}", *operands, num_heads=2, **attributes)


def test_an_attribute_that_is_turned_off_is_passed_over():
    program = one_op("com.microsoft.Attention", *PROJECTION, num_heads=2, do_rotary=0)
    assert_recorded("attention", meaning(program))


@patch.dict(REGISTERED)
def test_a_registered_op_comes_before_a_rule():
    fs.register_op("QuickGelu", "-{0}", np.negative)
    np.testing.assert_array_equal(meaning(one_op("com.microsoft.QuickGelu", X)), -X)
