"""The Python that makes a build again."""

from collections.abc import Mapping
from types import FunctionType
from typing import Any

import numpy as np

from fusescope.build import Build
from fusescope.frontends.models import ModelSource
from fusescope.options import Options
from fusescope.plan import Launch
from fusescope.targets import TARGETS

WIDTH = 88


def recipe(build: Build) -> str:
    """Arrays are written as specs, because the user's names for them are not known."""
    parts = [_source(build), *map(_example, build.call.args)]
    parts += [f"{name}={value!r}" for name, value in _options(build.options).items()]
    call = f"program = fs.compile({', '.join(parts)})"
    if len(call) > WIDTH:
        call = "program = fs.compile(\n" + "".join(f"    {part},\n" for part in parts) + ")"
    return "\n".join([call, *(_edit(build, launch) for launch in build.edits.values())])


def _source(build: Build) -> str:
    """A model's file or a function's name. A module or a lambda gets a word that stands for it."""
    if isinstance(build.source, ModelSource):
        file = build.source.model.file
        return "model" if " " in file and "." not in file else repr(file)
    function = getattr(build.source, "function", None)
    if not isinstance(function, FunctionType):
        return "model" if build.source.framework == "torch" else "function"
    return function.__name__ if function.__name__.isidentifier() else "function"


def _example(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_example(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_example, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(_example, value))}{',' * (len(value) == 1)})"
    if type(value).__module__.partition(".")[0] == "torch" and hasattr(value, "shape"):
        return f"torch.empty({tuple(value.shape)}, dtype={value.dtype}, device='meta')"
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu" and 0 < value.size <= 8:
        return f"np.array({value.tolist()}, {value.dtype.name!r})"  # a model may take a shape
    if hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, np.generic):
        return f"fs.spec({tuple(value.shape)}, {value.dtype.name!r})"
    return repr(value)


def _options(options: Options) -> dict[str, Any]:
    """Those that differ from the defaults. A GPU that is present needs no name."""
    target = options.target
    given = {
        "target": target.name if TARGETS.get(target.name) == target else None,
        "fuse": None if options.fuse else False,
        "cuts": list(options.cuts) or None,
        "precision": options.precision if options.fast else None,
        "matmul": options.matmul,
        "schedule": {name: dict(each) for name, each in options.schedule.items()} or None,
        "dtype": None if options.dtype is None else options.dtype.name,
    }
    return {name: value for name, value in given.items() if value is not None}


def _edit(build: Build, launch: Launch) -> str:
    text, generated = launch.source or "", build.generated(launch.name)
    plain = all(each.isprintable() or each in "\n\t" for each in text)
    fits = plain and "'''" not in text and not text.endswith(("'", "\\"))
    parts = [repr(launch.name), f"r'''{text}'''" if fits else repr(text)]
    parts += [f"grid={launch.grid}"] if launch.grid != generated.grid else []
    parts += [f"block={launch.block}"] if launch.block != generated.block else []
    return f"program = program.edit({', '.join(parts)})"
