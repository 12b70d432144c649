"""Every private API of PyTorch that fusescope uses. A version that lacks one is refused here."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch.distributions import Distribution
from torch.utils.checkpoint import CheckpointPolicy

from fusescope.errors import MissingToolError


@contextmanager
def _required() -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise MissingToolError(
            f"PyTorch {torch.__version__} lacks a private API that fusescope needs: {error}. "
            "Install a version from 2.11 to 2.13."
        ) from error


def _getter(example: object, *names: str) -> Callable[[Any], Any]:
    getter = attrgetter(*names)
    getter(example)  # fails now, and not in the middle of a trace
    return getter


with _required():
    from torch._decomp import decomposition_table as decomposition_table
    from torch._ops import HigherOrderOperator as HigherOrderOperator
    from torch._ops import OpOverload as OpOverload
    from torch.utils import _mode_utils, _python_dispatch, _pytree

    TorchDispatchMode = _python_dispatch.TorchDispatchMode
    no_modes, no_dispatch = _python_dispatch._disable_current_modes, _mode_utils.no_dispatch
    tree_leaves, tree_map = _pytree.tree_leaves, _pytree.tree_map
    tree_map_only = _pytree.tree_map_only
    _no_transforms = torch._C._DisableFuncTorch
    no_torch_function = torch._C.DisableTorchFunction
    disabled_torch_function = torch._C._disabled_torch_function_impl
    keeping_dispatch_keys = torch._C._PreserveDispatchKeyGuard
    include_meta_key = torch._C._set_meta_in_tls_dispatch_include
    python_composites = torch._C._EnablePythonDispatcher
    no_autocast = torch._C._DisableAutocast
    is_any_autocast_enabled = torch._C._is_any_autocast_enabled
    CUDNN_SWITCH = torch._C._get_cudnn_enabled, torch._C._set_cudnn_enabled
    MKLDNN_SWITCH = torch._C._get_mkldnn_enabled, torch._C._set_mkldnn_enabled
    _is_compiling = _getter(torch.compiler, "_is_compiling_flag")

    _validates = _getter(Distribution, "_validate_args")
    VALIDATION_SWITCH = partial(_validates, Distribution), Distribution.set_default_validate_args

    ITEM = torch.ops.aten._local_scalar_dense.default
    ASSERT_METADATA = torch.ops.aten._assert_tensor_metadata.default
    UNSAFE_VIEW = torch.ops.aten._unsafe_view.default
    schema_of, overload_of = _getter(ITEM, "_schema"), _getter(ITEM, "_overloadname")
    can_decompose = OpOverload._can_decompose

    make_wrapper_subclass, negated_view = torch.Tensor._make_wrapper_subclass, torch._neg_view
    base_of = _getter(torch.Tensor, "_base")
    version_of = _getter(torch.Tensor, "_version")
    _hooks_of = _getter(torch.Tensor, "_backward_hooks")
    weight_tables = _getter(torch.nn.Module(), "_parameters", "_buffers")
    GLOBAL_HOOKS = "_global_forward_pre_hooks", "_global_forward_hooks"
    _getter(torch.nn.modules.module, *GLOBAL_HOOKS)

    replaying_views = torch.autograd.grad_mode._force_original_view_tracking
    running_gradient = torch._C._current_autograd_node
    next_sequence_number = torch.autograd._get_sequence_nr  # type: ignore[attr-defined]

SYM_NODE_MODULE = "torch.fx.experimental.sym_node"
"""It has the operators of `SymInt`, which call those of its node."""


@contextmanager
def as_if_compiling() -> Iterator[None]:
    """Models skip their checks of values while `torch.compiler.is_compiling()`."""
    before, torch.compiler._is_compiling_flag = _is_compiling(torch.compiler), True
    try:
        yield
    finally:
        torch.compiler._is_compiling_flag = before


@contextmanager
def untraced() -> Iterator[None]:
    """Ops run on real tensors, whatever modes and transforms the program is under."""
    with no_modes(), no_torch_function(), _no_transforms():
        yield


@contextmanager
def without_hooks(tensors: Iterable[torch.Tensor]) -> Iterator[None]:
    """Those of `register_hook`, on tensors that have values."""
    with no_torch_function():
        tables = [
            _hooks_of(x)
            for x in tensors
            if type(x).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        ]
    before = [(table, dict(table)) for table in tables if table]
    for table, _ in before:
        table.clear()
    try:
        yield
    finally:
        for table, hooks in before:
            table.update(hooks)


def sequence_number(gradient: Any) -> Any:
    with _required():
        return gradient._sequence_nr()


def sleep_on_gpu(cycles: int) -> None:
    with _required():
        torch.cuda._sleep(cycles)  # type: ignore[no-untyped-call]


def aot_autograd(**options: Any) -> Any:
    with _required():  # Dynamo is slow to import, and only the torch.compile backend needs it
        from torch._dynamo.backends.common import aot_autograd
    return aot_autograd(**options)


def partition(
    joint: torch.fx.GraphModule, *args: Any, saved: Iterable[torch.fx.Node], **options: Any
) -> Any:
    """The forward and the backward graph. No checkpoint computes the `saved` nodes again."""
    with _required():
        from torch._functorch.partitioners import default_partition
    for node in saved:
        if "recompute" in node.meta:
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return default_partition(joint, *args, **options)


def written_inputs() -> list[bool]:
    """For each input of the graph that AOTAutograd is compiling, whether the graph writes to it."""
    with _required():
        context: Any = torch._guards.TracingContext.get()
        return [each.mutates_data for each in context.fw_metadata.input_info]


def declared_name(size: Any) -> str:
    """That of the `Dim` which an exported program's size came from, if it is still known."""
    sizes = size.node.shape_env
    names = getattr(sizes, "source_name_to_debug_name", {})
    for source in getattr(sizes, "var_to_sources", {}).get(size.node.expr, ()):
        if name := names.get(source.name() if callable(source.name) else source.name):
            return str(name)
    return ""


def computed(size: Any, known: Mapping[str, Any]) -> Any:
    """One of Dynamo's sizes from fx's proxies for its symbols, else its own proxy, if any."""
    with _required():
        from torch.utils._sympy.interp import sympy_interp
        from torch.utils._sympy.reference import PythonReferenceAnalysis
    formula = size.node.expr
    if not all(str(symbol) in known for symbol in formula.free_symbols):
        return known.get(str(size))
    values = {symbol: known[str(symbol)] for symbol in formula.free_symbols}
    return sympy_interp(PythonReferenceAnalysis, values, formula)


def boxed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Tells AOTAutograd that the function takes its arguments as one list."""
    function._boxed_call = True  # type: ignore[attr-defined]
    return function
