"""Compiles a `triton.jit` function with no GPU, specialised to its arguments as Triton does it."""

import __future__

import dataclasses
import functools
import hashlib
import inspect
import linecache
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDAOptions
from triton.compiler import ASTSource
from triton.runtime import Autotuner, Heuristics, JITFunction

from fusescope.errors import FusescopeError, OptionError, ShapeError, UnsupportedError
from fusescope.frontends.written import require_fixed
from fusescope.ir.calls import Scalar
from fusescope.ir.dtypes import as_dtype
from fusescope.ir.sizes import Size, divides
from fusescope.loaded import ptx_uses
from fusescope.loaded.launches import Request, bare_launch, target_here
from fusescope.loaded.parameters import (
    NULL,
    Argument,
    Parameter,
    Passed,
    as_number,
    as_size,
    dtype_of,
    fit,
    is_array,
)
from fusescope.plan import Code, Dim3, Loaded
from fusescope.runtime.compilers import ptx_functions
from fusescope.runtime.compilers.compiled import SOURCE_FILE
from fusescope.runtime.compilers.ptx import ptx_of
from fusescope.runtime.faults import without_comments
from fusescope.targets import WARP

DIVISOR = 16  # Triton specialises on the addresses and integers that it divides
TYPES = {
    "bool": "u1",
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float64": "fp64",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
}
_DTYPES = {theirs: ours for ours, theirs in TYPES.items()} | {"i1": "bool"}
_OPTIONS = frozenset(each.name for each in dataclasses.fields(CUDAOptions))
_PLACE = re.compile(r"(\.loc\s+|inlined_at )(\d+) (\d+)")
_INLINE = re.compile(r"\s*// begin inline asm(.*?)\s*// end inline asm", re.DOTALL)
_FILE = re.compile(r'^\s*\.file\s+(\d+) "([^"]*)".*\n', re.MULTILINE)
_DEBUGGER_SECTION = re.compile(r"\s*\.section\s+\.debug_(?!str)\w+\s*\{[^}]*\}")


def layers_of(function: Any) -> tuple[list[Any], JITFunction[Any]]:
    """The `autotune` and `heuristics` around a function, outermost first, and the function."""
    layers = []
    while isinstance(function, Autotuner | Heuristics):
        layers.append(function)
        function = function.fn
    if not isinstance(function, JITFunction):
        raise OptionError(
            f"A {type(function).__name__} is not a triton.jit function. If TRITON_INTERPRET is "
            "set, unset it before the function is defined."
        )
    return layers, function


def source_of(function: JITFunction[Any]) -> tuple[str, int]:
    """From its `def` on, and the number of that line."""
    lines = function.raw_src
    start = next(k for k, line in enumerate(lines) if re.match(r"\s*def\s", line))
    return textwrap.dedent("".join(lines[start:])), function.starting_line_number + start


@dataclass(frozen=True)
class TritonLoader:
    """The function, and all that Triton specialises it on."""

    function: JITFunction[Any]
    signature: tuple[tuple[str, str], ...]
    constants: tuple[tuple[str, type, Any], ...]  # with their types, since 1 equals 1.0
    divisible: tuple[int, ...]
    options: tuple[tuple[str, Any], ...]

    def code(self, source: str, architecture: int) -> Code:
        loaded = _compiled(self, source, architecture)
        return Code.written(loaded.name, source, (), "loaded", architecture, loaded)


@functools.lru_cache(maxsize=64)
def _compiled(loader: TritonLoader, source: str, architecture: int) -> Loaded:
    """An error is kept for whoever asks for the PTX, as with CUDA that does not compile."""
    function = loader.function
    loaded, is_edit = Loaded("triton", function.__name__), source != source_of(function)[0]
    try:
        function = _edited(function, source) if is_edit else function
        ptx, shared_bytes = _ptx(replace(loader, function=function), architecture)
        # An edit is a file of its own, which may have helpers above the kernel.
        first = 1 if is_edit else source_of(function)[1]
        file = PurePath(function.fn.__code__.co_filename).name
        ptx = _with_own_lines(ptx, file, range(first, first + len(source.splitlines())))
    except FusescopeError:
        raise
    except Exception as error:  # the user's Python, or any stage of Triton
        return replace(loaded, error=_explained(error))
    return replace(loaded, ptx=ptx, shared_bytes=shared_bytes)


