"""The `cupy` and `torch` formats: one module, `kernels.py`, and a script that checks it."""

import hashlib
import math
from functools import partial

from fusescope.errors import UnsupportedError, advice
from fusescope.export.contents import Contents, Files, passed_as
from fusescope.export.formulas import PYTHON, Formulas
from fusescope.export.vector import bound_type
from fusescope.ir.calls import Scalar, SizeArgument
from fusescope.ir.sizes import Real
from fusescope.plan import ALIGNMENT, Argument
from fusescope.plan.memory_planning import WORKSPACE_ALIGNMENT
from fusescope.runtime.compilers.nvrtc import text_for_nvrtc
from fusescope.targets import MAX_GRID


def cupy_files(contents: Contents) -> Files:
    return _files(contents, "cupy", operator=None)


def torch_files(contents: Contents) -> Files:
    if not contents.plan.inputs:
        raise UnsupportedError(
            f"{contents.name} takes no array, and a PyTorch op takes its device from a tensor. "
            + advice('Export it with format="cupy".', "Export it with --format cupy.")
        )
    # Named after all that it computes, so that two exports can be imported side by side.
    digest = hashlib.sha256(contents.weights)
    for data in _files(contents, "torch", operator="").values():
        digest.update(data)
    for each in contents.images:
        digest.update(each.compiled.ptx.encode())
    more = {}
    if gradient := contents.gradient:
        more = {path: data for case in gradient.cases for path, data in case.files.items()}
        digest.update(torch_files(gradient.contents)["kernels.py"])
        for output, alone in gradient.alone.items():
            inner = alone.contents.files | torch_files(alone.contents)
            more |= {f"backward/output_{output}/{path}": data for path, data in inner.items()}
            digest.update(inner["kernels.py"])
    return more | _files(contents, "torch", operator=f"{contents.name}_{digest.hexdigest()[:8]}")


def _files(contents: Contents, framework: str, operator: str | None) -> Files:
    plan = contents.plan
    values = {
        "framework": framework,
        "operator": operator,
        "alignment": ALIGNMENT,
        "bound_type": bound_type,
        "py": Formulas(contents.parameters, PYTHON),
        "passed": ", ".join(contents.parameters.values()),
        "is_real": lambda guard: Real in (type(guard.left), type(guard.right)),
        "size_dtypes": {argument.dtype.name for argument in contents.sizes.arguments},
        "max_grid": MAX_GRID,
        "slot_alignment": WORKSPACE_ALIGNMENT,
        "argument": partial(_argument, contents),
        "value_of": {name: f"arrays[{k}]" for k, name in enumerate(plan.inputs)}
        | {name: f"outputs[{k}]" for k, name in enumerate(plan.outputs)},
        "has_bfloat16": any(
            plan.buffers[name].dtype.name == "bfloat16" for name in (*plan.inputs, *plan.outputs)
        ),
    }
    templates = {"README.md": "README.md", "kernels.py": f"{framework}.py", "check.py": "check.py"}
    return contents.sources(text_for_nvrtc) | {
        path: contents.render(f"python/{template}.jinja", **values)
        for path, template in templates.items()
    }


def _argument(contents: Contents, argument: Argument) -> str:
    if isinstance(argument, SizeArgument):
        text = Formulas(contents.parameters, PYTHON)(argument.formula)
        if argument.dtype.name == "bfloat16":
            return f'Scalar(_bfloat16_bits({text}), "uint16")'
        text = f"_inverse({text})" if argument.is_inverse else text
        return f'Scalar({text}, "{argument.dtype.name}")'
    if not isinstance(argument, Scalar):
        return f'"{contents.places[argument.buffer].name}"'
    if argument.is_struct:
        return f'Scalar({argument.raw!r}, "V{len(argument.raw)}")'
    array = passed_as(argument)
    value = array.item()
    text = repr(value) if math.isfinite(value) else f'float("{value}")'
    return f'Scalar({text}, "{array.dtype.name}")'
