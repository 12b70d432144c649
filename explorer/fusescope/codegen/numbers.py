"""How constants, index expressions and guards are written in CUDA."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from fusescope.ir.dtypes import BOOL, CTYPES, FLOAT64, accumulator_of, is_integer
from fusescope.ir.index import Digit, Expr, Guard, Integer, Variable
from fusescope.kernel.expressions import INT_MAX, Constant, Operated, is_wide

_SUFFIXES = {"int32": "", "uint32": "u", "int64": "LL", "uint64": "ULL"}


@lru_cache(maxsize=1024)
def constant(node: Constant) -> str:
    """Exact to the bit."""
    dtype, register = node.dtype, CTYPES[node.dtype].register
    scalar: Any = np.frombuffer(node.bits, accumulator_of(dtype))[0]
    if dtype == BOOL:
        return "true" if scalar else "false"
    if is_integer(dtype):
        suffix = _SUFFIXES.get(dtype.name)
        if suffix is None:
            return f"({register}){scalar}"
        lowest = scalar < 0 and scalar == np.iinfo(dtype).min  # its magnitude does not fit
        return f"({scalar + 1}{suffix} - 1)" if lowest else f"{scalar}{suffix}"
    if math.isinf(scalar):
        return f"{'-' if scalar < 0 else ''}infinity<{register}>()"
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


def _atom(atom: Integer, signed: bool) -> str:
    if isinstance(atom, Variable):
        return f"(int){atom.name}" if signed and atom.name == "threadIdx.x" else atom.name
    if isinstance(atom, Operated):
        left, right = index(atom.left, signed), index(atom.right, signed)
        left = left if atom.left.atom or not atom.left.terms else f"({left})"
        right = right if isinstance(atom.right.atom, Variable) else f"({right})"
        return f"{left} {atom.operator} {right}"
    assert isinstance(atom, Digit)
    text = index(atom.of, signed) if atom.of.atom else f"({index(atom.of, signed)})"
    text += f" / {atom.stride}" if atom.stride > 1 else ""
    return text + (f" % {atom.extent}" if atom.extent else "")


@lru_cache(maxsize=4096)
def index(expr: Expr, signed: bool = False) -> str:
    """In 32-bit arithmetic, unless the expression's range needs more."""
    wide = is_wide(expr)
    suffix = "LL" if wide else ""
    terms = sorted(expr.terms, key=lambda term: (term[1] < 0, -abs(term[1]) * term[0].multiple))
    parts = [(k, _atom(a, signed) + f" * {abs(k)}{suffix}" * (abs(k) > 1)) for a, k in terms]
    leads = not parts or parts[0][0] < 0
    if expr.constant or leads:
        parts.insert(0 if leads else len(parts), (expr.constant, f"{abs(expr.constant)}{suffix}"))
    (sign, text), *rest = parts
    if wide and not text.endswith("LL") and terms[0][0].high <= INT_MAX:
        text = f"(long long){text}"
    text = f"-{text}" if sign < 0 else text
    return text + "".join(f" {'-' if sign < 0 else '+'} {part}" for sign, part in rest)


def _bound(value: Any) -> str:
    """An index in the size parameters, or a number."""
    return index(value) if type(value) is Expr else str(value)


def condition(guard: Guard) -> str:
    tests = []
    for each in guard:
        text = index(each.expr)
        if each.low == each.high or (each.high == each.expr.low and each.low is None):
            tests.append(f"{text} == {_bound(each.high)}")
            continue
        tests += [] if each.low is None else [f"{text} >= {_bound(each.low)}"]
        tests += [] if each.high is None else [f"{text} < {_bound(each.high + 1)}"]
    return " && ".join(tests)
