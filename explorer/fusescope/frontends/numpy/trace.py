"""The state of one run of the user's function, and the services that the rules build on."""

import inspect
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import takewhile
from types import FrameType
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from fusescope.errors import (
    FusescopeError,
    LimitError,
    ShapeError,
    SizeNeededError,
    UnsupportedError,
)
from fusescope.frontends.base import is_array, is_cupy
from fusescope.frontends.numpy import formulas, known, layout, memory
from fusescope.frontends.numpy.known import KnownArray
from fusescope.frontends.numpy.layout import SIZES, UNKNOWN
from fusescope.frontends.numpy.libraries import LibraryCall, library_call
from fusescope.frontends.numpy.selected import UNKNOWN_LENGTH, Selected, ValueNumbers
from fusescope.frontends.numpy.tracer import REAL_TARGET, Tracer
from fusescope.frontends.tracing import frames, trace
from fusescope.frontends.tracing.aliases import View
from fusescope.frontends.tracing.runs import Level
from fusescope.ir.dtypes import INT64, Array, DType, Shape, as_dtype
from fusescope.ir.graph import MAX_OPS, Graph, Node, Origin
from fusescope.ir.sizes import Guards, Size, is_dynamic

Rule = Callable[..., Any]
"""Takes the trace, then a NumPy function's own arguments. A Node that it returns is a new array."""

_LEAKED = (
    "This array was left over from another trace, and has no values. Return it from the "
    "function or write it into an argument, instead of keeping it in a variable outside."
)
_LAYOUT_DECIDES = (
    "An array was written to on one side of a reshape and is read on the other. Whether NumPy "
    "shares their memory depends on a layout that is not known while tracing. Write "
    "x.copy().reshape(...), or reshape after the write."
)
_NEEDS_MEMORY = (
    "This needs a real array's memory, but an array that is made inside this function is a "
    "substitute while it is traced. Compute it outside the function and pass the result in."
)
_SCALAR_TARGET = "A NumPy scalar cannot be written to. Assign to the variable instead."
_MAX_CALLS = 4 * MAX_OPS
"""Stops a runaway loop of calls that add no op, such as x.copy()."""
_COPIES: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()
_NUMPY_ERRORS = (TypeError, ValueError, IndexError, OverflowError, AttributeError)
_RETURNABLE = int | float | str | np.generic | np.dtype | None