def _ptx(loader: TritonLoader, architecture: int) -> tuple[str, int]:
    function = loader.function
    constants = {name: value for name, _, value in loader.constants}
    attributes = {(position,): [["tt.divisibility", DIVISOR]] for position in loader.divisible}
    compiled = triton.compile(
        ASTSource(function, dict(loader.signature), constants, attributes),
        target=GPUTarget("cuda", architecture, WARP),
        options=dict(loader.options),
    )
    metadata = compiled.metadata
    if metadata.num_ctas > 1 or getattr(metadata, "global_scratch_size", 0):
        raise UnsupportedError(
            f"{function.__name__} uses clusters or tensor descriptors, which are not supported. "
            "Use num_ctas=1, and pointers."
        )
    return compiled.asm["ptx"], int(metadata.shared)


def _with_own_lines(ptx: str, file: str, lines: range) -> str:
    """These lines become a file of their own, and other files lose their folders."""
    # LLVM counts on from the user's line through each line of the assembly that Triton inlines.
    ptx = _INLINE.sub(lambda block: re.sub(r"\s*\.loc\b.*", "", block[1]), ptx)
    ptx = re.sub(r"[ \t]+$", "", without_comments(ptx), flags=re.MULTILINE)
    files = {number: PurePath(path).name for number, path in _FILE.findall(ptx)}
    new = len(files) + 1

    def moved(place: re.Match[str]) -> str:
        is_inside = files[place[2]] == file and int(place[3]) in lines
        return f"{place[1]}{new} {lines.index(int(place[3])) + 1}" if is_inside else place[0]

    ptx = _PLACE.sub(moved, _DEBUGGER_SECTION.sub("", _FILE.sub("", ptx)))
    code, section, strings = re.sub(r"\n{3,}", "\n\n", ptx).partition("\t.section")
    names = [*files.items(), (new, SOURCE_FILE)]
    return code + "".join(f'\t.file\t{k} "{name}"\n' for k, name in names) + section + strings


def _edited(original: JITFunction[Any], source: str) -> JITFunction[Any]:
    """Defined among the original's variables. Triton reads a function's text from its file."""
    file = f"edit_{hashlib.sha256(ascii(source).encode()).hexdigest()[:16]}.py"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    scope = {**original.fn.__globals__, **inspect.getclosurevars(original.fn).nonlocals}
    scope.pop(name := original.__name__, None)
    exec(compile(source, file, "exec", __future__.annotations.compiler_flag), scope)
    found = scope.get(name)
    function = JITFunction(found) if inspect.isfunction(found) else found and layers_of(found)[1]
    if not function or function.arg_names != original.arg_names:
        raise SyntaxError(f"The source must define {name}({', '.join(original.arg_names)}).")
    return function


def _explained(error: BaseException) -> tuple[str, int | None]:
    """The innermost message, at the kernel's own line."""
    line = getattr(getattr(error, "node", error), "lineno", None)
    while error.__cause__ is not None and not getattr(error, "error_message", None):
        error = error.__cause__
    message = getattr(error, "error_message", None) or getattr(error, "msg", None) or repr(error)
    return f"Compile error: {message}", line


