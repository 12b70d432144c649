import nbformat
import pytest
from nbclient import NotebookClient

from fusescope.commands.lab import shipped_notebooks

NOTEBOOKS = sorted(shipped_notebooks().glob("*.ipynb"))
PEAK_MEMORY = """
import resource
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.5 * 2**20, "too much for Binder"
"""


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_from_top_to_bottom(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(PEAK_MEMORY))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert sum(len(cell.get("outputs", ())) for cell in notebook.cells) >= 2
