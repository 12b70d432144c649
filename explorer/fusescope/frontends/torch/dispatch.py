"""Turns the ATen ops that PyTorch dispatches into nodes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fusescope.errors import FusescopeError, ShapeError, SizeNeededError
from fusescope.frontends import registry
from fusescope.frontends.composites.movement import check_part_count
from fusescope.frontends.torch import private
from fusescope.frontends.torch.call_state import layout
from fusescope.frontends.torch.compositions import composition_of
from fusescope.frontends.torch.decompositions import DECOMPOSITIONS
from fusescope.frontends.torch.generator import is_random
from fusescope.frontends.torch.private import (
    OpOverload,
    schema_of,
    tree_leaves,
    tree_map,
    tree_map_only,
)
from fusescope.frontends.torch.rules import RULES, Op, name_of
from fusescope.frontends.torch.rules.movement import EMPTY
from fusescope.frontends.torch.rules.shapes import shape_of
from fusescope.frontends.torch.symbolic import ours
from fusescope.frontends.torch.tensors import check_plain, dtype_of, meta_like, to_array
from fusescope.frontends.torch.tracer import Tracer
from fusescope.frontends.tracing.aliases import View
from fusescope.ir.graph import Node
from fusescope.ir.sizes import are_equal, at_example, holds_sizes, same

if TYPE_CHECKING:
    from fusescope.frontends.torch.trace import Trace

aten = torch.ops.aten
Arguments = dict[str, Any]

MAX_REENTRIES = 2
"""A decomposition may call its own op on simpler operands, or on the same ones without end."""


class Dispatcher(private.TorchDispatchMode):
    """One run of the program. An op that has no rule is noted, and the run goes on."""

    def __init__(self, trace: "Trace") -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.trace, self.builder = trace, trace.builder
        self._running: list[OpOverload] = []
        self._is_drawing = False

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func.namespace == "profiler":
            return func(*args, **(kwargs or {}))
        if func in _ASK_FOR_NUMBERS:
            raise SizeNeededError(
                "PyTorch's own code for this op needs the values of sizes that are given only at "
                "run time. Write it in other ops, or take those sizes out of dynamic=."
            )
        if not self._running:
            self.trace.begin(name_of(func))
        self._running.append(func)
        try:
            if func is aten.lift_fresh.default and type(args[0]) is not Tracer:
                return self._literal(args[0])
            args, kwargs = tree_map_only(Tensor, self.trace.tracer, (args, kwargs or {}))
            return self._dispatch(func, args, kwargs)
        except FusescopeError as error:
            self.trace.refusal = self.trace.refusal or error
            raise
        finally:
            self._running.pop()

    def _dispatch(self, func: OpOverload, args: Sequence[Any], kwargs: Arguments) -> Any:
        if func is private.ITEM:
            return self.trace.known(args[0]).item()
        if func is private.ASSERT_METADATA:  # torch.export puts one before each .to()
            return _check_dtype(*args, **kwargs)
        if private.can_decompose(func):
            with self:
                return func.decompose(*args, **kwargs)
        if is_random(func) and not self._is_drawing:
            return self._draw(func, args, kwargs)
        if compose := composition_of(func):
            with self:
                if (result := compose(*args, **kwargs)) is not NotImplemented:
                    return result
        if schema_of(func).is_mutable and (done := self._write(func, args, kwargs)) is not None:
            return done
        operands, options = ours((args, kwargs)) if self.trace.has_sizes else (args, kwargs)
        check_part_count(_part_count(func, operands))
        metas = self._infer(func, operands, options)
        rule = RULES.get(f"{name_of(func)}.{private.overload_of(func)}")
        if rule := rule or RULES.get(name_of(func)):
            return self._lower(rule, func, operands, options, metas)
        is_pure = not (schema_of(func).is_mutable or is_random(func))
        if is_pure and registry.is_registered(name_of(func)):
            return self._lower(_stand_in(func), func, operands, options, metas)
        for decompose in self._decompositions(func, args):
            with self:
                result = decompose(*args, **kwargs)
            if result is not NotImplemented:
                return self._decomposed(func, result, metas, self._device(args, kwargs))
        self.trace.missing.setdefault(self.builder.origin.call, self.builder.origin)
        device = self._device(args, kwargs)
        return tree_map_only(Tensor, lambda meta: self.trace.input("missing", meta, device), metas)

    def _draw(self, func: OpOverload, args: Sequence[Any], kwargs: Arguments) -> Any:
        """Notes the results of a random op, so that a reference can be given the same."""
        given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Generator)]
        if given or func.namespace != "aten":
            self.trace.refuse(
                f"{name_of(func)} draws from a generator of its own, and a compiled program only "
                "from PyTorch's default one. Leave out generator=, or pass the random values."
            )
        self._is_drawing = True
        try:
            result = self._dispatch(func, args, kwargs)
        finally:
            self._is_drawing = False
        self.trace.streams.results += map(
            self.trace.read, filter(torch.is_tensor, tree_leaves(result))
        )
        return result

    def _decompositions(self, func: OpOverload, args: Sequence[Any]) -> list[Callable[..., Any]]:
        if "upsample" in name_of(func) and not args[0].is_floating_point():
            return []  # the decomposition rounds integers otherwise than the op does
        found = DECOMPOSITIONS.get(name_of(func)), private.decomposition_table.get(func)
        return [*filter(None, found)] if self._running.count(func) <= MAX_REENTRIES else []

    def _infer(self, func: OpOverload, args: Sequence[Any], kwargs: Arguments) -> Any:
        """The op's results as meta tensors, so shapes and promotion are PyTorch's own."""
        args, kwargs = tree_map_only(Tracer, lambda tracer: tracer.meta, (args, kwargs))
        if self.trace.has_sizes:
            args, kwargs = at_example((args, kwargs))
        if any(each.name == "device" and each.kwarg_only for each in schema_of(func).arguments):
            kwargs = {**kwargs, "device": torch.device("meta")}
        if kwargs.get("layout") not in (None, torch.strided):
            self.trace.refuse("Sparse and nested tensors are not supported. Use dense ones.")
        masks = [x for x in tree_leaves(args[1:]) if isinstance(x, Tensor) and x.dtype in _MASKS]
        if func is not aten.index.Tensor or not masks:
            try:
                return func(*args, **kwargs)
            except Exception as error:
                reason = str(error).partition("\n")[0]
                if not _DEPEND_ON_VALUES.intersection(func.tags) or func is aten.index.Tensor:
                    if not isinstance(error, NotImplementedError) and "fake impl" not in reason:
                        raise ShapeError(f"PyTorch rejects {name_of(func)}: {reason}") from None
                    self.trace.missing.setdefault(self.builder.origin.call, self.builder.origin)
                    self.trace.refuse(
                        f"PyTorch cannot tell the shape of {name_of(func)} without data."
                    )
        self.trace.refuse(
            f"The result of {name_of(func)} has a shape or a Python value that depends on data. "
            "Keep shapes fixed, as torch.where(mask, x, 0) does."
        )

    def _lower(
        self,
        rule: Callable[..., Any],
        func: OpOverload,
        args: Sequence[Any],
        kwargs: Arguments,
        metas: Any,
    ) -> Any:
        declared = schema_of(func).arguments
        given = dict(zip((each.name for each in declared), args, strict=False)) | kwargs
        values = tree_map_only(
            Tracer, self.trace.read, [given.get(each.name, each.default_value) for each in declared]
        )
        count = sum(not each.kwarg_only for each in declared)
        keywords = {each.name: value for each, value in zip(declared, values, strict=True)}
        keywords = {
            name: keywords[name] for name in list(keywords)[count:] if name not in _NOT_FOR_RULES
        }
        results = tree_leaves(metas)
        given_metas = [x.meta if type(x) is Tracer else x for x in args]
        device = self._device(args, kwargs)
        op = Op(self.builder, results, given_metas, device.type == "cuda", self.trace.streams.next)
        if self.trace.has_sizes and holds_sizes(tree_map_only(Node, attrgetter("shape"), values)):
            named = {each.name: x for each, x in zip(declared[:count], values, strict=False)}
            shape = partial(shape_of, name_of(func), private.overload_of(func), named)
            op = replace(op, given=at_example(given_metas), named_shape=shape)
        lowered = rule(op, *values[:count], **keywords)
        nodes = [lowered] if isinstance(lowered, Node) else lowered
        if len(nodes) != len(results):
            self.trace.refuse(
                f"{name_of(func)} has {len(results)} results, and {len(nodes)} were made."
            )
        if func is aten.as_strided.default:
            self.trace.questions[layout] = None
            self._check_strides(*args)
        remaining = iter(nodes)

        def tracer(meta: Tensor | None) -> Tracer | None:
            node = next(remaining)
            if meta is None or node is None:
                return None
            if at_example(node.shape) != meta.shape:
                self.trace.refuse(f"{name_of(func)} is not supported for operands of these shapes.")
            # reshape() ends in the second, and must keep the storage that `copies` has noted.
            if func.is_view or (func is private.UNSAFE_VIEW and self.trace.has_sizes):
                return Tracer.viewed(args[0], self.builder, meta, node, device)
            fresh = self._fresh(meta, node, device)
            fresh.memory.storage.is_blank = name_of(func) in EMPTY
            if func is aten.clone.default and args[0].named_layout and _is_contiguous(kwargs):
                self.trace.copies.note(args[0], fresh)
            return fresh

        return tree_map(tracer, metas)

    def _check_strides(self, x: Tracer, shape: Any, strides: Any, offset: Any = None) -> None:
        """The rule of `as_strided` has seen that they are as they were, but only in the example."""
        if (own := x.named_layout) is not None:
            axes = zip(shape, own.strides, strides, strict=True)
            kept = all(same(n, 1) or are_equal(old, new) for n, old, new in axes)
            if not kept or not (offset is None or are_equal(offset, own.offset)):
                self.trace.refuse("as_strided is not supported. Use slices, expand or unfold.")

    def _decomposed(self, func: OpOverload, result: Any, metas: Any, device: torch.device) -> Any:
        """A decomposition may hand back an operand, or a view of one, for a new tensor."""
        if func.is_view or schema_of(func).is_mutable:
            return result
        remaining = iter(tree_leaves(result))

        def own(meta: Any) -> Any:
            made = next(remaining)
            if not isinstance(made, Tensor) or not isinstance(meta, Tensor):
                return made
            made = self.trace.tracer(made)
            meta = meta if meta.shape == made.meta.shape else meta_like(made.meta)
            return self._fresh(meta, self.trace.read(made), device)

        return tree_map(own, metas)

    def _write(self, func: OpOverload, args: Sequence[Any], kwargs: Arguments) -> Any:
        """`x.add_(y)` and `add(x, y, out=x)` compute `add(x, y)`, then store it. Else None."""
        outs = [each.name for each in schema_of(func).arguments if each.is_out]
        name = func.overloadpacket.__name__
        pure = name if outs else name.removesuffix("_")
        if func.namespace != "aten" or not hasattr(aten, pure) or (pure == name and not outs):
            return None
        with self:
            result = getattr(aten, pure)(*args, **{k: kwargs[k] for k in kwargs if k not in outs})
        targets = [kwargs[name] for name in outs] or [args[0]]
        if torch.Tag.inplace_view in func.tags:
            args[0].become(result)
            return args[0]
        for target, value in zip(tree_leaves(targets), tree_leaves(result), strict=True):
            is_alike = are_equal(target.memory.node.shape, value.memory.node.shape)
            fits = is_alike or (outs and not target.numel())
            if not fits or not torch.can_cast(value.dtype, target.dtype):
                raise ShapeError(f"The result of {name}, {value}, does not fit into {target}.")
            node = self.builder.cast(self.trace.read(value), dtype_of(target.dtype))
            if is_alike:
                node = self.builder.reshape(node, target.memory.node.shape)
                target.memory.write(self.builder, node)
            else:
                target.become(self._fresh(value.meta.to(target.dtype), node, target.device))
        self.trace.questions[layout] = None  # it decides whether reshape and contiguous() copy
        return tuple(targets) if len(targets) > 1 else targets[0]

    def _fresh(self, meta: Tensor, node: Node, device: torch.device) -> Tracer:
        return Tracer(meta, View(self.builder.cast(node, dtype_of(meta.dtype))), device)

    def _literal(self, tensor: Tensor) -> Tracer:
        """What `torch.tensor` has just made."""
        check_plain(tensor)
        constant = self.builder.constant(to_array(tensor.to("cpu", copy=True)))
        return self._fresh(meta_like(tensor), constant, tensor.device)

    def _device(self, args: Sequence[Any], kwargs: Arguments) -> torch.device:
        """Of an op's results: the one that it names, else its operands', of which a GPU wins."""
        devices = [x.device for x in tree_leaves((args, kwargs)) if type(x) is Tracer]
        own = next((each for each in devices if each.type == "cuda"), torch.device("cpu"))
        named: torch.device | None = kwargs.get("device")
        if named is None or named.type == "meta":
            return own if devices or named is None else self.trace.device
        self.trace.moves |= named.type != own.type and (bool(devices) or named.type == "cuda")
        return named


_ASK_FOR_NUMBERS = frozenset(x.default for x in (aten.size, aten.stride, aten.numel))
_MASKS = (torch.bool, torch.uint8)
_DEPEND_ON_VALUES = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_LAYOUT = frozenset({"layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit"})
"""Arguments that say where a tensor lies and leave its values alone."""
_NOT_FOR_RULES = _LAYOUT | {"generator"}


def _is_contiguous(kwargs: Arguments) -> bool:
    return kwargs.get("memory_format") == torch.contiguous_format


def _check_dtype(
    tensor: Tensor, size: Any = None, stride: Any = None, dtype: Any = None, **placement: Any
) -> None:
    if dtype not in (None, tensor.dtype):
        raise ShapeError(
            f"The program was exported for {dtype} here, and gets {tensor.dtype}. Pass the dtypes "
            "that it was exported with."
        )


def _stand_in(func: OpOverload) -> Callable[..., list[Node]]:
    def lower(op: Op, *values: Any, **keywords: Any) -> list[Node]:
        names = (each.name for each in schema_of(func).arguments)
        named = dict(zip(names, values, strict=False)) | keywords
        operands = [x for x in tree_leaves(named) if isinstance(x, Node)]
        return registry.stand_in(op.builder, name_of(func), operands, named)

    return lower


def _part_count(func: OpOverload, args: Sequence[Any]) -> int:
    """Asked first, because PyTorch would make a meta tensor for each part."""
    if func not in (aten.split.Tensor, aten.unbind.int) or not args[0].ndim:
        return 1
    size, axis = (*args[1:], 0)[:2] if func is aten.split.Tensor else (1, (*args[1:], 0)[0])
    size, length = at_example(size), args[0].meta.shape[axis % args[0].ndim]
    return int(length // max(size, 1))
