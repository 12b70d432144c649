"""The `cuda` format: the kernels, a C header, a launcher, a CMake build and a self-check."""

from functools import partial

from fusescope.export.contents import Contents, Files, Place, passed_as
from fusescope.export.vector import bound_type
from fusescope.ir.calls import Scalar
from fusescope.ir.dtypes import CTYPES, DType, is_half, is_integer
from fusescope.plan import ALIGNMENT, Argument, Launch
from fusescope.runtime.compilers.includes import with_includes
from fusescope.runtime.gpu.gemm_calls import Operand

LINE = 100


def cuda_files(contents: Contents) -> Files:
    name, plan = contents.name, contents.plan
    parameters = [
        f"{'const ' * (place.buffer.role == 'input')}{_c_type(place.buffer.dtype)}* {place.name}"
        for place in (contents.places[buffer] for buffer in (*plan.inputs, *plan.outputs))
    ]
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
        "parameter_types": partial(_parameter_types, contents),
        "launch_arguments": partial(_launch_arguments, contents),
        "address": partial(_address, contents),
        "c_type": _c_type,
        "c_string": _c_string,
        "c_bytes": _c_bytes,
        "nul": b"\0",
        "kernel_type": _kernel_type,
        "bound_type": lambda dtype: _c_type(bound_type(dtype)),
        "dtypes": {place.buffer.dtype.name for place in contents.places.values()},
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
        return f"{'const ' * (each.access == 'read')}{_kernel_type(contents.places[each.buffer])}*"

    return list(map(type_of, kernel.arguments))


def _launch_arguments(contents: Contents, kernel: Launch) -> list[str]:
    sizes = [
        f"dim3({x})" if y == z == 1 else f"dim3{x, y, z}" for x, y, z in (kernel.grid, kernel.block)
    ]
    arguments = [
        _c_literal(each) if isinstance(each, Scalar) else contents.places[each.buffer].name
        for each in kernel.arguments
    ]
    own = contents.prebuilt.get(kernel.name, kernel)
    return [own.name, *sizes, str(kernel.shared_bytes), "stream", *arguments]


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
    terms = [f"Batch{k} * {stride}ll" for k, stride in enumerate(operand.loop_strides) if stride]
    terms += [str(operand.offset)] if operand.offset else []
    typed = f"static_cast<const {_kernel_type(place)}*>({place.name})"
    return " + ".join([typed, *terms]) if terms else place.name


def _c_string(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in text.encode())
    return f'"{"".join(plain)}"'


def _c_bytes(data: bytes) -> str:
    rows = (data[start : start + 24] for start in range(0, len(data), 24))
    return "\n".join(f"  {','.join(map(str, row))}," for row in rows)


def _wrapped(opening: str, items: list[str], closing: str = ")") -> str:
    """A comma-separated list, broken into lines that fit."""
    lines, indent = [opening], " " * (len(opening) - len(opening.lstrip()) + 4)
    for number, item in enumerate(items, 1):
        text = item + (closing if number == len(items) else ", ")
        if len(lines[-1]) + len(text) > LINE:
            lines.append(indent)
        lines[-1] += text
    return "\n".join(line.rstrip() for line in lines) + ("" if items else closing)
