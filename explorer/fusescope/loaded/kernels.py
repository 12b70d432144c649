"""The kernels that `fs.load_kernel` returns."""

import functools
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn

from fusescope.errors import OptionError
from fusescope.frontends import is_from
from fusescope.frontends.tracing.trace import running_trace
from fusescope.frontends.written import require_fixed
from fusescope.ir.sizes import Size, at_example, is_dynamic, same
from fusescope.loaded import eager, traced
from fusescope.loaded.files import read_source
from fusescope.loaded.launches import Request
from fusescope.loaded.parameters import Parameter, as_size, fitted, refuse_keywords
from fusescope.loaded.text import TextLoader, is_ptx, load_cuda, load_ptx, plain_name
from fusescope.plan import Dim3, normalised
from fusescope.plan.geometry import block_of, grid_of, shared_bytes_of

_WITH_VALUE = re.compile("-[DIU]|--?(?:std|maxrregcount)|-Xptxas")
_ARCHITECTURE = re.compile("--?(?:arch|gpu-architecture|code|gpu-code|gencode|generate-code)\\b")


@dataclass(frozen=True, eq=False, repr=False)
class TextKernel:
    """A CUDA or PTX kernel. `kernel[grid, block](*args)` launches it."""

    _loader: TextLoader
    _parameters: Sequence[Parameter]

    def __getitem__(self, geometry: Any) -> Callable[..., None]:
        if not isinstance(geometry, tuple) or len(geometry) not in (2, 3):
            self()
        grid, block, shared_bytes = (*geometry, 0)[:3]
        name = self._loader.loaded.name
        require_fixed(f"The block of {name}", _with_sizes(block))
        require_fixed(f"The shared memory of {name}", _with_sizes(shared_bytes))
        sizes = _grid(grid), block_of(block), shared_bytes_of(shared_bytes)
        return functools.partial(self._launch, sizes)

    def _launch(self, sizes: Any, /, *args: Any, **keywords: Any) -> None:
        loader, name = self._loader, self._loader.loaded.name
        refuse_keywords(name, list(keywords))
        arguments = fitted(name, self._parameters, args)
        _launch(Request(plain_name(name), loader.original, loader, arguments, *sizes), self)

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise OptionError(
            f"Launch {self._loader.loaded.name} as kernel[grid, block](*args), or with dynamic "
            "shared memory as kernel[grid, block, shared_bytes](*args). To compile or explore it, "
            "pass a function that does so."
        )

    def __repr__(self) -> str:
        listed = ", ".join(each.declaration for each in self._parameters)
        return f"<loaded kernel {self._loader.loaded.name}({listed})>"


@dataclass(frozen=True, eq=False, repr=False)
class TritonKernel:
    """A Triton kernel. `kernel[grid](*args, **constants)` launches it."""

    _function: Any
    _name: str

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return functools.partial(self._launch, grid)

    def _launch(self, grid: Any, /, *args: Any, **constants: Any) -> None:
        from fusescope.loaded.triton_functions import request_of

        request = request_of(self._function, grid, args, constants)
        # Triton takes an empty grid, where CUDA refuses it.
        if not (
            isinstance(request.grid, tuple | list)
            and any(same(as_size(n), 0) for n in request.grid)
        ):
            _launch(replace(request, grid=_grid(request.grid)), self)

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise OptionError(
            f"Launch {self._name} as kernel[grid](*args, **constants). To compile or explore it, "
            "pass a function that does so."
        )

    def __repr__(self) -> str:
        return f"<loaded Triton kernel {self._name}>"


def _with_sizes(value: Any) -> list[Any]:
    return [*map(as_size, value if isinstance(value, tuple | list) else [value])]


def _grid(value: Any) -> Dim3:
    """Where a run-time size makes it empty, the launch is left out."""
    if not is_dynamic(*(sizes := _with_sizes(value))):
        return grid_of(value)
    fixed = grid_of([1 if type(size) is Size and size >= 0 else at_example(size) for size in sizes])
    x, y, z = (given if type(given) is Size else n for given, n in zip_longest(sizes, fixed))
    return x, y, z


def _launch(request: Request, kernel: object) -> None:
    trace = running_trace()
    if trace is not None and (
        request.has_sizes or any(trace.takes(x.array) for x in request.arrays)
    ):
        traced.record(request, trace)
    else:
        eager.run(request, kernel)


def load_kernel(source: Any, name: str | None, flags: Sequence[str]) -> TextKernel | TritonKernel:
    if not isinstance(name, str | None):
        raise OptionError(f"A kernel's name is text, not {name!r}.")
    if is_from("triton", source):
        return _of_triton(source, name, flags)
    given, folder = _flags(flags), Path.cwd()
    if is_from("cupy", source) and type(source).__name__ == "RawKernel":
        source, name, given = _of_cupy(source, name, given)
    if not isinstance(source, str | PathLike):
        raise OptionError(
            f"A {type(source).__name__} is not a kernel. Pass CUDA or PTX text, the path of such a "
            "file, a cupy.RawKernel or a triton.jit function."
        )
    if isinstance(source, str) and re.search(r"[\n\r{;]|^\s*$", source):
        text = normalised(source)
    else:
        path = Path(source).expanduser()
        text, folder = read_source(path), path.parent
    if is_ptx(text):
        return TextKernel(*load_ptx(text, name, given))
    return TextKernel(*load_cuda(text, name, given, folder))


def _of_triton(function: Any, name: str | None, flags: Sequence[str]) -> TritonKernel:
    from fusescope.loaded.triton_functions import layers_of

    own = layers_of(function)[1].__name__
    if flags or name not in (None, own):
        raise OptionError(
            f"{own} is a Triton function, and takes no other name and no flags. Give options such "
            "as num_warps= at the launch."
        )
    return TritonKernel(function, own)


def _of_cupy(kernel: Any, name: str | None, flags: tuple[str, ...]) -> tuple[Any, str, Any]:
    """With the flags that CuPy would give it, which flush subnormals to zero."""
    import cupy

    own = ["--ftz=true"] * (not any("ftz=" in flag for flag in (*kernel.options, *flags)))
    if "cupy/" in (kernel.code or ""):
        own.append(f"-I{Path(cupy.__file__).parent / '_core/include'}")
    source = Path(kernel.file_path) if kernel.code is None else kernel.code
    return source, name or kernel.name, (*own, *_flags(kernel.options), *flags)


def _flags(flags: Any) -> tuple[str, ...]:
    """Each as one word, with folders made absolute."""
    words = shlex.split(flags) if isinstance(flags, str) else flags
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise OptionError(f'flags are those of nvcc, such as ["-DTILE=32"], not {flags!r}.')
    joined: list[str] = []
    for word in words:
        if joined and _WITH_VALUE.fullmatch(joined[-1]):
            joined[-1] += word if len(joined[-1]) == 2 else f"={word}"
        elif _ARCHITECTURE.match(word):
            raise OptionError(f"Leave {word} out of the flags: the target gives the architecture.")
        else:
            joined.append(re.sub("^--include-path=", "-I", word))
    return tuple(
        f"-I{Path(flag[2:]).expanduser().resolve()}" if flag.startswith("-I") else flag
        for flag in joined
    )
