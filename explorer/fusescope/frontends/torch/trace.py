"""Turns the ATen ops that PyTorch dispatches into nodes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from fusescope.errors import FusescopeError, ShapeError, UnsupportedError
from fusescope.frontends.torch.lowerings import LOWERINGS, Op, name_of
from fusescope.frontends.torch.memory import Storage, View
from fusescope.frontends.torch.modules import Modules
from fusescope.frontends.torch.places import Places, TorchOrigin
from fusescope.frontends.torch.tensors import check_plain, dtype_of, meta_like, to_array, to_tensor
from fusescope.frontends.torch.tracer import Tracer
from fusescope.ir import registry
from fusescope.ir.builder import Builder
from fusescope.ir.evaluator import evaluate
from fusescope.ir.graph import Graph, Node, Origin

aten = torch.ops.aten
Arguments = dict[str, Any]

MAX_REENTRIES = 2
"""A decomposition may call its own op on simpler operands, or on the same ones without end."""


class Trace(TorchDispatchMode):
    """One run of the program. An op that has no lowering is noted, and the run goes on."""

    def __init__(self, name: str, device: torch.device, outermost: FrameType) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.builder = Builder(name)
        self.device = device
        self.modules = Modules()
        self.places = Places(self.modules, outermost)
        self.weights: dict[int, tuple[Tensor, Tracer]] = {}
        self.missing: dict[int, Origin] = {}  # by the number of the user's op
        self.refusal: FusescopeError | None = None
        self.depends_on_strides = False
        self._running: list[OpOverload] = []

    def input(self, name: str, meta: Tensor) -> Tracer:
        node = self.builder.input(name, meta.shape, dtype_of(meta.dtype))
        return Tracer(meta, View(Storage(node)), self.device)

    def read(self, tensor: Tensor) -> Node:
        return self._tracer(tensor).memory.read(self.builder)

    def known(self, tensor: Tensor) -> Tensor:
        """The values of a tensor, if they follow from shapes and weights alone."""
        node = self.read(tensor)
        graph = needed_for(Graph("", tuple(self.builder.nodes.values()), (node.name,)))
        if graph.inputs:
            self.refuse(
                f"This needs the values of a tensor, which depend on {graph.inputs[0]} and are "
                "not known while tracing. Keep them in tensors, and choose with torch.where."
            )
        with _disable_current_modes():
            return to_tensor(np.array(evaluate(graph, [])[0]))

    def refuse(self, message: str) -> NoReturn:
        """The refusal stands even if the program catches it."""
        self.refusal = self.refusal or UnsupportedError(message)
        raise self.refusal

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func.namespace == "profiler":
            return func(*args, **(kwargs or {}))
        if not self._running:
            place, number = self.places.here(), self.builder.origin.call + 1
            name = name_of(func)
            self.builder.origin = TorchOrigin(name, place.file, place.line, number, place.module)
        self._running.append(func)
        try:
            if func is aten.lift_fresh.default and type(args[0]) is not Tracer:
                return self._fresh(meta_like(args[0]), self._constant(args[0].clone()))
            args, kwargs = tree_map_only(Tensor, self._tracer, (args, kwargs or {}))
            return self._dispatch(func, args, kwargs)
        except FusescopeError as error:
            self.refusal = self.refusal or error
            raise
        finally:
            self._running.pop()

    def _dispatch(self, func: OpOverload, args: Sequence[Any], kwargs: Arguments) -> Any:
        if func is aten._local_scalar_dense.default:
            return self.known(args[0]).item()
        if func._can_decompose():
            with self:
                return func.decompose(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in func.tags:
            self.refuse(
                f"{name_of(func)} draws random numbers, which kernels here cannot. Call eval() on "
                "a model with dropout, or pass the random values as an argument."
            )
        if func._schema.is_mutable and (done := self._write(func, args, kwargs)) is not None:
            return done
        metas = self._infer(func, args, kwargs)
        lowering = LOWERINGS.get(f"{name_of(func)}.{func._overloadname}")
        if lowering := lowering or LOWERINGS.get(name_of(func)):
            return self._lower(lowering, func, args, kwargs, metas)
        if registry.is_registered(name_of(func)) and not func._schema.is_mutable:
            return self._lower(_stand_in(func), func, args, kwargs, metas)
        if self._may_decompose(func, args):
            with self:
                result = decomposition_table[func](*args, **kwargs)
            if result is not NotImplemented:
                return self._decomposed(func, result, metas)
        self.missing.setdefault(self.builder.origin.call, self.builder.origin)
        return tree_map_only(Tensor, lambda meta: self.input("missing", meta), metas)

    def _may_decompose(self, func: OpOverload, args: Sequence[Any]) -> bool:
        if "upsample" in name_of(func) and not args[0].is_floating_point():
            return False  # the decomposition rounds integers otherwise than the op does
        return func in decomposition_table and self._running.count(func) <= MAX_REENTRIES

    def _infer(self, func: OpOverload, args: Sequence[Any], kwargs: Arguments) -> Any:
        """The op's results as meta tensors, so shapes and promotion are PyTorch's own."""
        args, kwargs = tree_map_only(Tracer, lambda tracer: tracer.meta, (args, kwargs))
        if any(each.name == "device" and each.kwarg_only for each in func._schema.arguments):
            kwargs = {**kwargs, "device": torch.device("meta")}
        if kwargs.get("layout") not in (None, torch.strided):
            self.refuse("Sparse and nested tensors are not supported. Use dense ones.")
        masks = [x for x in tree_leaves(args[1:]) if isinstance(x, Tensor) and x.dtype in _MASKS]
        if func is not aten.index.Tensor or not masks:
            try:
                return func(*args, **kwargs)
            except Exception as error:
                reason = str(error).partition("\n")[0]
                if not _DEPEND_ON_VALUES.intersection(func.tags) or func is aten.index.Tensor:
                    if not isinstance(error, NotImplementedError) and "fake impl" not in reason:
                        raise ShapeError(f"PyTorch rejects {name_of(func)}: {reason}") from None
                    self.missing.setdefault(self.builder.origin.call, self.builder.origin)
                    self.refuse(f"PyTorch cannot tell the shape of {name_of(func)} without data.")
        self.refuse(
            f"The result of {name_of(func)} has a shape or a Python value that depends on data. "
            "Keep shapes fixed, as torch.where(mask, x, 0) does."
        )

    def _lower(
        self,
        lowering: Callable[..., Any],
        func: OpOverload,
        args: Sequence[Any],
        kwargs: Arguments,
        metas: Any,
    ) -> Any:
        declared = func._schema.arguments
        given = dict(zip((each.name for each in declared), args, strict=False)) | kwargs
        values = tree_map_only(
            Tracer, self.read, [given.get(each.name, each.default_value) for each in declared]
        )
        count = sum(not each.kwarg_only for each in declared)
        keywords = {each.name: value for each, value in zip(declared, values, strict=True)}
        keywords = {name: keywords[name] for name in list(keywords)[count:] if name not in _LAYOUT}
        results = tree_leaves(metas)
        given_metas = [x.meta if type(x) is Tracer else x for x in args]
        op = Op(self.builder, results, given_metas, self.device.type == "cuda")
        lowered = lowering(op, *values[:count], **keywords)
        nodes = [lowered] if isinstance(lowered, Node) else lowered
        if len(nodes) != len(results):
            self.refuse(f"{name_of(func)} has {len(results)} results, and {len(nodes)} were made.")
        self.depends_on_strides |= func is aten.as_strided.default
        remaining = iter(nodes)

        def tracer(meta: Tensor | None) -> Tracer | None:
            node = next(remaining)
            if meta is None or node is None:
                return None
            if node.shape != meta.shape:
                self.refuse(f"{name_of(func)} is not supported for operands of these shapes.")
            if func.is_view:
                return Tracer(meta, args[0].memory.through(self.builder, node), self.device)
            return self._fresh(meta, self.builder.cast(node, dtype_of(meta.dtype)))

        return tree_map(tracer, metas)

    def _decomposed(self, func: OpOverload, result: Any, metas: Any) -> Any:
        """A decomposition may hand back an operand, or a view of one, for a new tensor."""
        if func.is_view or func._schema.is_mutable:
            return result
        remaining = iter(tree_leaves(result))

        def own(meta: Any) -> Any:
            made = next(remaining)
            if not isinstance(made, Tensor) or not isinstance(meta, Tensor):
                return made
            meta = meta if meta.shape == made.shape else meta_like(made)
            return self._fresh(meta, self.builder.cast(self.read(made), dtype_of(meta.dtype)))

        return tree_map(own, metas)

    def _write(self, func: OpOverload, args: Sequence[Any], kwargs: Arguments) -> Any:
        """`x.add_(y)` and `add(x, y, out=x)` compute `add(x, y)`, then store it. Else None."""
        outs = [each.name for each in func._schema.arguments if each.is_out]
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
            fits = target.shape == value.shape or (outs and not target.numel())
            if not fits or not torch.can_cast(value.dtype, target.dtype):
                raise ShapeError(f"The result of {name}, {value}, does not fit into {target}.")
            node = self.builder.cast(self.read(value), dtype_of(target.dtype))
            if target.shape == value.shape:
                target.memory.write(self.builder, node)
            else:
                target.become(self._fresh(value.meta.to(target.dtype), node))
        self.depends_on_strides = True  # they decide whether reshape and contiguous() copy
        return tuple(targets) if len(targets) > 1 else targets[0]

    def _fresh(self, meta: Tensor, node: Node) -> Tracer:
        return Tracer(meta, View(Storage(node)), self.device)

    def _constant(self, tensor: Tensor) -> Node:
        check_plain(tensor)
        return self.builder.constant(to_array(tensor.cpu()))

    def _tracer(self, tensor: Tensor) -> Tracer:
        """Any other tensor is a weight: a constant, or an input with no data if it is meta."""
        if type(tensor) is Tracer:
            node = tensor.memory.storage.value
            if self.builder.nodes.get(node.name) is not node:
                Tracer.__torch_dispatch__()
            return tensor
        if id(tensor) not in self.weights:
            name = self.modules.weight_names.get(id(tensor), "captured")
            label = name.replace(".", "_")
            label = f"layer_{label}" if label[0].isdigit() else label
            with _disable_current_modes(), torch._C.DisableTorchFunction():
                check_plain(tensor)
                meta = meta_like(tensor)
                if tensor.is_meta:
                    tracer = self.input(label, meta)
                else:
                    tracer = self._fresh(meta, self._constant(tensor))
                    self.places.labels[tracer.memory.storage.value.name] = label
            tracer.memory.storage.read_only = (
                f"This writes to the tensor `{name}`, which is not an argument. Call eval() on a "
                "model that keeps running statistics, or pass the tensor as an argument."
            )
            self.weights[id(tensor)] = tensor, tracer
        return self.weights[id(tensor)][1]


_MASKS = (torch.bool, torch.uint8)
_DEPEND_ON_VALUES = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_LAYOUT = frozenset({"layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit"})
"""Arguments that say where a tensor lies and leave its values alone."""


def _stand_in(func: OpOverload) -> Callable[..., list[Node]]:
    def lower(op: Op, *values: Any, **keywords: Any) -> list[Node]:
        names = (each.name for each in func._schema.arguments)
        named = dict(zip(names, values, strict=False)) | keywords
        operands = [x for x in tree_leaves(named) if isinstance(x, Node)]
        return registry.stand_in(op.builder, name_of(func), operands, named)

    return lower


def needed_for(graph: Graph, kept: Sequence[str] = ()) -> Graph:
    """Without the nodes that neither an output nor one of `kept` needs."""
    needed = {*graph.outputs, *kept}
    for node in reversed(graph.nodes):
        if node.name in needed:
            needed.update(node.inputs)
    return replace(graph, nodes=tuple(node for node in graph.nodes if node.name in needed))
