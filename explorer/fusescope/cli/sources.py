"""`fusescope show` and `fusescope export`: compile what the command line names."""

import inspect
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from fusescope.cli import scripts
from fusescope.cli.inputs import read_dynamic, read_inputs, warn_if_no_array
from fusescope.cli.scripts import Script
from fusescope.errors import FusescopeError, OptionError, advising_flags
from fusescope.frontends import refuse_a_kernel
from fusescope.frontends.base import Call
from fusescope.program import Program, compile

_CHECKPOINTS = (".pt", ".pth", ".pt2", ".safetensors")
_DOCTYPE = b"<!doctype html"


def show(arguments: Namespace) -> None:
    _refuse_to_replace(arguments.output)
    print(_program(arguments).to_html(arguments.output))


def export(arguments: Namespace) -> None:
    from fusescope.export import export

    known = set(sys.modules)
    build = _program(arguments)._build
    imported = [sys.modules[name] for name in sys.modules.keys() - known]
    sources = [str(inspect.getattr_static(module, "__file__", "")) for module in imported]
    script = Script.named_by(arguments.source)
    sources.append(str(script.path) if script else arguments.source)
    with advising_flags():
        paths = export(build, arguments.output, arguments.format, arguments.overwrite, sources)
    print(*paths, sep="\n")


def _refuse_to_replace(page: Path) -> None:
    """A program may read any file, such as a module or its weights, but none of those is a page."""
    if not page.is_file() or page.resolve().suffix.lower() in (".html", ".htm"):
        return
    with page.open("rb") as file:
        start = file.read(len(_DOCTYPE)).lower()
    if start not in (b"", _DOCTYPE):
        raise OptionError(
            f"{page} exists and is not a web page, so it may be the program or its data. "
            "Name another file, such as page.html."
        )


def _program(arguments: Namespace) -> Program:
    with advising_flags():
        refuse_a_kernel(re.sub(r"(?i)(\.cuh?|\.ptx):.*", r"\1", arguments.source))
    given = read_inputs(arguments.input)
    if script := Script.named_by(arguments.source):
        return _from_script(script, given, arguments)
    if arguments.torch or arguments.source.lower().endswith(_CHECKPOINTS):
        raise OptionError(
            f"PyTorch code is given as file.py:name with --torch, and {arguments.source} is not "
            "that. Load saved weights in a Python file. An ONNX or Paddle model needs no --torch."
        )
    if given.args and given.kwargs:
        raise OptionError("Give every --input of a model a name, or none.")
    examples = (given.kwargs,) if given.kwargs else given.args
    return _compile(Path(arguments.source), examples, arguments)


def _from_script(script: Script, given: Call, arguments: Namespace) -> Program:
    if arguments.torch:
        scripts.require_torch()
    with script.blamed():
        function = script.load()
    examples = scripts.bound(function, given)
    warn_if_no_array(given)
    if arguments.torch:
        examples = tuple(map(scripts.as_tensor, examples))
    try:
        with script.blamed():
            return _compile(function, examples, arguments)
    except FusescopeError as error:
        if arguments.torch or not scripts.may_use_torch(function):
            raise
        raise type(error)(f"{error} If {script.name} takes tensors, add --torch.") from None


def _compile(source: Any, examples: tuple[Any, ...], arguments: Namespace) -> Program:
    with advising_flags():
        options = {key: getattr(arguments, key) for key in ("target", "precision", "backward")}
        return compile(source, *examples, dynamic=read_dynamic(arguments.dynamic), **options)
