"""The `fusescope` command: its arguments. Each subcommand's work is in a module beside this."""

import argparse
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fusescope.cli import bench, doctor, lab, report, sources
from fusescope.errors import FusescopeError, FusescopeWarning
from fusescope.targets import TARGETS


def _add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a model, or file.py:function")
    parser.add_argument(
        "--torch",
        action="store_true",
        help="the inputs are tensors, and SOURCE is a PyTorch function or module",
    )
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an argument: an array such as 'x=float32[64,128]', or a scalar such as eps=1e-5",
    )
    parser.add_argument(
        "--dynamic",
        action="append",
        default=[],
        metavar="ARRAY:AXIS=SIZE",
        help="an axis whose size is given at run time, such as x:0=batch or x:0=batch,1=length; "
        "or 'declared', for those that a model declares",
    )
    parser.add_argument("--backward", action="store_true", help="with --torch: the gradient too")
    parser.add_argument("--target", choices=TARGETS, help="default: the GPU present, else h100")
    parser.add_argument("--precision", choices=("exact", "fast"), default="exact")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("fusescope", description="A compiler explorer for fusion.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser(
        "lab",
        help="open the notebooks in JupyterLab",
        epilog="Other options go to JupyterLab, as in --port=9000 or --no-browser.",
    )
    command.add_argument("--folder", type=Path, default=Path("fusescope-notebooks"))
    command.set_defaults(run=lab.run, jupyter=[])

    command = commands.add_parser("show", help="write the explorer as one offline page")
    _add_source(command)
    command.add_argument("-o", "--output", type=Path, required=True, metavar="PAGE")
    command.set_defaults(run=sources.show)

    command = commands.add_parser("export", help="write kernels that work without fusescope")
    _add_source(command)
    command.add_argument("--format", choices=("cuda", "cupy", "torch"), default="cuda")
    command.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    command.add_argument("--overwrite", action="store_true", help="replace files that you changed")
    command.set_defaults(run=sources.export)

    command = commands.add_parser("bench", help="time the compiler and its kernels")
    command.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default: all")
    command.add_argument("--only", action="append", choices=bench.SECTIONS, help="a section")
    command.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    command.set_defaults(run=bench.run)

    command = commands.add_parser("doctor", help="list what is installed, and what is missing")
    command.set_defaults(run=doctor.run)

    command = commands.add_parser("report", help="test and time the GPU, for a bug report")
    command.set_defaults(run=report.run)
    return parser


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Python would show ours with the line that called fusescope, which here is the launcher's."""
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if category is FusescopeWarning:
            print(f"fusescope: warning: {message}", file=sys.stderr)
        else:
            usual(message, category, *place, **more)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments, others = parser.parse_known_args(argv)
    if "jupyter" in arguments:
        arguments.jupyter = others
    elif others:
        hint = " (quote each value, and repeat --input)" if getattr(arguments, "input", ()) else ""
        parser.error(f"unrecognized arguments: {' '.join(others)}{hint}")
    try:
        with _plain_warnings():
            arguments.run(arguments)
    except (FusescopeError, OSError) as error:
        print(f"fusescope: {error}", file=sys.stderr)
        return 1
    return 0
