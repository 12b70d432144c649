import numpy as np
import pytest
import torch

import fusescope as fs
from support.profiling import floats, transpose


class Layer(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.linear = torch.nn.LayerNorm(width), torch.nn.Linear(width, width)

    def forward(self, x):
        return self.linear(torch.nn.functional.gelu(self.norm(x)))


def test_a_model_too_large_for_memory_has_a_row_for_each_distinct_kernel():
    with torch.device("meta"):
        model = torch.nn.Sequential(*(Layer(2048) for _ in range(3)))
        program = fs.compile(model, torch.empty(1 << 23, 2048))
    summary, table = program.summary(), program.profile().table
    assert summary[["kernel", "title", "module", "launches"]].values.tolist() == [
        ["sequential_1", "linear", "*.linear", 3],
        ["sequential_0", "layer_norm + gelu", "*.norm", 3],
    ]
    assert summary.bytes.sum() == sum(kernel.bytes for kernel in program.kernels)
    assert summary.flops[0] == 3 * program.kernels[1].flops
    assert summary.estimated_ms.sum() == pytest.approx(table.estimated_ms.sum())
    assert summary.share.tolist() == pytest.approx(summary.estimated_ms / table.estimated_ms.sum())


def test_library_calls_of_one_shape_share_a_row():
    square = floats(64, 64)
    summary = fs.compile(lambda a, b: a @ b @ b @ a, square, square, matmul="library").summary()
    assert summary[["title", "kind", "launches", "share"]].values.tolist() == [
        ["matmul", "library", 3, 1]
    ]


def test_the_cpu_has_no_estimate_and_is_ranked_by_bytes():
    program = fs.compile(lambda x, y: (x + 1, y * 2), floats(100), floats(300), target="cpu")
    summary = program.summary()
    assert summary.estimated_ms.isna().all()
    assert summary[["title", "share"]].values.tolist() == [["multiply", 0.75], ["add", 0.25]]


def test_a_program_with_no_launch_has_empty_tables():
    program = fs.compile(np.exp, floats(0))
    assert program.summary().empty and program.profile().table.empty
    assert "0 ms" in program.profile()._repr_html_()


@pytest.mark.parametrize(
    ("function", "title"),
    [
        (lambda x: fs.nn.gelu(fs.nn.layer_norm(x)), "layer_norm + gelu"),
        (lambda x: np.exp(x.T).astype("f2"), "exp"),
        (lambda x: x.T.copy(), "transpose"),
        (lambda x: x.T.astype("f2"), "cast"),
        (lambda x: np.cos(np.sin(np.exp(-abs(x)))) + 1, "absolute + negative + exp + sin + 2 more"),
    ],
)
def test_titles(function, title):
    assert [kernel.title for kernel in fs.compile(function, floats(64, 64)).kernels] == [title]


def test_a_loaded_kernel_has_its_own_name_as_title():
    assert transpose(64, 0).kernels[0].title == "transpose"
