import importlib.util
import re
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from pathlib import Path

import nbformat
import psutil
import pytest
from nbclient import NotebookClient

from fusescope import machine
from fusescope.cli.lab import TOUR, shipped_notebooks
from notebooks.claims import CLAIMS, HELPERS, PRINTED

ROOT = Path(__file__).parents[2]
CONTENTS, *NOTEBOOKS = sorted(shipped_notebooks().glob("*.ipynb"))
COLAB = NOTEBOOKS[-1]
MOST_BYTES = 1.5e9
"""Binder's 2 GB, less Jupyter's server and what the explorer does once a browser shows it."""


def cells_of(path, kind):
    return [c.source for c in nbformat.read(path, as_version=4).cells if c.cell_type == kind]


def prose_of(path):
    return " ".join(" ".join(cells_of(path, "markdown")).split())


def links_in(text):
    return re.findall(r"\]\((.*?)\)", text)


def topic_of(path):
    return path.stem[3:]


@contextmanager
def resident_bytes(client):
    """Gives a list of samples of the memory of a notebook's kernel and all that it has started."""
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(0.25):
            with suppress(psutil.Error, AttributeError):  # a process has ended, or not yet begun
                kernel = psutil.Process(client.km.provisioner.process.pid)
                family = [kernel, *kernel.children(recursive=True)]
                samples.append(sum(each.memory_info().rss for each in family))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        done.set()
        sampler.join()


def checks_of(path, earlier):
    """A cell that asserts the claims, in a kernel that ran `earlier` cells before the notebook."""
    claims = {} if path == COLAB else CLAIMS[topic_of(path)]
    assert not [claim for claim in claims if claim not in prose_of(path)]
    lines = [HELPERS, f"Out = {{count - {earlier}: value for count, value in Out.items()}}"]
    lines += [f"assert {holds}, {claim!r}" for claim, holds in claims.items()]
    return nbformat.v4.new_code_cell("\n".join([*lines, "%reset -f"]))


def runs():
    """Each notebook has a kernel of its own, but PyTorch is slow to start, so those that use it
    share one. The memory measured is then an upper bound for each."""
    torch = [path for path in NOTEBOOKS if "import torch" in cells_of(path, "code")[0]]
    return [*([path] for path in NOTEBOOKS if path not in torch), torch]


@pytest.mark.parametrize("paths", runs(), ids=lambda paths: "+".join(each.stem for each in paths))
def test_a_notebook_runs_from_top_to_bottom(paths, tmp_path):
    notebook, own_cells = nbformat.v4.new_notebook(), {}
    for path in paths:
        cells = nbformat.read(path, as_version=4).cells
        assert not any(cell.get("outputs") for cell in cells)
        own_cells[path] = [nbformat.v4.new_code_cell(code) for code in cells_of(path, "code")]
        notebook.cells += [*own_cells[path], checks_of(path, len(notebook.cells))]
    client = NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}})
    with resident_bytes(client) as samples:
        client.execute()
    assert max(samples) < MOST_BYTES
    for path, cells in own_cells.items():
        outputs = [output for cell in cells for output in cell.outputs]
        assert len(outputs) >= 2
        printed = "".join(output.get("text", "") for output in outputs)
        assert "Warning" not in printed and PRINTED.get(topic_of(path), "") in printed, printed
        if path == COLAB:  # a shell command that fails does not stop a notebook
            assert "FAILED" not in printed, printed
            assert ("Nothing ran on a GPU" in printed) == (machine.present_target() is None)


def test_the_contents_list_every_notebook_by_its_number_and_title():
    rows = re.findall(r"(\d+)\. \[(.*?)\]\((.*?)\)", prose_of(CONTENTS))
    assert rows == [
        (str(number), cells_of(path, "markdown")[0].splitlines()[0][2:], path.name)
        for number, path in enumerate(NOTEBOOKS, 1)
    ]
    assert [int(path.name[:2]) for path in NOTEBOOKS] == [int(row[0]) for row in rows]


def test_next_leads_from_the_contents_through_every_notebook():
    pages = [CONTENTS, *NOTEBOOKS]
    following = [re.findall(r"Next: \[.*?\]\((.*?)\)\.$", prose_of(path)) for path in pages]
    assert following == [*([path.name] for path in NOTEBOOKS), []]
    assert following[0] == [TOUR]


def test_each_notebook_builds_on_earlier_ones():
    for number, path in enumerate(NOTEBOOKS, 1):
        heading = re.search(rf"\*Notebook {number} of .*?\*", prose_of(path))
        contents, *earlier = links_in(heading[0])
        assert contents == CONTENTS.name
        assert earlier or path.name == TOUR
        assert set(earlier) <= {each.name for each in NOTEBOOKS[: number - 1]}


def test_no_notebook_uses_a_term_that_a_later_one_explains():
    """A term is in bold where it is explained. So are the explorer's controls, with a capital."""
    earlier = ""
    for path in NOTEBOOKS:
        prose = re.sub(r"\[.*?\]\(.*?\)|`.*?`", "", prose_of(path))
        terms = re.findall(r"\*\*([a-z][\w /]*?|[A-Z0-9]+)s?\*\*", prose)
        assert not [term for term in terms if re.search(rf"\b{term}s?\b", earlier)], path.name
        earlier += prose


def test_links_work_in_the_folder_that_lab_copies():
    prose = " ".join(map(prose_of, [CONTENTS, *NOTEBOOKS]))
    assert set(links_in(prose)) == {each.name for each in [CONTENTS, *NOTEBOOKS]}
    assert not [page for page in re.findall(r"`(docs/.*?)`", prose) if not (ROOT / page).is_file()]


def test_binder_installs_all_that_the_notebooks_import():
    code = "\n".join(cell for path in NOTEBOOKS for cell in cells_of(path, "code"))
    imported = set(re.findall(r"^ *(?:import|from) (\w+)", code, re.MULTILINE))
    extras = re.search(
        r"^\.\[(.*)\]$", (ROOT / "binder/requirements.txt").read_text(), re.MULTILINE
    )
    always = {"fusescope", "IPython", "numpy", "pandas", *sys.stdlib_module_names}
    assert imported - always | {"cuda13"} == set(extras[1].split(","))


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
