import json
from pathlib import Path

import numpy as np
import pytest

import fusescope as fs
from fusescope.export import FORMATS
from fusescope.export.folder import MANIFEST


def function(x):
    return np.exp(x) + 1


def compiled(**options):
    return fs.compile(function, fs.spec((4, 8)), **{"target": "h100", **options})


def snapshot(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


@pytest.mark.parametrize("format", FORMATS)
def test_exporting_twice_gives_the_same_bytes_and_lists_them(format, tmp_path):
    paths = compiled().export(tmp_path / "a" / "b", format)
    compiled().export(tmp_path / "c", format)
    first = snapshot(tmp_path / "c")
    compiled().export(tmp_path / "c", format)
    assert snapshot(tmp_path / "a" / "b") == first == snapshot(tmp_path / "c")
    assert set(paths) == {path for path in (tmp_path / "a").rglob("*") if path.is_file()}
    assert all(text in first["README.md"] for text in (b"float32[4, 8]", b"h100", b"row-major"))


def test_a_new_export_replaces_the_old_one_and_leaves_the_user_s_files(tmp_path):
    compiled(fuse=False).export(tmp_path / "out")
    (tmp_path / "out" / "notes.txt").write_text("mine")
    compiled().export(tmp_path / "out", "cupy")
    compiled().export(tmp_path / "fresh", "cupy")
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "fresh") | {"notes.txt": b"mine"}


@pytest.mark.parametrize("exported_before", [True, False])
def test_a_changed_file_is_replaced_only_on_request(exported_before, tmp_path):
    if exported_before:
        compiled(fuse=False).export(tmp_path)
    (tmp_path / "README.md").write_text("mine")
    before = snapshot(tmp_path)
    with pytest.raises(fs.FusescopeError, match=r"README\.md.*overwrite=True"):
        compiled().export(tmp_path)
    assert snapshot(tmp_path) == before
    compiled().export(tmp_path, overwrite=True)
    assert (tmp_path / "README.md").read_text().startswith("# function")


def test_a_changed_file_that_is_no_longer_exported_stays(tmp_path):
    compiled(fuse=False).export(tmp_path)
    (tmp_path / "src" / "function_1.cu").write_text("mine")
    compiled().export(tmp_path, overwrite=True)
    assert (tmp_path / "src" / "function_1.cu").read_text() == "mine"


def test_a_manifest_cannot_name_files_outside_its_folder(tmp_path):
    compiled().export(tmp_path / "a")
    compiled().export(tmp_path / "b")
    digests = json.loads((tmp_path / "a" / MANIFEST).read_text())
    (tmp_path / "b" / MANIFEST).write_text(json.dumps({"../a/check.cu": digests["check.cu"]}))
    compiled().export(tmp_path / "b")
    assert (tmp_path / "a" / "check.cu").exists()


@pytest.mark.parametrize("folder", ["old", "new/deep"])
@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_halfway_changes_nothing(folder, error, tmp_path, monkeypatch):
    compiled(fuse=False).export(tmp_path / "old")
    before, rename, count = snapshot(tmp_path), Path.rename, iter(range(1000))

    def failing(path, target):
        if next(count) == 5:
            raise error
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises((fs.FusescopeError, KeyboardInterrupt)):
        compiled().export(tmp_path / folder)
    assert snapshot(tmp_path) == before


def test_what_cannot_be_exported_is_refused(tmp_path):
    (tmp_path / "file").write_text("mine")
    program = compiled()
    no_parameters = program.edit("function_0", 'extern "C" __global__ void function_0() {}')
    for refused, message in [
        (lambda: program.export(tmp_path / "file"), "Cannot export"),
        (lambda: program.export(tmp_path / "out", "onnx"), "cuda, cupy, torch"),
        (lambda: compiled(target="cpu").export(tmp_path / "out"), "with_options"),
        (lambda: no_parameters.export(tmp_path / "out"), "exactly these pointers"),
    ]:
        with pytest.raises(fs.FusescopeError, match=message):
            refused()
    assert snapshot(tmp_path) == {"file": b"mine"}