class Trace(trace.Trace):
    stand_ins_are_hashable = False
    write_in_place = "write into the array: item[...] = new"

    def __init__(self, name: str, rules: Mapping[Any, Rule], outermost: FrameType) -> None:
        super().__init__(name, outermost)
        self.captured: dict[int, dict[int, tuple[Array, Array, Node]]] = {}
        """Each real array that was read, with snapshot and node: by its owner's id, then its id."""
        self.met_real_array = False  # in a way that substitutes could have let through
        self.value_numbers = ValueNumbers()
        self.assumes = 0  # the assumptions about layout that a result depends on
        self.rules = rules
        self.has_sizes = False
        self.size_guards.numpy = self
        self._layout_guards = Guards(is_tracing=True, place=self.size_guards.place)
        """What `SIZES` assumes. They become the program's only if a result depends on it."""
        self._arguments = self._calls = self._operands_assume = 0
        self._is_running = self._inside_rule = False
        self._library: LibraryCall | None = None  # that `refusal` arose in

    @contextmanager
    def intercepting(self) -> Iterator[None]:
        self._is_running, self._calls = True, 0
        try:
            yield
        finally:
            self._is_running = False

    def stand_in(self, name: str, example: Any, shape: Shape) -> Tracer:
        node = self.builder.input(name, shape, example.dtype)
        assumes = layout.contiguous_argument(self._arguments)
        self._arguments += 1
        self.has_sizes |= is_dynamic(*shape)
        return Tracer(self, memory.Placed(View(node), layout.contiguous(node.shape, assumes)))

    def view_of(self, value: object) -> View | None:
        return value.memory if type(value) is Tracer or type(value) is Selected else None

    def result(self, leaf: Any) -> tuple[Any, Hashable] | None:
        """The form says whether NumPy would give a scalar."""
        leaf = known.plain(leaf)
        if type(leaf) is Selected:
            raise UnsupportedError(
                f"The function returns a selection ({leaf.memory.node.origin}). {UNKNOWN_LENGTH}"
            )
        if type(leaf) is Tracer or isinstance(leaf, np.ndarray):
            return leaf, type(leaf) is Tracer and leaf.is_scalar
        if isinstance(leaf, _RETURNABLE):
            return None
        # Any other object could hide tracers, which would reach the caller in place of arrays.
        raise UnsupportedError(
            f"The function returns a value of type {type(leaf).__name__}. Return arrays, or "
            "tuples, lists, dicts and dataclasses of them."
        )

    def read(self, array: Any) -> Node:
        return self.node(array)

    def takes(self, array: object) -> bool:
        return type(array) in (Tracer, Selected, KnownArray)

    def memory_of(self, array: Any) -> tuple[View, Sequence[int]]:
        if type(array) is KnownArray and array.is_made_by(self):
            array.start_tracing(self)
        if type(array := known.plain(array)) is not Tracer:
            self.met_real_array = True
            strides = [stride // real_array(array).itemsize for stride in array.strides]
            return View(self.node(array), read_only=REAL_TARGET), strides
        if array.is_scalar:
            return View(self._read(array), read_only=_SCALAR_TARGET), ()
        self._read(array)
        return array.memory, array.placed.layout.strides

    def was_written(self, argument: Tracer) -> bool:
        """In another layout, a write to a reshaped copy would have reached the argument."""
        storage = argument.memory.storage
        self._rely_on(storage.relies_on & ~UNKNOWN)
        return bool(storage.writes or storage.relies_on & UNKNOWN)

    def _rely_on(self, assumptions: int) -> None:
        self.assumes |= assumptions
        if assumptions & SIZES:
            self.size_guards.found.update(self._layout_guards.found)

    def kept(self, graph: Graph) -> Iterable[str]:
        """The user's own dead code stays, but not the views that were only written through."""
        return [*graph.cuts, *(node.name for node in graph.nodes if node.computes)]

    def explained(self, error: Exception, place: str) -> Exception:
        # An error that replaced a refusal, as some of NumPy's do, would hide the cause.
        cause = error if isinstance(error, FusescopeError) else self.refusal or error
        if isinstance(cause, TypeError | AttributeError) and KnownArray.__name__ in str(cause):
            cause = UnsupportedError(_NEEDS_MEMORY)
        if not isinstance(cause, FusescopeError):
            self._library = library_call(traceback.walk_tb(error.__traceback__))
            is_users = frames.raised_by_user(cause) and not self._library
            if is_users or not isinstance(cause, _NUMPY_ERRORS):
                return error
            kind = UnsupportedError if isinstance(cause, AttributeError) else ShapeError
            cause = kind(str(cause))
            self.met_real_array |= self._library is not None
        elif cause is not self.refusal:
            self._library = None
        if library := self._library:
            return UnsupportedError(f"{library.place or place}: {library.refusal(str(cause))}")
        place = frames.place_of_error(error) or frames.place_of_error(cause) or place
        return type(cause)(f"{place}: {cause}")

    def apply(self, function: Any, /, *args: Any, **options: Any) -> Any:
        """Records one call of a NumPy function. Calls that its rule makes count as part of it."""
        if not self._is_running:
            self.refuse(_LEAKED)
        if self._inside_rule:
            return self._lower(function, args, options)
        if any(map(known.forwards, known.leaves((args, options)))):
            known.prepare_targets(self, function, args, options)
            args, options = known.plain((args, options))
        self._inside_rule = True
        try:
            self.begin(_name_of(function, args))
            return self._lower(function, args, options)
        except (UnsupportedError, LimitError) as error:
            self.refusal = error
            self._library = self._running_library() if type(error) is UnsupportedError else None
            raise
        finally:
            self._inside_rule = False

    def refuse(self, message: str) -> NoReturn:
        if self.outermost is None:
            raise UnsupportedError(_LEAKED)
        if self.refusal is None:
            self._library = self._running_library()
            self.met_real_array |= self._library is not None  # it may have a substitute
        super().refuse(message)

    def ufunc_of_sizes(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return self.apply(getattr(np.ufunc, method), ufunc, *inputs, **options)

    def needs_size(self, error: SizeNeededError) -> None:
        """It is kept as a refusal is. A substitute may do without the value."""
        self.met_real_array = True
        if self.refusal is None:
            self.refusal, self._library = error, self._running_library()

    def formula_of(self, tracer: Tracer, unrounded: bool) -> Any:
        if not self.has_sizes or not self._is_running or type(tracer) is not Tracer:
            return None
        return formulas.formula_of(self.builder.nodes, self._read(tracer), unrounded)

    def _running_library(self) -> LibraryCall | None:
        stack = takewhile(lambda pair: pair[0] is not self.outermost, traceback.walk_stack(None))
        return library_call(reversed(list(stack)))

    def begin(self, op: str) -> None:
        self._calls += 1
        if self._calls > _MAX_CALLS:
            raise LimitError(f"The program has more than {MAX_OPS:,} ops. Compile it in parts.")
        self._operands_assume = 0
        stack = frames.user_frames(self.outermost)
        self.variables.observe(stack)
        if not stack:
            self.builder.origin = Origin(op, call=self._calls)
            return
        for frame in stack:
            self.codes[id(frame.f_code)] = frame.f_code
        lines = self.runs.lines([Level.of(frame) for frame in stack])
        self.builder.origin = Origin(op, lines[0].file, lines[0].number, self._calls, stack=lines)

    def _lower(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        rule = self.rules.get(function)
        if rule and Selected in map(type, known.leaves((args, options))):
            return self.rules[Selected](self, function, *args, **options)
        if rule is None:
            module = getattr(function, "__module__", None) or "numpy.ufunc"
            raise UnsupportedError(
                f"{module}.{function.__name__} is not supported. Compute it outside the function "
                "and pass the result in. docs/numpy.md lists what is supported."
            )
        # A ufunc broadcasts and casts into its `out`, so its rule sees to that itself.
        out = None if function is np.ufunc.__call__ else options.pop("out", None)
        try:
            result = rule(self, *args, **options)
        except TypeError:
            _check_arguments(_name_of(function, args), rule, args, options)
            raise
        if out is not None:
            return self._deliver(result, out[0] if isinstance(out, tuple) else out)
        return self.new(result, is_scalar=not result.shape) if type(result) is Node else result

    def _deliver(self, result: Any, out: Any) -> Any:
        value = result if type(result) is Node else self.node(result)
        if (self.target(out).shape, out.dtype) != (value.shape, value.dtype):
            raise ShapeError(
                f"out= must have the result's shape {value.shape} and dtype {value.dtype.name}. "
                "To cast the result, write out[...] = result."
            )
        self.write(out, value)
        return out

    # From the user's values to nodes

    def node(self, value: Any, dtype: DType | None = None) -> Node:
        """The present value of a tracer, an array, a number or a list, cast to `dtype`."""
        if known.forwards(value):
            value = value.held
        if type(value) is Tracer:
            node = self._read(value)
        elif type(value) in (bool, int, float):
            return self.builder.constant(value, dtype)
        elif is_dynamic(value):
            _check_range(value, dtype)
            return self.builder.constant(value, dtype)
        elif holds_tracers(value):
            node = self._read(np.stack([self.new(self.node(item, dtype)) for item in value]))
        else:
            node = self._snapshot(value, dtype)
        return node if dtype is None else self.builder.cast(node, dtype)

    def array(self, value: Any) -> Any:
        """Anything that NumPy takes as an array, as a tracer."""
        return value if isinstance(value, Tracer) else self.new(self.node(value))

    def _read(self, tracer: Any) -> Node:
        if tracer.owner is not self:
            raise UnsupportedError(_LEAKED)
        view: View = tracer.memory
        node = view.read(self.builder)
        self._rely_on(view.relies_on | view.storage.relies_on)
        if self.assumes & UNKNOWN:
            raise UnsupportedError(_LAYOUT_DECIDES)
        self._operands_assume |= tracer.placed.layout.passed_on
        return node

    def _snapshot(self, value: Any, dtype: DType | None) -> Node:
        array = real_array(value)
        if array.ndim == 0:
            return self.builder.constant(array.astype(array.dtype if dtype is None else dtype))
        if not array.flags.c_contiguous:
            self.lose_layout()
        bits = array.view(f"u{array.itemsize}")
        captured = self.captured.setdefault(id(known.owner_of(array)), {})
        seen = captured.get(id(array))
        if seen and seen[2].dtype == array.dtype and np.array_equal(seen[1], bits):
            return seen[2]
        if array.size > 1 and bits.min() == bits.max():
            first = array.flat[0]
            saved = np.broadcast_to(bits.flat[0], array.shape)
            node = self.builder.full(array.shape, first, as_dtype(array.dtype))
        else:
            copy = _shared_copy(array, bits)
            saved, node = copy.view(bits.dtype), self.builder.constant(copy)
        captured[id(array)] = array, saved, node
        return node

    # From nodes to the user's values

    def new(self, node: Node, is_scalar: bool = False) -> Any:
        """A fresh array. NumPy lays it out like the operands that were read to make it."""
        return Tracer(self, memory.allocate(node, self._operands_assume), is_scalar)

    def new_in_c_order(self, node: Node, is_scalar: bool = False) -> Any:
        return Tracer(self, memory.allocate(node, 0), is_scalar)

    def lose_layout(self) -> None:
        """Notes that NumPy may not lay this op's result out in C order."""
        self._operands_assume |= UNKNOWN

    def view(self, base: Tracer, node: Node) -> Any:
        """The array that shares memory with `base`. View ops made `node` from its value."""
        if base.is_scalar:
            return self.new(node, is_scalar=not node.shape)
        return Tracer(self, memory.derive(self.builder, base.placed, node, self._layout_guards))

    def read_only_view(self, base: Tracer, node: Node) -> Any:
        """A view in any layout, even where the ops that made `node` include a reshape."""
        return Tracer(self, memory.derive_read_only(self.builder, base.placed, node))

    def contiguous(self, array: Tracer) -> Tracer:
        """An array that shares memory with `array` if that is C-contiguous, else a copy."""
        self._read(array)
        return Tracer(self, memory.contiguous(array.placed, self._layout_guards), array.is_scalar)

    def target(self, value: Any) -> Tracer:
        """`value`, if it can be written to."""
        if type(value) is not Tracer:
            self.met_real_array = True
            raise UnsupportedError(REAL_TARGET)
        if value.owner is not self:
            raise UnsupportedError(_LEAKED)
        if value.is_scalar:
            raise ShapeError(_SCALAR_TARGET)
        return value

    def write(self, target: Any, value: Node) -> None:
        view = self.target(target).memory
        value = self.builder.broadcast(self.builder.cast(value, target.dtype), target.shape)
        view.write(self.builder, value)


def holds_tracers(value: Any) -> bool:
    if type(value) in (list, tuple):
        return any(map(holds_tracers, value))
    return known.is_traced(value) or is_dynamic(value)


def _check_range(size: Any, dtype: DType | None) -> None:
    """As NumPy does of a Python int. That it fits is a guard."""
    if type(size) is Size and dtype is not None and dtype.kind in "iu" and dtype != INT64:
        limits = np.iinfo(dtype)
        if size < limits.min or (dtype.itemsize < 8 and size > limits.max):
            raise OverflowError(f"`{size}` is {size.example}, out of bounds for {dtype.name}")


def real_array(value: Any) -> Array:
    """A value that the function captured or made without its arguments, as a NumPy array."""
    if known.forwards(value):
        value = value.held
    if is_cupy(value):
        value = value.get()
    elif not is_array(value) and hasattr(value, "__array__") and not isinstance(value, np.generic):
        raise unsupported_value(value)
    array = np.asarray(value)
    if array.dtype == object:
        raise unsupported_value(value)
    as_dtype(array.dtype)
    return array


def _name_of(function: Any, args: tuple[Any, ...]) -> str:
    name: str = function.__name__
    if args and type(args[0]) is np.ufunc:
        return args[0].__name__ if name == "__call__" else f"{args[0].__name__}.{name}"
    return name


def _check_arguments(name: str, rule: Rule, args: tuple[Any, ...], options: Any) -> None:
    """A rule has no parameter for an option that it does not support."""
    signature = inspect.signature(rule)
    try:
        signature.bind(None, *args, **options)
    except TypeError as error:
        raise UnsupportedError(
            f"{name} is not supported with these arguments: {error}. Leave the option out, or "
            "pass it by name."
        ) from None


def unsupported_value(value: object) -> UnsupportedError:
    name = type(value).__name__
    if type(value) is Selected:
        return UnsupportedError(UNKNOWN_LENGTH)
    if isinstance(value, np.ma.MaskedArray):
        advice = "Pass its .filled(value), and its mask as an array of its own."
    elif hasattr(value, "__array__"):
        advice = "It has rules of its own. Convert it with np.asarray(...) first."
    else:
        advice = "Use arrays, numbers and strings, or tuples, lists, dicts and dataclasses of them."
    return UnsupportedError(f"A value of type {name} cannot be traced. {advice}")


def _shared_copy(array: Array, bits: Array) -> Array:
    """An earlier trace's copy if it still has these bits, so that a GPU holds it only once."""
    place = array.ctypes.data, array.shape, array.strides, array.dtype
    copy = _COPIES.get(place)
    if copy is None or not np.array_equal(copy.view(bits.dtype), bits):
        copy = _COPIES[place] = array.copy()
    return copy
