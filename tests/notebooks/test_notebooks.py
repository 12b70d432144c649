import importlib.util
import re
import subprocess
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from fusescope import machine
from fusescope.cli.lab import TOUR, shipped_notebooks
from fusescope.timing.tune import NOISY

NOTEBOOKS = sorted(shipped_notebooks().glob("*.ipynb"))
COLAB = shipped_notebooks() / "20-colab-and-kaggle.ipynb"
PEAK_MEMORY = """
import resource
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.5 * 2**20, "too much for Binder"
"""
HELPERS = """
def launches(*arguments, **options):
    return fs.compile(*arguments, **options).kernels


def faults(cell):
    return [finding.kind for finding in Out[cell].findings]


def figure(profile, column):
    return profile.table[column].item()


def gain(before, after):
    return figure(before, "estimated_ms") / figure(after, "estimated_ms")


def ops_by_kernel(program):
    ops = {node.name: node.origin.op for node in program.graph.nodes}
    return [" ".join(ops[name] for name in kernel.nodes) for kernel in program.kernels]
"""
CLAIMS = {
    "01": {
        "The five ops of the graph became the one kernel": (
            "len(program.kernels) == 1 and len(launches(program, fuse=False)) == 5"
        ),
    },
    "02": {
        "transposes tiles in shared memory": (
            "'__shared__' in launches(lambda a, b: a + b.T, *[fs.spec((512, 512))] * 2)[0].source"
        ),
    },
    "03": {
        "two reductions in one kernel": "len(program.kernels) == 1",
        "The kernel must end first": "len(launches(scale_by_heaviest_row, x)) > 1",
        "they are split into partial sums": (
            "len(launches(cases['rows'][0], fs.spec(cases['few long rows'][1]))) == 2"
        ),
    },
    "04": {
        "adding 0.75 changes nothing": "(exact(big, small)[0], fast(big, small)[0]) == (0, 0.75)",
        "names the first node that drifts": "fs.compile(variance, x).check().drift == 'difference'",
        "stalls at 2048": "ones.sum(axis=0)[0] == 2048",
    },
    "05": {
        "and it is right": "Out[1].ok",
        "Now break it": "not any(Out[k].ok for k in (2, 3, 4))",
        "A missing barrier": "Out[2].table.eval('wrong == 32 and max_error > 0').item()",
    },
    "06": {
        "the activation are its epilogue": "Out[5][-1].title == 'conv2d + batch_norm + add + relu'",
        "Two small kernels first": "[each.flops > 0 for each in Out[5]] == [False, False, True]",
        "has a `library` row": "'library' in Out[3].index",
    },
    "07": {
        "saves its inputs and one value for each row": (
            "program.saved.query('saved').bytes.tolist() == [4 * x.numel(), 4 * 256, 4 * 4 * 16]"
        ),
        "only the gradient has one": (
            "all(each in Path('rms-torch/README.md').read_text() "
            "for each in ('there are no guards', 'The gradient also needs'))"
        ),
    },
    "08": {
        "fuses like any other": "len(launches(capped_softmax, x)) == 1",
        "The ops around it still fuse": "len(program.kernels) == 2 and Out[3].ok",
    },
    "09": {
        "as the textbook prints it": "Out[1].ok",
        "just past an array": "faults(2) == ['out_of_bounds']",
        "holds zero by luck": "faults(3) == ['uninitialised_variable']",
        "that another has not yet written": "faults(4) == ['missing_barrier']",
        "must reach the same": "faults(5) == ['divergent_barrier']",
        "so this is a race too": "faults(6) == ['missing_barrier']",
        "is the cure": "Out[7].ok",
        "No barrier spans blocks": "faults(8) == faults(9) == ['block_race']",
        "only the reference can tell": "not Out[10].ok and not faults(10)",
        "all of them must call": "faults(11) == ['bad_shuffle']",
    },
    "10": {
        "about a hundred primitive ops": (
            "90 < len(program._build.capture.listings[0].text.splitlines()) < 110"
        ),
        "Finite differences of the first should give the third": (
            "np.allclose(laplacian, estimate, atol=0.05, rtol=0.05)"
        ),
    },
    "11": {
        "It takes six launches: three registered kernels": (
            "[kernel.kind == 'registered' for kernel, ops in zip(program.kernels, "
            "ops_by_kernel(program)) if 'nms' in ops] == [True] * 3 + [False] * 3"
        ),
        "shares a kernel with its batch norm and ReLU": (
            "all('conv2d' in x and 'relu' in x for x in ops_by_kernel(program) if 'norm' in x)"
        ),
        "the boxes hardly move": "np.abs(halves - detections).max() < 0.01",
    },
    "12": {
        "The mask is never stored": (
            "['bmm' in ops for ops in ops_by_kernel(program) if 'triu' in ops] == [True]"
        ),
    },
    "13": {
        "in the first matmul's epilogue": (
            "{'MatMul', 'Erf'} < {*ops_by_kernel(program)[0].split()}"
        ),
        "a launch for each of the model's ops": (
            "len(launches(program, fuse=False)) == len(model.graph.node)"
        ),
    },
    "14": {
        "Its store touches 32": "naive.table.eval('store_sectors == 32 * store_requests').item()",
        "DRAM moves each byte only once": "figure(naive, 'dram_bytes') < 1.05 * 8 * 4096**2",
        "L2 that cannot keep up": "figure(naive, 'limiter') == 'L2'",
        "As the advice says": "'tile of shared memory' in naive.advice['message'][0]",
        "the limiter has moved to shared memory": "'shared' in figure(tiled, 'limiter')",
        "Line 9 reads a column": "tiled.advice['line'].tolist() == [9]",
        "DRAM is now the limiter": "figure(padded, 'limiter') == 'DRAM' and padded.advice.empty",
        "more than ten times as fast": "gain(naive_gemm, coalesced) > 10",
        "so there is no advice": "coalesced.advice.empty",
        "L1 and the load/store units bind": (
            "{*limiters(coalesced).index[:2]} == {'L1 and shared memory', 'load/store units'}"
        ),
        "Global loads fell 32-fold": (
            "figure(coalesced, 'load_requests') == 32 * figure(shared, 'load_requests')"
        ),
        "the time by less than a third": "1 < gain(coalesced, shared) < 1.5",
        "about three times as fast": "2.5 < gain(shared, four) < 3.7",
        "shared memory still binds": "'shared' in figure(four, 'limiter')",
        "within a fifth of the float32 pipe's": (
            "figure(eight, 'estimated_ms') < 1.2 * eight.limiters['float32 pipe'].item()"
        ),
        "Occupancy has fallen, but latency is not the limiter": (
            "figure(eight, 'occupancy') < figure(four, 'occupancy') "
            "and figure(eight, 'limiter') != 'latency' and gain(four, eight) > 1"
        ),
    },
    "15": {
        "Three kernels": "[len(each.kernels) for each in (three, two, one)] == [3, 2, 1]",
        "It does not.": "error < 1e-12",
        "cross the memory bus four times": "three.summary().bytes.sum() == (4 << 27) + (4 << 22)",
        "they cross the bus twice": "two.summary().bytes.sum() == (2 << 27) + (4 << 22)",
        "it moves only the four arrays": "one.kernels[0].bytes == 4 << 22",
        "A causal mask halves the work": "0.45 < causal / full < 0.6",
        "compares it with float64": "report.ok",
    },
}
"""What a notebook's prose says, and an expression that is true in its kernel if that holds."""


