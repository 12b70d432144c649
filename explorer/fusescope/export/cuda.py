"""The `cuda` format: the kernels, a C header, a launcher, a CMake build and a self-check."""

import re
from functools import partial

import numpy as np

from fusescope.export.contents import Contents, Files, Place, passed_as
from fusescope.export.formulas import C, Formulas, bound_of_all
from fusescope.export.vector import bound_type
from fusescope.ir.calls import Scalar, SizeArgument
from fusescope.ir.dtypes import CTYPES, DType, is_half, is_integer
from fusescope.ir.sizes import is_dynamic
from fusescope.plan import ALIGNMENT, Argument, Dim3, Launch
from fusescope.plan.memory_planning import WORKSPACE_ALIGNMENT
from fusescope.runtime.compilers.includes import with_includes
from fusescope.runtime.gpu.gemm_calls import INT_MAX, Operand
from fusescope.targets import MAX_GRID

LINE = 100
MOST_GUARDS = 88
"""With a code of their own, between BAD_SIZE and BAD_INDEX."""


def cuda_files(contents: Contents) -> Files:
    name, plan = contents.name, contents.plan
    parameters = [
        f"{'const ' * (place.buffer.role == 'input')}{_c_type(place.buffer.dtype)}* {place.name}"
        for place in (contents.places[buffer] for buffer in (*plan.inputs, *plan.outputs))
    ]
    formulas = Formulas(contents.parameters, C)
    declared = [f"int64_t {size}" for size in contents.parameters.values()]
    parameters += declared
    parameters += ["const void* weights"] if contents.weights else []
    parameters += ["void* workspace", *(["cublasHandle_t cublas"] if contents.gemms else [])]
    values = {
        "framework": "cuda",
        "signature": _wrapped(f"int {name}_launch(", [*parameters, "cudaStream_t stream"]),
        "enqueue_signature": _wrapped(
            f"int {name}_enqueue(", [*parameters, "int32_t* code", "cudaStream_t stream"]
        ),
        "passed_on": [each.split()[-1] for each in parameters],
        "alignment": ALIGNMENT,
        "wrapped": _wrapped,
        "c": formulas,
        "is_dynamic": is_dynamic,
        "declared": ", ".join(declared),
        "passed": ", ".join(contents.parameters.values()),
        "bytes_of": partial(_bytes_of, contents),
        "bound": bound_of_all([*contents.sizes.formulas()]),
        "narrowed": _narrowed(contents),
        "most_guards": MOST_GUARDS,
        "max_grid": MAX_GRID,
        "slot_alignment": WORKSPACE_ALIGNMENT,
        "c_comment": _c_comment,
        "parameter_types": partial(_parameter_types, contents),
        "launch_arguments": partial(_launch_arguments, contents),
        "address": partial(_address, contents),
        "c_type": _c_type,
        "c_string": _c_string,
        "c_bytes": _c_bytes,
        "nul": b"\0",
        "kernel_type": _kernel_type,
        "bound_type": lambda dtype: _c_type(bound_type(dtype)),
        "dtypes": {place.buffer.dtype.name for place in contents.places.values()}
        | {argument.dtype.name for argument in contents.sizes.arguments},
    }
    templates = {
        "README.md": "README.md",
        "CMakeLists.txt": "CMakeLists.txt",
        f"{name}_kernels.h": "header.h",
        "launcher.cu": "launcher.cu",
        "check.cu": "check.cu",
    }
    if contents.prebuilt:
        templates["prebuilt/images.h"] = "prebuilt.h"
    return contents.sources(lambda code: with_includes(code.source)) | {
        path: contents.render(f"cuda/{template}.jinja", **values)
        for path, template in templates.items()
    }


def _c_type(dtype: DType) -> str:
    """C has no halves."""
    if is_integer(dtype):
        return f"{dtype.name}_t"
    return "void" if is_half(dtype) else CTYPES[dtype].memory


def _kernel_type(place: Place) -> str:
    return CTYPES[place.buffer.dtype].memory


def _parameter_types(contents: Contents, kernel: Launch) -> list[str]:
    def type_of(each: Argument) -> str:
        if isinstance(each, Scalar):
            return _c_type(passed_as(each).dtype)
        if isinstance(each, SizeArgument):
            return _size_type(each)
        return f"{'const ' * (each.access == 'read')}{_kernel_type(contents.places[each.buffer])}*"

    return list(map(type_of, kernel.arguments))


