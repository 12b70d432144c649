"""Joins a softmax and the matmul that takes its result into one op, which is computed online.

Whatever computes the scores is then fused into that op's kernel by its index maps, as far as it can
be: the first matmul, and any scale, bias, mask or cap.
"""

import math
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace

from fusescope.ir.access import reduced_length
from fusescope.ir.builder import Builder
from fusescope.ir.dtypes import FLOAT32, FLOAT64, DType, is_float, is_half
from fusescope.ir.graph import REDUCTIONS, VIEWS, Graph, Node
from fusescope.ir.liveness import pruned, reachable
from fusescope.ir.sizes import at_most, because, grown, is_dynamic, may_exceed
from fusescope.options import Options
from fusescope.passes.rewrite import rewrite
from fusescope.targets import FIRST_MMA

LARGEST_HEAD = 256
FEWEST_SCORES = 64
"""Of one head. With fewer, its tile would be almost empty."""


@dataclass
class Match:
    """Walks back from a result, and keeps the nodes that it passes."""

    nodes: Mapping[str, Node]
    passed: dict[str, Node] = field(default_factory=dict)
    zeroes: str | None = None  # as the op has it

    def plain(self, node: Node) -> Node:
        """Without the reshapes and casts, which change neither the order nor much of the value."""
        while node.op == "reshape" or (node.op == "cast" and is_float(self.first(node).dtype)):
            self.passed[node.name] = node
            node = self.first(node)
        return node

    def first(self, node: Node) -> Node:
        return self.nodes[node.inputs[0]]

    def operands(self, node: Node, op: str) -> list[Node]:
        """Of the op that `node` plainly is, or none."""
        if (node := self.plain(node)).op != op or not is_float(node.dtype):
            return []
        self.passed[node.name] = node
        return [self.nodes[name] for name in node.inputs]

    def is_of_rows(self, node: Node, op: str, x: Node, beside: Node) -> bool:
        """Whether `node` is `op` along the last axis of `x`, with one for each row of `beside`."""
        reduction, operands = self.plain(node), self.operands(node, op)
        return (
            bool(operands)
            and node.shape == (*beside.shape[:-1], 1)
            and reduction.attrs["axes"] == (len(operands[0].shape) - 1,)
            and reduction.size == node.size
            and self.plain(operands[0]) is self.plain(x)
        )

    def scores_of_powers(self, powers: Node) -> Node | None:
        """`x`, if this is `exp(x - max(x))`."""
        for shifted in self.operands(powers, "exp"):
            if (x := self.unshifted(shifted)) is not None:
                again = replace(self, passed=dict(self.passed))  # as before a call of softmax
                if (first := again.unshifted(x)) is not None:
                    self.passed, x = again.passed, first
            return x
        return None

    def unshifted(self, shifted: Node) -> Node | None:
        for x, largest in filter(None, [self.operands(shifted, "sub")]):
            return x if self.is_of_rows(largest, "max", x, x) else None
        return None

    def quotient(self, node: Node) -> list[Node]:
        """The two sides of `a / b` or of `a * (1 / b)`."""
        factors = sorted(self.operands(node, "mul"), key=lambda x: -grown(x.size))
        for one, divisor in filter(None, [factors and self.operands(factors[1], "div")]):
            return [factors[0], divisor] if _is(one, 1) else []
        return self.operands(node, "div")

    def scores_of_weights(self, weights: Node) -> Node | None:
        """`x`, if this is `softmax(x)`, or a form of it that zeroes a masked row: PyTorch's, or
        that of its ONNX exporter."""
        if parts := self.operands(weights, "where"):
            test, zero, x = parts[0], parts[1], self.scores_of_weights(parts[2])
            if x is None or test.op not in ("eq", "isnan") or not _is(zero, 0):
                return None
            self.passed[test.name] = test
            if test.op == "isnan":
                self.zeroes = "nan"
                return x if self.first(test) is parts[2] else None
            self.zeroes = self.zeroes or "masked"
            largest, lowest = (self.nodes[name] for name in test.inputs)
            fits = _is(lowest, -math.inf) and self.is_of_rows(largest, "max", x, parts[2])
            return x if fits else None
        for powers, total in filter(None, [self.quotient(weights)]):
            if self.is_of_rows(total, "sum", powers, powers):
                return self.scores_of_powers(powers)
        return None


