"""How literals, index expressions and ops are written in CUDA."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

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
from fusescope.ir.index import Digit, Expr, Guard, Integer, Variable
from fusescope.ir.ops import COMBINERS, ELEMENTWISE, class_of

INT_MAX = 2**31 - 1
_SUFFIXES = {"int32": "", "uint32": "u", "int64": "LL", "uint64": "ULL"}
_ROUNDING = {"float16": "round_to_half", "bfloat16": "round_to_bfloat16"}
_WIDENING = {"float16": "__half2float", "bfloat16": "__bfloat162float"}
_NARROWING = {"float16": "__float2half", "bfloat16": "__float2bfloat16"}


def register_type(dtype: DType) -> str:
    return CTYPES[dtype].register


def literal(value: Any, dtype: DType) -> str:
    """A constant of the register type of `dtype`, exact to the bit."""
    scalar: Any = np.asarray(value).astype(dtype).astype(accumulator_of(dtype)).reshape(())[()]
    if dtype == BOOL:
        return "true" if scalar else "false"
    if is_integer(dtype):
        suffix = _SUFFIXES.get(dtype.name)
        if suffix is None:
            return f"({register_type(dtype)}){scalar}"
        lowest = scalar < 0 and scalar == np.iinfo(dtype).min  # its magnitude does not fit
        return f"({scalar + 1}{suffix} - 1)" if lowest else f"{scalar}{suffix}"
    if math.isinf(scalar):
        return f"{'-' if scalar < 0 else ''}infinity<{register_type(dtype)}>()"
    if math.isnan(scalar):
        bits = int(scalar.view(f"u{scalar.itemsize}"))
        if dtype == FLOAT64:
            return f"__longlong_as_double({bits:#x}ULL /* NaN */)"
        return f"__uint_as_float({bits:#x}u /* NaN */)"
    if 1e-4 <= abs(float(scalar)) < 1e9 or scalar == 0:
        text = np.format_float_positional(scalar, trim="0")
    else:
        text = np.format_float_scientific(scalar, trim="-", exp_digits=1)
    return text if dtype == FLOAT64 else f"{text}f"


def index_type(highest: int) -> str:
    return "int" if highest <= INT_MAX else "long long"


def _reach(expr: Expr) -> int:
    """A bound on every partial sum of the expression."""
    return abs(expr.constant) + sum(abs(k) * max(abs(a.low), abs(a.high)) for a, k in expr.terms)


def _atom(atom: Integer) -> str:
    if isinstance(atom, Variable):
        return atom.name
    assert isinstance(atom, Digit)
    text = index(atom.of) if atom.of.atom else f"({index(atom.of)})"
    text += f" / {atom.stride}" if atom.stride > 1 else ""
    return text + (f" % {atom.extent}" if atom.extent else "")


def index(expr: Expr) -> str:
    """In 32-bit arithmetic, unless the expression's range needs more."""
    wide = _reach(expr) > INT_MAX
    suffix = "LL" if wide else ""
    terms = sorted(expr.terms, key=lambda term: (term[1] < 0, -abs(term[1]) * term[0].multiple))
    parts = [(k, _atom(a) + (f" * {abs(k)}{suffix}" if abs(k) > 1 else "")) for a, k in terms]
    leads = not parts or parts[0][0] < 0
    if expr.constant or leads:
        parts.insert(0 if leads else len(parts), (expr.constant, f"{abs(expr.constant)}{suffix}"))
    (sign, text), *rest = parts
    if wide and not text.endswith("LL") and terms[0][0].high <= INT_MAX:
        text = f"(long long){text}"
    text = f"-{text}" if sign < 0 else text
    return text + "".join(f" {'-' if sign < 0 else '+'} {part}" for sign, part in rest)


def condition(guard: Guard) -> str:
    tests = []
    for each in guard:
        text = index(each.expr)
        if each.low == each.high or (each.high == each.expr.low and each.low is None):
            tests.append(f"{text} == {each.high}")
            continue
        tests += [] if each.low is None else [f"{text} >= {each.low}"]
        tests += [] if each.high is None else [f"{text} < {each.high + 1}"]
    return " && ".join(tests)


def _converted(conversions: dict[str, str], text: str, dtype: DType) -> str:
    function = conversions.get(name_of(dtype))
    return f"{function}({text})" if function else text


def rounded(text: str, dtype: DType) -> str:
    return _converted(_ROUNDING, text, dtype)


def operation(op: str, dtype: DType, operands: Sequence[str], fast: bool = False) -> str:
    """An elementwise op on operands of `dtype`, before any rounding to half."""
    row, kind = ELEMENTWISE[op], class_of(dtype)
    spelling = row.fast if fast and row.fast and kind == "float" else row.cuda[kind]
    spelling = row.cuda.get(name_of(dtype), spelling)
    safe = [
        f"({text})" if text.startswith("-") and f"-{{{k}}}" in spelling else text
        for k, text in enumerate(operands)
    ]
    return spelling.format(*safe)


def cast(text: str, source: DType, target: DType) -> str:
    if target == BOOL:
        return f"{text} != 0" if source != BOOL else text
    if is_float(source) and is_integer(target):
        return f"to_integer<{register_type(target)}>({text})"
    if source == BOOL and is_float(target):  # g++ vectorises this, but not the cast
        return f"{text} ? {literal(1, target)} : {literal(0, target)}"
    if source == FLOAT64 and target == FLOAT16:  # by way of float it would round twice
        return f"__half2float(__double2half({text}))"
    if accumulator_of(source) != accumulator_of(target):
        text = f"static_cast<{register_type(target)}>({text})"
    return rounded(text, target)


def from_memory(text: str, dtype: DType) -> str:
    return _converted(_WIDENING, text, dtype)


def to_memory(text: str, dtype: DType) -> str:
    return _converted(_NARROWING, text, dtype)


def functor(op: str, dtype: DType) -> str:
    """The helper that combines two values as the reduction `op` does."""
    name = COMBINERS[op].functor
    if name in ("Add", "Multiply") and not is_float(dtype):
        logical = {"Add": "Maximum", "Multiply": "Minimum"}[name]
        name = logical if dtype == BOOL else f"Wrapping{name}"
    return f"{name}{{}}"


def accumulation(op: str, dtype: DType, total: str, value: str) -> str:
    """The statement that combines `value` into `total`."""
    elementwise = COMBINERS[op].elementwise
    symbol = {"add": "+=", "mul": "*="}.get(elementwise)
    if symbol and accumulator_of(dtype) in (FLOAT32, FLOAT64):
        return f"{total} {symbol} {value};"
    return f"{total} = {operation(elementwise, dtype, [total, value])};"


def atomic(op: str, dtype: DType, address: str, value: str) -> str:
    if op == "sum" and dtype.name == "int64":  # only the unsigned one exists, and both wrap alike
        return f"atomicAdd(reinterpret_cast<unsigned long long*>({address}), as_unsigned({value}));"
    if op == "sum" or (op in ("max", "min") and is_integer(dtype)):
        return f"atomic{'Add' if op == 'sum' else op.title()}({address}, {value});"
    bits = "unsigned" if dtype.itemsize == 4 else "unsigned long long"
    return f"atomic_combine<{bits}>({address}, {value}, {functor(op, dtype)});"
