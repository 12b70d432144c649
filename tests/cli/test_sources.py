"""`show` and `export` on files and `--input` values as people write them."""

import math
import sys
from pathlib import Path

import onnx
import pytest

import fusescope as fs
from fusescope.cli import main
from fusescope.cli.inputs import read_dynamic, read_inputs

DOUBLE = "def f(x):\n    return x * 2\n"
TORCH = """
import torch
from torch import nn

def f(x, approximate="none"):
    return nn.functional.gelu(x.softmax(-1), approximate=approximate)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout = nn.Linear(8, 4), nn.Dropout()

    def forward(self, x):
        return self.dropout(self.linear(x)).tanh()

class Wide(Net):
    def __init__(self, width):
        super().__init__()

model = Net().eval()
"""
MODEL = """
<ir_version: 8, opset_import: ["": 13]>
rows (float[n, 12] x, int64[2] shape) => (y) { reshaped = Reshape(x, shape)  y = Tanh(reshaped) }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("double.py").write_text(DOUBLE)
    Path("net.py").write_text(TORCH)
    onnx.save(onnx.parser.parse_model(MODEL), "rows.onnx")


@pytest.fixture
def export(capsys):
    """Gives the CUDA that was written, or None, and what went to stderr."""

    def export(source, *inputs, flags=()):
        inputs = [part for text in inputs for part in ("--input", text)]
        status = main(["export", source, *inputs, "--target", "h100", *flags, "-o", "out"])
        cuda = "".join(path.read_text() for path in Path("out/src").glob("*.cu"))
        return None if status else cuda, capsys.readouterr().err

    return export


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        (" x = Float16 [ 64 , 128, ] ", "x", fs.spec((64, 128), "float16")),
        ("'x=np.float32[64x128]'", "x", fs.spec((64, 128))),
        ("x: torch.int64[1_024]", "x", fs.spec(1024, "int64")),
        ("input:0=bf16[]", "input:0", fs.spec((), "bfloat16")),
        ("eps=1e-5", "eps", 1e-5),
        ("fill=-inf", "fill", -math.inf),
        ("causal=false", "causal", False),
        ("mode=tanh", "mode", "tanh"),
        ("mode='tanh'", "mode", "tanh"),
        ("axis=(0, 1)", "axis", (0, 1)),
    ],
)
def test_an_input_is_read_as_it_was_meant(text, name, value):
    assert read_inputs([text]).kwargs == {name: value}


@pytest.mark.parametrize(
    "text",
    ["x=float[8]", "x=i8[8]", "x=float32[1,024]", "x=float32[4,,8]", "x=float32[n]", "eps=0,5", ""],
)
def test_an_input_that_could_mean_two_things_is_refused(text):
    with pytest.raises(fs.FusescopeError, match=r"ambiguous|Cannot read"):
        read_inputs([text])


@pytest.mark.parametrize("source", ["add.cu", "add.cu:saxpy", "add.ptx"])
def test_a_kernels_file_is_told_how_to_be_launched(source, capsys):
    assert main(["show", source, "-o", "page.html"]) == 1
    message = capsys.readouterr().err
    assert f"fs.load_kernel('{source.partition(':')[0]}')" in message
    assert "launch.py:launch" in message and "Paddle" not in message


def test_a_shape_without_a_dtype_is_pointed_out(export):
    assert "warning: Every --input is a constant" in export("double.py:f", "x=[64,128]")[1]


@pytest.mark.parametrize("source", ["FN.PY:f", "FN.PY::f", "FN.PY:f()", "~/FN.PY:f"])
def test_a_file_is_found_however_it_is_spelled(export, source, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("FN.PY").write_text(f"import argparse\nargparse.ArgumentParser().parse_args()\n{DOUBLE}")
    assert "* 2.0f" in export(source, "float32[8]")[0]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"def f(x):\n    return x +\n", "`return x +` ({}:2): SyntaxError"),
        (b"import not_installed\n", "({}:1): ModuleNotFoundError"),
        (b"def f(x):\n    return y\n", "({}:2): NameError"),
        (b"import json\njson.loads('')\n", "({}:2): JSONDecodeError"),
        (b"raise SystemExit\n", "({}:1): The file exits"),
        (DOUBLE.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_fault_in_the_file_is_one_line_with_its_place(export, contents, message):
    Path("mine.py").write_bytes(contents)
    cuda, said = export("mine.py:f", "x=float32[8]")
    assert cuda is None and said.count("\n") == 1 and message.format("mine.py") in said


def test_a_fault_of_ours_keeps_its_traceback(export, monkeypatch):
    monkeypatch.setattr("fusescope.build.compile_graph", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        export("double.py:f", "x=float32[8]")


def test_torch_takes_a_function(export):
    cuda, said = export("net.py:f", "x=bfloat16[4,8]", "approximate=tanh", flags=["--torch"])
    assert "tanhf" in cuda and "bfloat16[4, 8]" in cuda and not said


@pytest.mark.parametrize("name", ["model", "Net"])
def test_torch_takes_a_module_with_its_weights(export, name):
    cuda, said = export(f"net.py:{name}", "x=float32[4,8]", flags=["--torch"])
    assert "tanhf" in cuda and "linear_weight" in cuda
    assert said.startswith("fusescope: warning: Net is a class") == (name == "Net")


def test_show_takes_torch_too():
    assert main(["show", "net.py:model", "--torch", "--input", "x=float32[4,8]", "-o", "p"]) == 0
    assert "dropout" in Path("p").read_text()


@pytest.mark.parametrize(
    ("source", "inputs", "flags", "advice"),
    [
        ("net.py:f", ["x=float32[8]"], [], "add --torch"),
        ("net.py:Wide", ["x=float32[8]"], ["--torch"], "`model = Wide(...).eval()`"),
        ("net.py", [], ["--torch"], "It has: f, Net, Wide, model."),
        ("net.py:model", ["x=float16[4,8]"], ["--torch"], "their dtypes differ"),
        ("weights.pt", [], [], "file.py:name with --torch"),
        ("notes.ipynb:f", [], [], "notes.ipynb is not a .py file"),
        ("double.py:f", ["x=float32[8]"], ["--target", "cpu"], "Use --target h100"),
        ("rows.onnx", [], [], "--input 'x=float32[1,12]'"),
        ("rows.onnx", ["x=float16[1,12]"], [], "--input 'x=float32[1,12]'"),
        ("rows.onnx", ["x=word"], [], "--input 'x=float32[1,12]'"),
        ("rows.onnx", ["y=float32[1,12]"], [], "Use --input for these: x: float32[n, 12]"),
        ("rows.onnx", ["x=float32[1,12]"], [], "--input 'shape=[3,4]'"),
    ],
)
def test_a_refusal_advises_the_flag(export, source, inputs, flags, advice):
    cuda, said = export(source, *inputs, flags=flags)
    assert cuda is None and advice in said and "fs." not in said


def test_the_advice_works_and_python_keeps_its_own(export):
    assert "tanhf" in export("rows.onnx", "x=float32[1,12]", "shape=[3,4]")[0]
    Path("out/README.md").write_text("mine")
    assert "pass --overwrite." in export("rows.onnx", "x=float32[1,12]", "shape=[3,4]")[1]
    with pytest.raises(fs.FusescopeError, match=r"fs\.spec"):
        fs.compile("rows.onnx")


def test_dynamic_names_axes_and_backward_adds_the_gradient(export):
    flags = ["--torch", "--backward", "--dynamic", "x:0=rows"]
    assert "tanhf" in export("net.py:model", "x=float32[4,8]", flags=flags)[0]
    assert "`float32[rows, 4]`" in Path("out/README.md").read_text()
    assert "int64_t rows" in Path("out/backward/net_backward_kernels.h").read_text()
    flags = ["--dynamic", "declared", "--input", "shape=[-1,4]"]
    assert "tanhf" in export("rows.onnx", "x=float32[2,12]", flags=flags)[0]
    assert "`float32[n * 3, 4]`" in Path("out/README.md").read_text()


def test_dynamic_values():
    texts = ["x:0=batch, -1=length", "ids:0:0=batch"]
    assert read_dynamic(texts) == {"x": {0: "batch", -1: "length"}, "ids:0": {0: "batch"}}
    for texts in (["x"], ["0=n"], ["x:n"], ["x:0=n", "x:0=m"], ["declared", "x:0=n"]):
        with pytest.raises(fs.FusescopeError, match="--dynamic"):
            read_dynamic(texts)
