"""`fusescope lab`: copies the notebooks to a working folder and opens the tour."""

import os
import sys
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from fusescope.errors import MissingToolError
from fusescope.runtime.disk import write_whole

TOUR = "01-tour.ipynb"
FORMER = (
    *("05-editing", "06-epilogues", "07-export", "08-extending", "09-reduction-bugs"),
    *("10-paddle-pinn-and-log", "11-paddle-ssd", "12-pytorch-transformer", "13-onnx"),
    *("14-profiling", "15-attention", "20-colab-and-kaggle"),
)
"""Notebooks that earlier releases copied, and that the course does not have."""


def shipped_notebooks() -> Path:
    """Inside the package in a wheel, and at the top of the repository in a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "notebooks"
    return installed if installed.is_dir() else package.parents[1] / "notebooks"


def course_folder(folder: Path) -> Path:
    """Beside former notebooks the course has its own folder, since their tour leads to them."""
    apart = folder / "fusescope-course"
    crowded = any((folder / f"{name}.ipynb").exists() for name in FORMER)
    return apart if crowded or apart.is_dir() else folder


def copy_notebooks(folder: Path) -> None:
    """Adds the notebooks that the folder lacks. One that is there may hold the user's edits."""
    folder.mkdir(parents=True, exist_ok=True)
    for notebook in shipped_notebooks().glob("*.ipynb"):
        if not (folder / notebook.name).exists():
            write_whole(folder / notebook.name, notebook.read_bytes())


def run(arguments: Namespace) -> None:
    if find_spec("jupyterlab") is None:
        raise MissingToolError("JupyterLab is not installed. Run `pip install jupyterlab`.")
    folder = arguments.folder.resolve()
    course = course_folder(folder)
    copy_notebooks(course)
    print(f"The notebooks are in {course}. Delete one to get a fresh copy.", flush=True)
    tour = (course / TOUR).relative_to(folder)
    command = [sys.executable, "-m", "jupyterlab", f"--LabApp.default_url=/lab/tree/{tour}"]
    if os.geteuid() == 0:  # as in most containers, where Jupyter would otherwise refuse to start
        command.append("--allow-root")
    os.chdir(folder)
    os.execv(sys.executable, [*command, *arguments.jupyter])
