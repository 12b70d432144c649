"""Runs each page's examples in order, in an empty folder, after the manual's first program."""

import ast
import linecache
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from fusescope import cli, schedule
from fusescope.cli.arguments import _parser
from support.manual import PAGES, ROOT, blocks

PADDLE = ROOT / "tests/frontends/paddle/corpus"
NET = "def model(x):\n    return x.relu()\n"


def onnx_files():
    import onnx

    graphs = {
        "classifier": "(float[1, 8] x) => (float[1, 8] y) { y = Softmax(x) }",
        "encoder": """(int64[b, n] input_ids, int64[b, n] attention_mask) => (int64[b, n] y)
            { y = Mul(input_ids, attention_mask) }""",
    }
    for name, graph in graphs.items():
        text = f'<ir_version: 10, opset_import: ["": 18]> {name} {graph}'
        onnx.save(onnx.parser.parse_model(text), f"{name}.onnx")
    return {"ids": np.array([[5, 7, 9]]), "mask": np.array([[1, 1, 0]])}


def paddle_files():
    shutil.copytree(PADDLE / "pir_ssd_head", "ssd")
    text = (PADDLE / "pir_softmax/program.txt").read_text()
    return {"image": np.load("ssd/inputs.npz")["image"], "text": text}


def net_file():
    Path("net.py").write_text(NET)
    return {}


# What a page takes the reader to have: each makes the files, and gives the variables.
GIVEN = {"docs/onnx.md": onnx_files, "docs/paddle.md": paddle_files, "docs/use.md": net_file}

# What a page's comments and sentences say of its examples.
CLAIMS = {
    "docs/architecture.md": "program.kernels[0].name == 'f_0' "
    "and program.kernels[0].schedule == {'threads': 256, 'vector': 4}",
    "docs/comparing.md": "str(comparison.check()).startswith('The results agree within rounding.')",
    "docs/extending.md": "np.allclose(program(x, x[0]), reference(x, x[0], 1e-6) + x, atol=1e-5)",
    "docs/measuring.md": "tuned.tuning.estimated.all()",
    "docs/onnx.md": "hidden.tolist() == [[5, 7, 0]]",
    "docs/start.md": "np.allclose(y, softmax(x)) and np.allclose(edited(x), y)",
    "docs/training.md": "x.grad.any() and layer.weight.grad.any()",
    "docs/use.md": "open('page.html').read(15).lower() == '<!doctype html>'",
}


def run_python(page, block, scope):
    """Tracebacks have the page's line numbers, and Triton and the explorer can read the source."""
    name, source = f"<{page}:{block.line}>", "\n" * block.line + block.text
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), scope)


def run_shell(page, block, scope):
    for line in block.text.splitlines():
        command, *arguments = shlex.split(line, comments=True)
        assert command == "fusescope" and cli.main(arguments) == 0


def find_in_kernel(page, block, scope):
    assert block.text.strip() in scope["program"].kernels[0].source


def find_in_header(page, block, scope):
    headers = [set(path.read_text().splitlines()) for path in Path().glob("*/*.h")]
    assert any(set(block.text.splitlines()) <= header for header in headers)


def is_shown(printed, output):
    """The page may wrap lines, and write … for a number."""
    parts = " ".join(output.split()).split("…")
    return re.fullmatch(r"[\d.e+-]+".join(map(re.escape, parts)), " ".join(printed.split()))


RUNNERS = {"python": run_python, "sh": run_shell, "cuda": find_in_kernel, "c": find_in_header}


@pytest.mark.parametrize("page", [x for x in PAGES if not all(y.excuse for y in blocks(x))])
def test_its_examples_run_and_print_what_it_shows(page, no_gpu, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # `tune()` would compile twenty schedules.
    monkeypatch.setattr(schedule, "candidates", lambda kind, target: [{"threads": 128}])
    scope = {"__name__": "__main__"}
    if page != "README.md":
        run_python("docs/start.md", blocks("docs/start.md")[0], scope)
    scope |= GIVEN.get(page, dict)()
    for block in (each for each in blocks(page) if not each.excuse):
        RUNNERS[block.language](page, block, scope)
        printed = capsys.readouterr().out
        assert block.output is None or is_shown(printed, block.output), printed
    assert page not in CLAIMS or eval(CLAIMS[page], scope)


def test_examples_that_cannot_run_here_are_well_formed():
    for block in (block for page in PAGES for block in blocks(page) if block.excuse):
        assert re.search("needs .*GPU|installs packages", block.excuse) and not block.output
        if block.language == "python":
            ast.parse(block.text)
        else:
            subprocess.run(["bash", "-n"], input=block.text, text=True, check=True)
            for arguments in re.findall(r"fusescope (.+)", block.text):
                _parser().parse_args(shlex.split(arguments))
