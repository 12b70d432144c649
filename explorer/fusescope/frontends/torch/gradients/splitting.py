"""Makes the forward and the backward graph of one that holds both."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from fusescope.frontends.gradients import Kept, Split
from fusescope.frontends.torch.gradients.saving import what_to_keep
from fusescope.frontends.torch.gradients.trace import Derivative
from fusescope.ir.dtypes import BOOL, Shape
from fusescope.ir.graph import Graph, Node
from fusescope.ir.liveness import ancestors, needed, pruned
from fusescope.ir.naming import Names

SIZES = "It has no elements. Its shape tells the gradient the sizes that nothing else saved has."


def forward_of(
    joint: Graph, own: int, tangents: Collection[str], more: Sequence[Node] = ()
) -> Graph:
    """`more` are further outputs, after the new nodes that they need."""
    nodes = {node.name: node for node in (*joint.nodes, *more) if node.name not in tangents}
    outputs = dict.fromkeys([*joint.outputs[:own], *(x.name for x in more if x.inputs)])
    return pruned(replace(joint, nodes=tuple(nodes.values()), outputs=tuple(outputs)))


def split(joint: Graph, derivative: Derivative, key: str | None) -> Split:
    """The graph's last outputs are the gradients. What was traced before the first gradient of a
    result is the forward pass, so what a checkpoint computes again stays in the backward one."""
    tangents, own = (
        list(derivative.tangents.values()),
        len(joint.outputs) - len(derivative.gradients),
    )
    gradients, names = joint.outputs[own:], Names(joint.by_name)
    first = {node.name for node in joint.nodes[: joint.position[tangents[0]]]}
    first |= ancestors(joint, joint.outputs[:own]) | (set(joint.inputs) - set(tangents))
    kept = what_to_keep(joint, first, gradients, key)

    saved = [joint[each.node] for each in kept if each.saved]
    written = {*joint.overwrites, *joint.overwrites.values()}
    stored = [_copy(x, names) if x.name in written else x for x in saved]
    certain = [joint[tangents[0]]] if len(tangents) == 1 else []  # of several, any may be absent
    if sizes := _untold_sizes(joint, [*saved, *certain]):
        stored += _empty((*sizes, 0), names)
        saved.append(stored[-1])
        kept.append(Kept(stored[-1].name, True, 0, SIZES))
    forward = forward_of(joint, own, tangents, stored)
    places = {name: k for k, name in enumerate((*forward.outputs, *forward.inputs))}

    inputs = {x.name: replace(x, op="input", inputs=(), attrs={}) for x in saved}
    inputs |= {name: joint[name] for name in tangents}
    live = set(needed(joint.by_name, gradients, inputs))
    live.update([x.name for x in joint.nodes if x.op == "result" and x.inputs[0] in live])
    live -= inputs.keys()
    nodes = (*inputs.values(), *(x for x in joint.nodes if x.name in live))
    gradient = replace(joint, name=f"{joint.name}_backward", outputs=gradients, overwrites={})
    starts = [joint[each] for each in (*forward.inputs, *tangents)]
    rest = (node for node in joint.nodes if node.op != "input")
    return Split(
        forward=forward,
        backward=replace(gradient, nodes=nodes, cuts=joint.cuts & live),
        whole=pruned(replace(gradient, nodes=(*starts, *rest))),
        own=own,
        saved=[places[x.name] for x in stored if x.op != "constant"],
        differentiable=list(derivative.tangents),
        wanted=derivative.wanted,
        reached=list(derivative.gradients),
        kept=kept,
    )


def _copy(node: Node, names: Names) -> Node:
    name = names.fresh(f"{node.name}_saved")
    return replace(node, name=name, op="copy", inputs=(node.name,), attrs={})


def _untold_sizes(joint: Graph, told: Iterable[Node]) -> Shape:
    """The sizes that are not numbers, and that no axis of these has. They are compared as text,
    because `==` would tie the program to the example's answer."""
    known = {str(size) for node in told for size in node.shape}
    sizes = (size for name in joint.inputs for size in joint[name].shape if type(size) is not int)
    return tuple({str(size): size for size in sizes if str(size) not in known}.values())


def _empty(shape: Shape, names: Names) -> list[Node]:
    value = {"value": np.zeros((), BOOL)}
    fill = Node(names.fresh("constant"), "constant", (), (), BOOL, value)
    return [fill, Node(names.fresh("sizes"), "broadcast", (fill.name,), shape, BOOL)]
