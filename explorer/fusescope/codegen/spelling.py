"""How each expression and statement of the kernel IR is written in CUDA.

A spelling is a template over the node's fields, or a function that chooses a template. The words
of the templates say which helpers and headers a kernel needs, so no one reads the finished text.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from string import Formatter
from typing import Any, NamedTuple

import numpy as np

from fusescope.codegen import numbers
from fusescope.codegen.helper_library import dependencies_in
from fusescope.ir.dtypes import (
    BOOL,
    CTYPES,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    DType,
    accumulator_of,
    is_float,
    is_integer,
    name_of,
)
from fusescope.ir.index import Expr
from fusescope.ir.ops import COMBINERS, ELEMENTWISE, class_of
from fusescope.kernel import expressions as e
from fusescope.kernel import statements as s

Needs = dict[str, None]
"""The helpers and the words of CUDA's headers that some text uses, in order."""


class Form(NamedTuple):
    template: str
    operands: Sequence[Any] = ()


class Spelled(str):
    """Text that is no template."""


def spell(node: Any, needs: Needs) -> str:
    """A dtype is spelled as its register, and a plain string is a template with no fields."""
    kind = type(node)
    if kind is e.Name or kind is int or kind is Spelled:
        return str(node)
    if kind is Expr:
        return numbers.index(node)
    if isinstance(node, np.dtype):
        return CTYPES[node].register
    template = node.template if kind is Form else node if kind is str else SPELLINGS[kind]
    if not isinstance(template, str):
        return spell(template(node), needs)
    text = ""
    for fixed, needed, field in _parsed(template):
        text += fixed
        needs.update(needed)
        if field is not None:
            text += spell(
                node.operands[field] if type(field) is int else getattr(node, field), needs
            )
    return text


@lru_cache(maxsize=4096)
def _parsed(template: str) -> list[tuple[str, Needs, Any]]:
    return [
        (fixed, dict.fromkeys(dependencies_in(fixed)), int(at) if at and at.isdigit() else at)
        for fixed, at, _, _ in Formatter().parse(template)
    ]


def form(template: str, *operands: Any) -> Form:
    return Form(template, operands)


def joined(items: Sequence[Any], separator: str = ", ") -> Form:
    return Form(separator.join(f"{{{k}}}" for k in range(len(items))), items)


def _extents(shape: Sequence[int]) -> str:
    return "".join(f"[{extent}]" for extent in shape)


# Values

_ROUNDING = {"float16": "round_to_half({0})", "bfloat16": "round_to_bfloat16({0})"}
_WIDENING = {"float16": "__half2float({0})", "bfloat16": "__bfloat162float({0})"}
_NARROWING = {"float16": "__float2half({0})", "bfloat16": "__float2bfloat16({0})"}


def _converting(conversions: dict[str, str]) -> Callable[[tuple[Any, DType]], Form]:
    return lambda node: form(conversions.get(name_of(node[1]), "{0}"), node[0])


def _operation(node: e.Operation) -> Form:
    op, kind = node.op, class_of(node.dtype)
    template = op.fast if node.fast and op.fast and kind == "float" else op.cuda[kind]
    template = op.cuda.get(name_of(node.dtype), template)
    operands: list[Any] = list(node.operands)
    for k, operand in enumerate(operands):
        negated = type(operand) is e.Constant and f"-{{{k}}}" in template
        if negated and numbers.constant(operand).startswith("-"):
            operands[k] = form("({0})", operand)
    return Form(template, operands)


def _cast(node: e.Cast) -> Any:
    value, source, target = node
    if target == BOOL:
        return form("{0} != 0", value) if source != BOOL else value
    if is_float(source) and is_integer(target):
        return form("to_integer<{0}>({1})", target, value)
    if source == BOOL and is_float(target):  # g++ vectorises this, but not the cast
        return e.either(value, e.Constant.of(1, target), e.Constant.of(0, target))
    if source == FLOAT64 and target == FLOAT16:  # by way of float it would round twice
        return form("__half2float(__double2half({0}))", value)
    widens = accumulator_of(source) != accumulator_of(target)
    converted = form("static_cast<{0}>({1})", target, value) if widens else value
    return form(_ROUNDING.get(name_of(target), "{0}"), converted)


def _choice(node: e.Choice) -> Form:
    parts = [*(Form("{0} ? {1}", case) for case in node.cases), node.otherwise]
    return joined(parts, " : " if len(parts) < 3 else "\n    : ")


def _combine(node: e.Combine) -> str:
    name = COMBINERS[node.op].functor
    if name in ("Add", "Multiply") and not is_float(node.dtype):
        logical = {"Add": "Maximum", "Multiply": "Minimum"}[name]
        name = logical if node.dtype == BOOL else f"Wrapping{name}"
    return name + "{{}}"


