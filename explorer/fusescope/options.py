"""The options of `compile`, validated."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from types import MappingProxyType
from typing import Any

from fusescope.errors import OptionError
from fusescope.ir.dtypes import DType, as_dtype, is_float
from fusescope.targets import DEFAULT_TARGET, Target, named_target


@dataclass(frozen=True)
class Options:
    target: Target = DEFAULT_TARGET
    fuse: bool = True
    cuts: tuple[str, ...] = ()
    precision: str = "exact"
    matmul: str | None = None  # None: generated on a GPU, the library on the CPU
    schedule: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    dtype: DType | None = None
    reference: Callable[..., Any] | None = None  # only `check` and `export` look at it
    dynamic: Mapping[str, Mapping[int, str]] | bool = False  # only a frontend looks at it
    backward: bool = False

    @property
    def fast(self) -> bool:
        return self.precision == "fast"

    @property
    def uses_library(self) -> bool:
        return self.matmul == "library" or (self.matmul is None and not self.target.is_gpu)

    def changed(self, changes: Mapping[str, Any]) -> "Options":
        """These options with the user's changes, or a refusal that names the bad one."""
        known = [option.name for option in fields(self)]
        for name in changes:
            if name not in known:
                raise OptionError(f"There is no option {name!r}. Use {', '.join(known)}.")
        return replace(self, **{name: _READERS[name](value) for name, value in changes.items()})


def _one_of(option: str, value: Any, *choices: Any) -> Any:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        allowed = " or ".join(repr(choice) for choice in choices if choice is not None)
        raise OptionError(f"{option} must be {allowed}, not {value!r}.")
    return value


def _cuts(value: Any) -> tuple[str, ...]:
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in names):
        raise OptionError(f"cuts takes names of nodes, such as ['e'], not {value!r}.")
    return tuple(sorted(set(names)))


def _schedule(value: Any) -> Mapping[str, Mapping[str, Any]]:
    if not isinstance(value, Mapping) or not all(isinstance(v, Mapping) for v in value.values()):
        raise OptionError(
            "schedule takes settings by kernel name, such as {'softmax_0': {'threads': 128}}, "
            f"not {value!r}."
        )
    return MappingProxyType({name: MappingProxyType(dict(v)) for name, v in value.items()})


def _dtype(value: Any) -> DType | None:
    dtype = None if value is None else as_dtype(value)
    if dtype is not None and not is_float(dtype):
        raise OptionError(f"dtype must be a floating-point type, not {dtype.name}.")
    return dtype


def _reference(value: Any) -> Any:
    if value is not None and not callable(value):
        raise OptionError(
            f"reference takes a function of the program's arguments, not a {type(value).__name__}."
        )
    return value


def _dynamic(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return bool(value)
    if not isinstance(value, Mapping) or not all(
        isinstance(argument, str)
        and isinstance(axes, Mapping)
        and all(isinstance(k, Integral) and isinstance(name, str) for k, name in axes.items())
        for argument, axes in value.items()
    ):
        raise OptionError(
            "dynamic takes True, or names of sizes by argument and axis, such as "
            f"{{'x': {{0: 'batch', 1: 'length'}}}}, not {value!r}."
        )
    for name in (name for axes in value.values() for name in axes.values()):
        if not name.isidentifier():
            raise OptionError(f"A size's name is one word, such as 'length', not {name!r}.")
    return {x: {int(k): name for k, name in axes.items()} for x, axes in value.items()} or False


_READERS: dict[str, Any] = {
    "target": lambda value: value if isinstance(value, Target) else named_target(value),
    "fuse": lambda value: _one_of("fuse", value, True, False),
    "cuts": _cuts,
    "precision": lambda value: _one_of("precision", value, "exact", "fast"),
    "matmul": lambda value: _one_of("matmul", value, "generated", "library", None),
    "schedule": _schedule,
    "dtype": _dtype,
    "reference": _reference,
    "dynamic": _dynamic,
    "backward": lambda value: _one_of("backward", value, True, False),
}