def _launch_arguments(contents: Contents, kernel: Launch) -> list[str]:
    formulas = Formulas(contents.parameters, C)

    def axes(sizes: Dim3) -> str:
        return ", ".join(map(formulas, sizes[:1] if sizes[1:] == (1, 1) else sizes))

    def passed(each: Argument) -> str:
        if isinstance(each, SizeArgument):
            if each.dtype.name == "bfloat16":
                return f"{_size_type(each)}(float({formulas(each.formula)}))"
            convert = "inverse" if each.is_inverse else _size_type(each)
            return f"{convert}({formulas(each.formula)})"
        return _c_literal(each) if isinstance(each, Scalar) else contents.places[each.buffer].name

    grid = f"Grid{{{axes(kernel.grid)}}}" if contents.parameters else f"dim3({axes(kernel.grid)})"
    geometry = [grid, f"dim3({axes(kernel.block)})", str(kernel.shared_bytes)]
    own = contents.prebuilt.get(kernel.name, kernel)
    return [own.name, *geometry, "stream", *map(passed, kernel.arguments)]


def _size_type(argument: SizeArgument) -> str:
    dtype = argument.dtype
    return CTYPES[dtype].memory if is_half(dtype) else _c_type(dtype)


def _narrowed(contents: Contents) -> list[tuple[int, int]]:
    """What cuBLAS and hand-written kernels take as narrow integers, each with its greatest value.
    A generated kernel has a variant for larger ones."""
    found = [
        (x.formula, int(np.iinfo(x.dtype).max))
        for launch in contents.sizes.launches
        for x in launch.arguments
        if launch.is_handwritten and isinstance(x, SizeArgument) and is_integer(x.dtype)
        if x.dtype.itemsize < 8
    ]
    for x in contents.gemms.values():
        found += [(size, INT_MAX) for size in (x.m, x.n, x.k, x.count, x.a.leading, x.b.leading)]
    return list({f"{pair}": pair for pair in found if is_dynamic(pair[0])}.values())


def _bytes_of(contents: Contents, array: str) -> str:
    """`array` is "input_0", say, or "workspace"."""
    if sizes := ", ".join(contents.parameters.values()):
        return f"::{contents.name}_{array}_bytes({sizes})"
    return f"{contents.name}_{array}_bytes".upper()


def _c_literal(scalar: Scalar) -> str:
    """Of exactly the parameter's type, since a launch copies its bytes."""
    if scalar.is_struct:
        return f"Struct<{len(scalar.raw)}>{{{{{', '.join(map(str, scalar.raw))}}}}}"
    value = passed_as(scalar)
    text = str(value.item()).lower()
    if value.dtype.kind == "f":
        text = text.replace("inf", "INFINITY").replace("nan", "NAN")
    elif abs(value.item()) >= 2**31:
        text = f"{scalar.bits:#x}ull"
    return f"{_c_type(value.dtype)}({text})"


def _address(contents: Contents, operand: Operand) -> str:
    """Loop variables have a capital, which no name of the user's of that length keeps."""
    place = contents.places[operand.buffer]
    formulas = Formulas(contents.parameters, C)
    terms = [
        f"Batch{k} * ({formulas(stride)})" if is_dynamic(stride) else f"Batch{k} * {stride}ll"
        for k, stride in enumerate(operand.loop_strides)
        if is_dynamic(stride) or stride
    ]
    if is_dynamic(operand.offset):
        terms.append(f"({formulas(operand.offset)})")
    elif operand.offset:
        terms.append(str(operand.offset))
    typed = f"static_cast<const {_kernel_type(place)}*>({place.name})"
    return " + ".join([typed, *terms]) if terms else place.name


def _c_string(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in text.encode())
    return f'"{"".join(plain)}"'


def _c_comment(text: str) -> str:
    """Without what would end a comment, or open another."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)


def _c_bytes(data: bytes) -> str:
    rows = (data[start : start + 24] for start in range(0, len(data), 24))
    return "\n".join(f"  {','.join(map(str, row))}," for row in rows)


def _wrapped(opening: str, items: list[str], closing: str = ")", between: str = ", ") -> str:
    """A list, broken into lines that fit."""
    lines, indent = [opening], " " * (len(opening) - len(opening.lstrip()) + 4)
    for number, item in enumerate(items, 1):
        text = item + (closing if number == len(items) else between)
        if len(lines[-1]) + len(text) > LINE:
            lines.append(indent)
        lines[-1] += text
    return "\n".join(line.rstrip() for line in lines) + ("" if items else closing)