def _reduce(node: e.Reduce) -> Form:
    helper = form(f"{node.among}_reduce" + "<{0}>" * bool(node.sizes), joined(node.sizes))
    return form("{0}({1}, {2})", helper, node.value, node.combine)


# Types and declarations


def _candidates(node: s.Candidates) -> Form:
    return form("Ranked<{0}{2}, {1}{2}>", node.value, node.position, _extents(node.shape))


def _operands(dtype: DType) -> str:
    return f"Operands::{'tf32' if dtype == FLOAT32 else name_of(dtype)}"


def _swizzled(node: s.Swizzled) -> Form:
    sizes = joined([node.rows, node.columns, *[node.span] * (node.span > 1)])
    return form("Swizzled<{0}, {1}>", s.Stored(node.dtype), sizes)


def _accumulators(node: s.Accumulators) -> Form:
    sizes, (a, b) = joined([*node.tile, *node.grid]), node.k_major
    if node.engine == "registers":
        return form("RegisterTiles<{0}, {1}, {2}>", node.dtype, sizes, f"{a}, {b}".lower())
    if node.engine == "lanes":
        return form("LaneTiles<{0}, {1}>", sizes, f"{a}, {b}".lower())
    if node.engine != "wmma":
        template = ("WarpTiles" if node.engine == "mma" else "WarpgroupTiles") + "<{0}, {1}, {2}>"
        return form(template, _operands(node.dtype), sizes, f"{a}, {b}".lower())
    layouts = f"wmma::{'row' if a else 'col'}_major, wmma::{'col' if b else 'row'}_major"
    return form("TensorCores<{0}, {1}, {2}>", s.Stored(node.dtype), sizes, layouts)


def _pointer(node: e.Pointer) -> Form:
    const = "const " if node.access == "read" else ""
    restrict = "" if node.may_overlap else "__restrict__ "
    return form(f"{const}{{0}}* {restrict}{{1}}", s.Stored(node.dtype), node.name)


def _let(node: s.Let) -> Form:
    """A named guard gets a line for each condition."""
    value: Any = node.value
    if type(value) is e.Test:
        value = joined([e.Test((each,)) for each in value.guard], " &&\n    ")
    return form("const {0} {1} = {2};", node.dtype, node.name, value)


def _declare(node: s.Declare) -> Form:
    start = form("{{{0}}}", joined(node.start)) if isinstance(node.start, list) else node.start
    template = "__shared__ " * node.shared + "{0} {1}{2}" + (";" if start is None else " = {3};")
    return form(template, node.type, node.name, _extents(node.shape), start)


def _overlay(node: s.Overlay) -> Form:
    address = form("{0} + {1}", node.memory, node.start) if node.start else node.memory
    if node.shape is None:
        return form("auto& {0} = *reinterpret_cast<{1}*>({2});", node.name, node.type, address)
    pointer = "{1} (*){2}" if node.shape else "{1}*"
    template = f"const auto {{0}} = reinterpret_cast<{pointer}>({{3}});"
    return form(template, node.name, node.type, _extents(node.shape), address)


# Statements


def _accumulate(node: s.Accumulate) -> Form:
    _, place, value, combine = node
    if type(value) is e.Candidate:
        return form("{0} = {2}({0}, {1});", place, value, combine)
    op = COMBINERS[combine.op].elementwise
    symbol = {"add": "+=", "mul": "*="}.get(op)
    if symbol and accumulator_of(combine.dtype) in (FLOAT32, FLOAT64):
        return form("{0} {1} {2};", place, symbol, value)
    return form("{0} = {1};", place, e.Operation(ELEMENTWISE[op], combine.dtype, (place, value)))


def _atomic(node: s.Atomic) -> Form:
    op, dtype = node.combine
    if op == "sum" and dtype.name == "int64":  # only the unsigned one exists, and both wrap alike
        template = "atomicAdd(reinterpret_cast<unsigned long long*>(&{0}), as_unsigned({1}));"
    elif op == "sum" or (op in ("max", "min") and is_integer(dtype)):
        template = f"atomic{'Add' if op == 'sum' else op.title()}(&{{0}}, {{1}});"
    else:
        bits = "unsigned" if dtype.itemsize == 4 else "unsigned long long"
        template = f"atomic_combine<{bits}>(&{{0}}, {{1}}, {{2}});"
    return form(template, node.place, node.value, node.combine)


def _load_vector(node: s.LoadVector) -> Form:
    template = "load_first({2}, {0}, &{1});" if node.valid else "load({0}, &{1});"
    return form(template, node.array, node.source, node.valid)


def _store_vector(node: s.StoreVector) -> Form:
    template = "store_first({2}, &{0}, {1});" if node.valid else "store(&{0}, {1});"
    return form(template, node.place, node.array, node.valid)