def _is(node: Node, value: float) -> bool:
    return node.is_literal and bool(node.attrs["value"].flat[0] == value)


def attention(graph: Graph, options: Options) -> Graph:
    """Makes one op of a softmax of scores and its matmul with the values."""
    if not options.fuse or options.uses_library or not options.target.is_gpu:
        return graph
    live = pruned(graph)
    uses = Counter(name for node in live.nodes for name in node.inputs)
    found: dict[str, tuple[Match, Node, Node]] = {}
    for node in live.nodes:
        if node.op in ("matmul", "div") and (each := _attention_at(live, node, uses, options)):
            found[node.name] = each
    behind = (leading_to(live, scores) for _, scores, _ in found.values())
    first_matmuls = {node.name for nodes in behind for node in nodes if node.op == "matmul"}

    def rule(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
        if node.name in found:
            match, scores, matmul = found[node.name]
            builder.origin = matmul.origin
            weights, values = (builder.nodes[name] for name in matmul.inputs)
            arguments = (
                builder.reshape(builder.nodes[scores.name], weights.shape),
                _bare(builder, _half_behind(builder.nodes, values, builder.cuts) or [values]),
            )
            safe = match.zeroes
            result = builder.add("softmax_matmul", arguments, matmul.shape, node.dtype, zeroes=safe)
            return builder.reshape(result, node.shape)
        if node.name in first_matmuls and node.dtype == FLOAT32:
            return _scaled_afterwards(builder, node, operands)
        return None

    if not found:
        return graph
    graph = rewrite(graph, rule)
    merged, needed = dict(graph.merged), pruned(graph).by_name
    for name, (match, _, _) in found.items():
        while graph[name].op != "softmax_matmul":
            name = graph[name].inputs[0]
        merged |= {each: name for each in match.passed if each not in needed}
    return replace(graph, merged=merged)


def rounded_weights(graph: Graph) -> dict[str, DType]:
    """The matmuls of exponentials with values in half precision, each with that dtype."""
    powers, found = set[str](), {}
    for node in graph.nodes:
        passes_on = node.op in ("div", "where", "cast", "reshape", "broadcast", "copy")
        if node.op == "exp" or (passes_on and not powers.isdisjoint(node.inputs)):
            powers.add(node.name)
        weighs = node.op == "softmax_matmul" or (node.op == "matmul" and node.inputs[0] in powers)
        if weighs and (steps := _half_behind(graph.by_name, graph[node.inputs[1]], set())):
            found[node.name] = steps[0].dtype
    return found


def _attention_at(
    graph: Graph, root: Node, uses: Counter[str], options: Options
) -> tuple[Match, Node, Node] | None:
    """The scores, and the matmul with the values. The sum may divide before it or after it."""
    match, scores = Match(graph.by_name), None
    first, second = graph.operands(root)
    if root.op == "matmul":
        matmul, scores = root, match.scores_of_weights(first)
    elif (operands := match.operands(first, "matmul")) and first.shape == root.shape:
        matmul = match.plain(first)
        if root.shape[-1] == matmul.shape[-1] and match.is_of_rows(
            second, "sum", operands[0], root
        ):
            scores = match.scores_of_powers(operands[0])
    if scores is None or not is_float(root.dtype):
        return None
    weights, values = graph.operands(matmul)
    (*_, queries, head), keys = matmul.shape, weights.shape[-1]
    fits = grown(queries * keys) >= FEWEST_SCORES and is_head(head) and may_exceed(keys, 1)
    fits = fits and head > 1
    if _half_behind(graph.by_name, values, graph.cuts):
        fits &= options.target.architecture >= FIRST_MMA
    else:
        fits &= values.dtype == FLOAT32 and matmul.size != 0
    lengths = {reduced_length(graph, x) for x in match.passed.values() if x.op in REDUCTIONS}
    if not fits or lengths != {keys} or scores.size != weights.size or scores.dtype == FLOAT64:
        return None
    # What lies between the scores and the result is never computed, so nothing else may want it.
    kept = set(reachable([scores.name], lambda name: _through_casts(graph[name])))
    gone = [node for name, node in match.passed.items() if name not in kept]
    inside = Counter(name for node in (*gone, root) for name in node.inputs)
    is_wanted = any(
        uses[x.name] > inside[x.name] or x.name in graph.outputs or x.name in graph.cuts
        for x in gone
    )
    with because("the fused attention divides by its keys' weights"):
        is_defined = is_wanted or at_most(queries, keys) or keys > 0
    return (match, scores, matmul) if is_defined and not is_wanted else None


def is_head(features: int) -> bool:
    """Whether a tile holds all of them."""
    return not is_dynamic(features) and features <= LARGEST_HEAD


def _through_casts(node: Node) -> tuple[str, ...]:
    return node.inputs if node.op in ("reshape", "cast") else ()


def leading_to(graph: Graph, scores: Node) -> list[Node]:
    """The scores, and the nodes that lead to them element by element."""

    def inputs_of(node: Node) -> list[Node]:
        if node.op == "pad":
            return [graph[node.inputs[0]]]
        return [x for x in graph.operands(node) if x.size == node.size] * node.record.one_to_one

    return reachable([scores], inputs_of)


def _steps_to(nodes: Mapping[str, Node], x: Node, cuts: Container[str], scaled: bool) -> list[Node]:
    """The views, the widening and any factors that make `x` from the first of them."""
    steps = [x]
    while x.dtype == FLOAT32 and x.name not in cuts:
        operands = _literal_last(nodes, x)
        is_factor = scaled and x.op == "mul" and operands[1].is_literal
        widens = x.op == "cast" and is_half(operands[0].dtype)
        if not (
            x.op in VIEWS
            or x.op == "copy"
            or widens
            or (is_factor and operands[0].shape == x.shape)
        ):
            break
        steps.append(x := operands[0])
    return steps[::-1]


def _half_behind(nodes: Mapping[str, Node], x: Node, cuts: Container[str]) -> list[Node] | None:
    steps = _steps_to(nodes, x, cuts, scaled=False)
    return steps if is_half(steps[0].dtype) else None


def _literal_last(nodes: Mapping[str, Node], x: Node) -> list[Node]:
    return sorted((nodes[name] for name in x.inputs), key=lambda operand: operand.is_literal)


def _bare(builder: Builder, steps: list[Node]) -> Node:
    """The last step's elements before they were widened or scaled."""
    x = steps[0]
    for step in (each for each in steps[1:] if each.op in VIEWS):
        x = builder.add(step.op, [x], step.shape, x.dtype, **step.attrs)
    return x


def _scaled_afterwards(builder: Builder, node: Node, operands: list[Node]) -> Node | None:
    """PyTorch widens Q and K and scales both. Tiles are copied as they are in memory, so the scores
    are scaled in their place."""
    a, b = (_steps_to(builder.nodes, x, builder.cuts, scaled=True) for x in operands)
    factors = [_literal_last(builder.nodes, x)[1] for x in (*a[1:], *b[1:]) if x.op == "mul"]
    if a[0].dtype != b[0].dtype or not (factors or is_half(a[0].dtype)):
        return None
    product = builder.add("matmul", [_bare(builder, a), _bare(builder, b)], node.shape, FLOAT32)
    if not factors:
        return product
    scale = math.prod(float(each.attrs["value"].flat[0]) for each in factors)
    return builder.elementwise(
        "mul", builder.renamed(product, "unscaled"), builder.constant(scale, FLOAT32)
    )
