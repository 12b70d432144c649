"""Importers: each turns one framework's programs into the graph IR."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from os import PathLike
from typing import Any

from fusescope.errors import OptionError, UnsupportedError, advice
from fusescope.frontends.base import Call, Source, Spec
from fusescope.frontends.tracing.trees import leaves
from fusescope.ir.dtypes import as_dtype

_KERNEL_TEXT = re.compile(r"\b__global__\s|\.entry\s")


def is_from(package: str, value: object) -> bool:
    """Judged by name, so that no framework is imported only to be ruled out."""
    return any(kind.__module__.partition(".")[0] == package for kind in type(value).__mro__)


def _holds_tensors(value: object) -> bool:
    return any(is_from("torch", leaf) for leaf in leaves(value))


def _is_torch(source: Any, examples: Sequence[Any]) -> bool:
    return is_from("torch", source) or (callable(source) and _holds_tensors(examples))


def _is_onnx(source: Any, examples: Sequence[Any]) -> bool:
    is_file = isinstance(source, str | PathLike) and str(source).lower().endswith(".onnx")
    return is_file or is_from("onnx", source)


FRONTENDS: dict[str, Callable[[Any, Sequence[Any]], bool]] = {
    "torch": _is_torch,
    "onnx": _is_onnx,
    "paddle": lambda source, examples: isinstance(source, str | PathLike),
    "numpy": lambda source, examples: callable(source),
}
"""What each frontend recognises. The first wins, and its `open_source` is imported then."""


def refuse_a_kernel(source: object) -> None:
    """A kernel does not say its grid, or which arrays it is for."""
    text = str(source) if isinstance(source, str | PathLike) else ""
    is_file = text.lower().endswith((".cu", ".cuh", ".ptx")) and "\n" not in text
    is_triton = is_from("triton", source)
    if is_file or is_triton or _KERNEL_TEXT.search(text) or type(source).__name__ == "RawKernel":
        launch = f"kernel[{'grid' if is_triton else 'grid, block'}](x, out, x.size)"
        use = advice(
            "and then fs.compile(launch, x) or fs.explore(launch, x)",
            "in a file such as launch.py, and give launch.py:launch with --input 'x=float32[1024]'",
        )
        raise UnsupportedError(
            f"{text if is_file else 'This'} is a kernel's source, which does not say how to launch "
            f"it. Write a function that does, {use}:\n\n"
            f"    kernel = fs.load_kernel({repr(text) if is_file else 'source'})\n\n"
            f"    def launch(x):\n        out = np.empty_like(x)\n"
            f"        {launch}\n        return out"
        )


def open_source(source: object, examples: Sequence[Any] = ()) -> Source:
    refuse_a_kernel(source)
    for name, recognises in FRONTENDS.items():
        if recognises(source, examples):
            opened: Source = import_module(f"fusescope.frontends.{name}.source").open_source(source)
            return opened
    raise UnsupportedError(
        f"A value of type {type(source).__name__} is not a program. Pass a NumPy or PyTorch "
        "function or the path of a model, then example arguments, as in fs.compile(softmax, x)."
    )


def differentiable(source: Source, examples: Call) -> Source:
    """The source under `backward=True`."""
    if source.framework != "torch":
        raise OptionError(
            f"backward=True takes its gradients from PyTorch, and {source.name} is a "
            f"{source.framework} program. Pass a PyTorch function or module, and example tensors."
        )
    gradients = import_module("fusescope.frontends.torch.gradients.source")
    opened: Source = gradients.DifferentiableSource(source, examples)
    return opened


def spec(shape: int | Iterable[int], dtype: Any = "float32") -> Spec:
    """Stands for an array without allocating it."""
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        sizes = None
    if sizes is None or min(sizes, default=0) < 0:
        raise OptionError(f"{shape!r} is not a shape. Give sizes of 0 or more, such as (64, 1024).")
    return Spec(sizes, as_dtype(dtype))