def _copy_async(node: s.CopyAsync) -> Form:
    arguments = [node.source.pointer, node.source.offset, *filter(None, [node.inside])]
    return form("copy_async(&{0}, {1});", node.place, joined(arguments))


def _write_accumulators(node: s.WriteAccumulators) -> Form:
    return form("{0}.write{1}({2});", node.accumulators, "<true>" * node.transposed, node.tile)


def _for(node: s.For) -> Form:
    ends = joined([e.Comparison(node.name, "<", end) for end in node.ends], " && ")
    template = "for ({0} {1} = {2}; {3}; " + ("++{1})" if node.step == 1 else "{1} += {4})")
    return form(template, node.dtype, node.name, node.start, ends, node.step)


SPELLINGS: dict[type, str | Callable[[Any], Any]] = {
    e.Constant: numbers.constant,
    e.Element: "{array}[{subscript}]",
    e.Pointer: _pointer,
    e.Scalar: lambda node: form("{0} {1}", s.Stored(node.dtype), node.name),
    e.Global: "{pointer}[{offset}]",
    e.Load: _converting(_WIDENING),
    e.LoadByte: "*reinterpret_cast<const unsigned char*>(&{source}) != 0",
    e.Operation: _operation,
    e.Cast: _cast,
    e.Rounded: _converting(_ROUNDING),
    e.Narrowed: _converting(_NARROWING),
    e.Signed: lambda node: Spelled(numbers.index(node.value, signed=True)),
    e.Test: lambda node: Spelled(numbers.condition(node.guard)),
    e.Comparison: "{left} {relation} {right}",
    e.Choice: _choice,
    e.CheckedIndex: "checked_index<{dtype}>({value}, {extent}, {status}, {code})",
    e.Candidate: "{{{value}, {position}}}",
    e.Position: "({dtype})({value})",
    e.RowStatistic: "{softmax}.statistic({row})",
    e.SortEntry: lambda node: form(
        "SortEntry<{0}, {1}>", node.dtype, f"{node.descending}, {node.placed}".lower()
    ),
    e.NewEntry: "{type}::of({value}, {position})",
    e.Sorted: lambda node: form("{0}.at({1}, {2})" + (".{3}()" if node.part else ""), *node),
    e.Member: "{of}.{member}",
    e.Combine: _combine,
    e.Reduce: _reduce,
    s.Divisor: lambda node: "WideDivisor" if node.is_wide else "Divisor",
    s.Stored: lambda node: CTYPES[node.dtype].memory,
    s.Candidates: _candidates,
    s.Swizzled: _swizzled,
    s.Accumulators: _accumulators,
    s.OnlineSoftmax: lambda node: form(
        "OnlineSoftmax<{0}, {1}{2}>", s.Stored(node.dtype), node.rows, ", true" * node.is_exact
    ),
    s.Sorter: lambda node: form(
        node.kind.title() + "Sorter<{0}, {1}>", node.entry, joined(node.sizes)
    ),
    s.Let: _let,
    s.Declare: _declare,
    s.DynamicShared: "extern __shared__ __align__({alignment}) unsigned char {name}[];",
    s.Overlay: _overlay,
    s.Assign: "{place} = {value};",
    s.Accumulate: _accumulate,
    s.Rank: "rank_element({candidates}, {subscript}, {value}, {combine});",
    s.AddExponential: "add_exponential({place}, {maximum}, {value});",
    s.Evaluate: "(void)({value});",
    s.LoadVector: _load_vector,
    s.StoreVector: _store_vector,
    s.Atomic: _atomic,
    s.Prefetch: "prefetch(&{source}, {elements});",
    s.CopyAsync: _copy_async,
    s.CommitCopies: "__pipeline_commit();",
    s.WaitForCopies: "__pipeline_wait_prior({pending});",
    s.Barrier: "__syncthreads();",
    s.BlockScan: "block_scan<{threads}>({array}, {carry}, {combine});",
    s.Sort: "{sorter}.sort<{run}>({rows});",
    s.MultiplyAccumulate: "{accumulators}.accumulate({a}, {b});",
    s.WaitForAccumulators: "{accumulators}.wait();",
    s.ProxyFence: "fence_for_wgmma();",
    s.WriteAccumulators: _write_accumulators,
    s.TakeAccumulators: "{accumulators}.take({array}, {run});",
    s.PutAccumulators: "{accumulators}.put({array}, {run});",
    s.SoftmaxStep: lambda node: form(
        f"{{0}}.{node.action}({{1}});", node.softmax, joined(node.operands)
    ),
    s.MultiplyTiles: "multiply_tiles({result}, {a}, {b});",
    s.For: _for,
    s.If: "if ({test})",
    s.Return: "return;",
}
