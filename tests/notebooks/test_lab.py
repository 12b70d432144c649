import os
from argparse import Namespace

import pytest

from fusescope.cli import lab

SHIPPED = {path.name: path.read_bytes() for path in lab.shipped_notebooks().glob("*.ipynb")}


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """Runs `fusescope lab` up to Jupyter's start, and gives the notebook that it would open."""
    commands = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "execv", lambda program, command: commands.append(command))

    def opened():
        lab.run(Namespace(folder=tmp_path, jupyter=[]))
        (url,) = (word for word in commands[-1] if "default_url" in word)
        return tmp_path / url.partition("/lab/tree/")[2]

    return opened


def notebooks_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.ipynb")}


def test_a_deleted_notebook_comes_back_and_the_users_own_stay(opened, tmp_path):
    assert opened() == tmp_path / lab.TOUR and notebooks_in(tmp_path) == SHIPPED
    own = {lab.TOUR: b"edited", "05-mine.ipynb": b"mine"}
    for name, text in own.items():
        (tmp_path / name).write_bytes(text)
    (tmp_path / "00-contents.ipynb").unlink()
    assert opened() == tmp_path / lab.TOUR and notebooks_in(tmp_path) == SHIPPED | own


def test_the_course_does_not_mix_with_an_earlier_releases_notebooks(opened, tmp_path):
    released = dict.fromkeys([lab.TOUR, "05-editing.ipynb"], b"edited")
    for name, text in released.items():
        (tmp_path / name).write_bytes(text)
    tour = opened()
    assert notebooks_in(tour.parent) == SHIPPED and notebooks_in(tmp_path) == released

    tour.write_text("edited too")
    (tmp_path / "05-editing.ipynb").unlink()
    assert opened() == tour and tour.read_text() == "edited too"


def test_no_notebook_of_the_course_counts_as_a_former_one():
    assert not {f"{name}.ipynb" for name in lab.FORMER} & SHIPPED.keys()