def request_of(
    outermost: Any, grid: Any, args: Sequence[Any], keywords: Mapping[str, Any]
) -> Request:
    """Its grid is as given, to be checked."""
    layers, function = layers_of(outermost)
    name, keywords = function.__name__, dict(keywords)
    for layer in layers:
        keywords = _through(layer, dict(zip(function.arg_names, args, strict=False)), keywords)
    options = {
        k: keywords.pop(k) for k in sorted(_OPTIONS & keywords.keys() - {*function.arg_names})
    }
    require_fixed(f"An option of {name}", [*map(as_size, options.values())])
    try:
        bound = function.signature.bind(*args, **keywords)
    except TypeError as error:
        listed = ", ".join(function.arg_names)
        raise ShapeError(f"The arguments do not fit {name}({listed}): {error}.") from None
    bound.apply_defaults()
    loader, arguments = _specialised(function, bound.arguments, options)
    source, architecture = source_of(function)[0], target_here().architecture
    ptx = ptx_of(bare_launch(name, loader.code(source, architecture)), architecture)
    kernel = ptx_functions.kernels(ptx.text)[name]
    writes = ptx_uses.parameter_writes(kernel)
    arguments = [
        replace(x, parameter=replace(x.parameter, writes=w)) if isinstance(x, Passed) else x
        for x, w in zip(arguments, writes, strict=False)
    ]
    # Triton adds pointers to scratch memory, which these kernels do not use.
    arguments += [Scalar(f"scratch_{k}", NULL, 0) for k in range(len(writes) - len(arguments))]
    threads = re.search(r"\.(?:req|max)ntid\s+(\d+)", ptx.text)
    block: Dim3 = (int(threads[1]) if threads else WARP * options.get("num_warps", 4), 1, 1)
    grid = grid({**options, **bound.arguments}) if callable(grid) else grid
    return Request(name, source, loader, arguments, grid, block, takes_strides=True)


def _through(layer: Any, named: Mapping[str, Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Tuning needs a GPU's clock, so `autotune` gives its first configuration."""
    if isinstance(layer, Heuristics):
        for name, heuristic in layer.values.items():
            keywords[name] = heuristic({**named, **keywords})
        return keywords
    configs = layer.configs
    if layer.early_config_prune:
        configs = layer.early_config_prune(configs, named, **keywords)
    if configs[0].pre_hook or layer.reset_to_zero:
        raise UnsupportedError(
            "A pre_hook or reset_to_zero of triton.autotune would not run. Load the function under "
            "it, `kernel.fn`, and prepare the arrays yourself."
        )
    return {**configs[0].all_kwargs(), **keywords}


def _specialised(
    function: JITFunction[Any], values: Mapping[str, Any], options: Mapping[str, Any]
) -> tuple[TritonLoader, list[Argument]]:
    signature, constants, divisible, arguments = {}, [], [], []
    for position, (own, given) in enumerate(zip(function.params, values.values(), strict=True)):
        name, value = own.name, given if is_array(as_size(given)) else as_number(given)
        is_integer = type(value) is int and not own.do_not_specialize
        if (
            own.is_constexpr
            or value is None
            or (is_integer and value == 1 and not own.annotation_type)
        ):
            require_fixed(f"The constexpr {name} of {function.__name__}", value)
            if is_array(value) or not _is_hashable(value):
                raise ShapeError(
                    f"{name} of {function.__name__} is a constexpr, and takes a constant."
                )
            signature[name] = "constexpr"
            constants.append((name, type(value), value))
            continue
        signature[name], parameter = _parameter(function.__name__, own, value)
        arguments.append(fit(function.__name__, parameter, value))
        # A run-time size is specialised only on what holds for all its values.
        is_integer = type(value) in (int, Size) and not own.do_not_specialize
        if is_array(value) or (
            is_integer and divides(DIVISOR, value) and signature[name][0] in "iu"
        ):
            divisible.append(position)
    frozen = tuple(signature.items()), tuple(constants), tuple(divisible), tuple(options.items())
    return TritonLoader(function, *frozen), arguments


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _parameter(kernel: str, own: Any, value: Any) -> tuple[str, Parameter]:
    """Triton's name for its type, which is the argument's unless an annotation gives one."""
    kind = own.annotation_type
    if not kind and is_array(value):
        kind = "*" + TYPES[as_dtype(dtype_of(value)).name]
    elif not kind and type(value) in (int, Size):
        kind = "i32" if -(2**31) <= value < 2**31 else "i64" if value < 2**63 else "u64"
    elif not kind:
        kind = {bool: "u1", float: "fp32"}.get(value.__class__, "")
    if (dtype := _DTYPES.get(kind.lstrip("*k"))) is None:
        raise ShapeError(
            f"The parameter `{own.name}` of {kernel} takes an array, a number or None, not a "
            f"{kind or type(value).__name__}."
        )
    role: Any = "pointer" if kind.startswith("*") else "number"
    return kind, Parameter(own.name, own.name, role, as_dtype(dtype))
