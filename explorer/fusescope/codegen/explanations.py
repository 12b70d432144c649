"""The sentences that explain what an op emits, or why it emits nothing."""

from fusescope.ir.dtypes import BOOL, is_float, is_half, is_integer, kind_of
from fusescope.ir.graph import Graph, Node

_ONLINE = "It is part of the online softmax's sum, which is rescaled as the maximum grows."
_SILENT = {
    "copy": "The value is already in a register, so a copy needs no code until it is stored.",
    "cast": "Halves are held in float registers, so widening one needs no code.",
    "sub": _ONLINE,
    "exp": _ONLINE,
}
UNUSED = "No element that this kernel computes uses its value, so it emits nothing."

_INTEGER = {
    "floor_div": "C rounds towards zero and traps on zero; the helper rounds down, as NumPy does.",
    "mod": "C gives the sign of the dividend; the helper gives the divisor's, as NumPy does.",
    "pow": "powf would round large integers, so the helper multiplies.",
    "shift_left": "The helper defines shifts by the whole width or more.",
    "shift_right": "The helper defines shifts by the whole width or more.",
}
_FLOAT = {
    "maximum": "The helper keeps a NaN, as NumPy does and fmaxf does not.",
    "minimum": "The helper keeps a NaN, as NumPy does and fminf does not.",
    "where": "Both sides are computed and one is selected, so threads do not diverge.",
}


def title(graph: Graph, node: Node) -> str:
    if node.is_literal:
        return f"{node.name} = {node.attrs['value'].flat[0]!s}"
    if node.op == "size":
        return f"{node.name} = {node.attrs['formula']}"
    operands = (
        str(operand.attrs["value"].flat[0]) if operand.is_literal else operand.name
        for operand in graph.operands(node)
    )
    return f"{node.name} = {node.op}({', '.join(operands)})"


def why_silent(node: Node) -> str:
    return (_SILENT.get(node.op) or node.record.why_no_code or UNUSED).format(*node.inputs)


def why_op(graph: Graph, node: Node, fast: bool) -> str:
    dtype, row = graph[node.inputs[-1]].dtype, node.row
    sentences = [f"One statement computes {node.name} in a register."]
    if node.op == "cast":
        if is_float(dtype) and is_integer(node.dtype):
            sentences.append("The helper truncates, and defines values that do not fit.")
        elif node.dtype == BOOL:
            sentences.append("Anything but zero is true, NaN included.")
        elif is_half(node.dtype):
            sentences.append(f"A cast always rounds to {node.dtype.name}, at either precision.")
    elif is_float(dtype):
        sentences += [_FLOAT[node.op]] if node.op in _FLOAT else []
        if fast and row.fast and dtype.itemsize < 8:
            sentences.append('precision="fast" allows the hardware\'s approximation.')
        if is_half(node.dtype) and row.rounds:
            sentences.append(
                'precision="fast" leaves it in float32.'
                if fast
                else f"It is rounded to {node.dtype.name}, as it would be unfused."
            )
    elif node.op in _INTEGER:
        sentences.append(_INTEGER[node.op])
    elif kind_of(dtype) == "signed" and "wrapping" in row.cuda["signed"]:
        sentences.append("Signed overflow is undefined in C++, so the helper wraps as NumPy does.")
    return " ".join(sentences)