def prose_of(path):
    cells = nbformat.read(path, as_version=4).cells
    return " ".join(" ".join(c.source for c in cells if c.cell_type == "markdown").split())


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_from_top_to_bottom(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    claims = CLAIMS.get(path.name[:2], {})
    assert not [claim for claim in claims if claim not in prose_of(path)]
    checks = [f"assert {holds}, {claim!r}" for claim, holds in claims.items()]
    notebook.cells += map(nbformat.v4.new_code_cell, [PEAK_MEMORY, HELPERS, *checks])
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert len(outputs) >= 2
    warnings = [output.text for output in outputs if "Warning" in output.get("text", "")]
    assert not [text for text in warnings if NOISY not in text]  # the machine may be busy
    if path == COLAB:  # a shell command that fails does not stop a notebook
        printed = "".join(output.get("text", "") for output in outputs)
        assert "passed  softmax" in printed and "FAILED" not in printed, printed
        assert ("Nothing ran on a GPU" in printed) == (machine.present_target() is None)


def test_next_leads_from_the_tour_through_every_notebook():
    following = [re.findall(r"Next: \[.*?\]\((.*?)\)\.$", prose_of(path)) for path in NOTEBOOKS]
    assert [[TOUR], *following] == [*([path.name] for path in NOTEBOOKS), []]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_links_work_in_the_folder_that_lab_copies(path):
    links = re.findall(r"\]\((.*?)\)", prose_of(path))
    assert set(links) <= {each.name for each in NOTEBOOKS}
    for page in re.findall(r"`(docs/.*?)`", prose_of(path)):
        assert (Path(__file__).parents[2] / page).is_file()


@pytest.mark.parametrize("package", ["torch", "onnx"])
def test_a_missing_framework_gets_the_command_that_installs_it(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    cells = [cell for path in NOTEBOOKS for cell in nbformat.read(path, as_version=4).cells]
    importing = [c.source for c in cells if re.search(rf"(import|from) {package}\b", c.source)]
    assert importing
    for code in importing:
        with pytest.raises(ImportError, match=f"%pip install {package}"):
            exec(code, {})


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Runs the cell that installs, and gives what it asked of pip."""
    cell = nbformat.read(COLAB, as_version=4).cells[1].source
    asked = []

    def pip(command, **options):
        asked.append(command[3:])
        return subprocess.CompletedProcess(command, 0, "protobuf==5.29.6\n", "")

    def install(source, found):
        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "run", pip)
            patch.setattr(importlib.util, "find_spec", lambda name: found)
            exec(cell.replace('SOURCE = ""', f"SOURCE = {source!r}"), {})
        return asked

    monkeypatch.chdir(tmp_path)
    return install


def test_nothing_is_installed_over_fusescope(install):
    assert install(".", importlib.util.find_spec("fusescope")) == []


@pytest.mark.parametrize("found", [None, ModuleSpec("fusescope", None)], ids=["absent", "a clone"])
def test_installing_pins_what_is_there(install, found, tmp_path):
    with pytest.raises(ValueError, match="Set SOURCE"):
        install("", found)
    Path("my clone").mkdir()
    *_, pins, requirement = install("my clone", found)[-1]
    assert requirement == f"fusescope[cuda12] @ {tmp_path.as_uri()}/my%20clone"
    assert Path(pins).read_text() == "protobuf==5.29.6\n"
