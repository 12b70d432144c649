"""What stops an op from being computed inside the kernel that uses it. Each rule gives a reason."""

from collections.abc import Callable, Container
from dataclasses import replace

from fusescope.fusion import domains
from fusescope.fusion.anchors import reduces_its_rows
from fusescope.fusion.group import Group, stays_in_its_row
from fusescope.ir.access import (
    INNER,
    MAX_INDEX_COMPLEXITY,
    ROW,
    lookups_in,
    operand_points,
    reduced_length,
)
from fusescope.ir.graph import MATMULS, REDUCTIONS, SCANS, SORTS, VIEWS, Node
from fusescope.ir.layout import fastest_variables, mostly_across_rows, reads_across_rows, run_of
from fusescope.ir.sizes import grown, typical
from fusescope.ir.strides import behind_views, strides_of
from fusescope.options import Options
from fusescope.passes.attention import LARGEST_HEAD, is_head

MAX_STATEMENTS = 512
"""Past this a kernel compiles slowly, runs out of registers and cannot be read."""
MAX_BUFFERS = 64
MAX_PARTS = 64
"""Of concatenations. Each is a branch, and a compiler's time grows faster than their number."""
CACHED_BYTES = 1 << 20
"""A value this small stays in the cache, so the order in which it is visited hardly matters."""
MANY_GATHERED = 1024
"""More than a block fetches at once."""

Refusal = str
Rule = Callable[[Group, Node, Options], Refusal | None]


def is_cut(group: Group, node: Node, options: Options) -> Refusal | None:
    if node.name not in group.graph.cuts:
        return None
    return f"{node.name} is cut: you asked for its value to go through memory."


def fusion_is_off(group: Group, node: Node, options: Options) -> Refusal | None:
    if options.fuse or not node.computes or group.call in (None, node.origin.call):
        return None
    return "fuse=False gives each op that you wrote a kernel of its own."


def is_always_stored(group: Group, node: Node, options: Options) -> Refusal | None:
    if node.op == "softmax_matmul" and node.shape[-1] > group.graph[node.inputs[1]].shape[-1]:
        return (
            f"Different blocks compute the chunks of {node.name}, and cannot wait for each other."
        )
    return node.record.why_stored.format(node.name) or None


def is_loadable(group: Group, node: Node) -> bool:
    """Whether `node` only moves or widens data, in a way that a matmul can apply as it loads."""
    if node.op in VIEWS:
        return True
    widens = node.op == "cast" and group.graph[node.inputs[0]].dtype.itemsize < node.dtype.itemsize
    in_loader = widens or node.record.in_loader or "of_weights" in node.attrs
    if not in_loader or group.domain.kind != "matmul":
        return False
    generated = not any(member.attrs.get("library") for member in group.nodes)
    return generated and all(point.in_memory for point in group.demands[node.name])


def is_library_call(group: Group, node: Node, options: Options) -> Refusal | None:
    if not node.attrs.get("library"):
        return None
    if group.call is None and list(group.stores.values()) == [group.covering_offset(node)]:
        return None  # only reshapes follow, so the library can write their result
    return (
        "cuBLAS or BLAS computes this matmul, and nothing can be fused into a library's kernel. "
        'matmul="generated" would fuse it.'
    )


def is_read_from_memory(group: Group, node: Node, options: Options) -> Refusal | None:
    if group.domain.kind == "call":
        return f"A hand-written kernel takes {node.name} as a whole array in memory."
    if not any(point.in_memory for point in group.demands[node.name]) or is_loadable(group, node):
        return None
    if group.domain.in_place:
        return _why_base_is_stored(node)
    return (
        f"A matmul reads each element of {node.name} many times, so it is computed once and "
        "read from memory."
    )


def _why_base_is_stored(node: Node) -> Refusal:
    if "provisional" in node.attrs:
        return (
            f"{node.name} is updated in place. It is a copy only if the old values are still "
            "needed, and otherwise the argument itself."
        )
    return f"The scatter updates {node.name} in place, so all of it must be written first."


def has_no_room_for_a_twin(group: Group, node: Node, options: Options) -> Refusal | None:
    is_second = node.op == "matmul" and group.domain.kind == "matmul"
    return _occupied(group, node) if is_second and not options.target.is_gpu else None


def kernel_is_too_long(group: Group, node: Node, options: Options) -> Refusal | None:
    if not node.computes or group.statements + len(group.demands[node.name]) <= MAX_STATEMENTS:
        return None
    return f"The kernel has reached the size cap of {MAX_STATEMENTS} ops."


def too_many_parts(group: Group, node: Node, options: Options) -> Refusal | None:
    if node.op != "concat" or group.parts + len(node.inputs) <= MAX_PARTS:
        return None
    return f"The kernel has reached the cap of {MAX_PARTS} concatenated parts."


def too_many_parameters(group: Group, node: Node, options: Options) -> Refusal | None:
    added = {name for name in node.inputs if name not in group.demands}
    if group.buffers + len(added) - 1 <= MAX_BUFFERS:
        return None
    return f"The kernel has reached the cap of {MAX_BUFFERS} parameters."


def index_is_too_complex(group: Group, node: Node, options: Options) -> Refusal | None:
    if all(point.complexity <= MAX_INDEX_COMPLEXITY for point in group.demands[node.name]):
        return None
    return (
        f"So many views follow {node.name} that the index arithmetic has reached its cap. "
        "Storing it and loading it again is cheaper."
    )


def gathers_in_one_block(group: Group, node: Node, options: Options) -> Refusal | None:
    domain = group.domain
    alone = domain.kind == "reduction" and domain.rows == 1 and domain.columns == node.size
    if (
        node.op != "gather"
        or not alone
        or typical(node.size) < MANY_GATHERED
        or node.name in group.stores
    ):
        return None
    if not reduces_its_rows(group.graph, node):
        return None
    return (
        f"One block would fetch each element of {node.name} from another row. The threads that "
        "reduce that row pick it instead."
    )


RULES: tuple[Rule, ...] = (
    is_cut,
    fusion_is_off,
    is_always_stored,
    is_library_call,
    is_read_from_memory,
    has_no_room_for_a_twin,
    kernel_is_too_long,
    too_many_parts,
    too_many_parameters,
    index_is_too_complex,
    gathers_in_one_block,
)


def refusal(group: Group, node: Node, options: Options) -> Refusal | None:
    return next(filter(None, (rule(group, node, options) for rule in RULES)), None)


def crosses_memory_order(group: Group, anchor: Node, stored: Container[str] = ()) -> bool:
    """Whether the group writes along rows what `anchor` reads along columns, or the reverse."""
    graph = group.graph
    stores = [(offset, typical(graph[name].nbytes)) for name, offset in group.stores.items()]
    large = [(offset, n) for offset, n in stores if n > CACHED_BYTES and len(offset.variables) > 1]
    return bool(large) and mostly_across_rows(large) != reads_across_rows(graph, anchor, stored)


def would_uncoalesce_stores(group: Group, node: Node) -> bool:
    """Whether adjacent threads of an elementwise kernel would write `node` far apart."""
    offset = group.covering_offset(node)
    if not offset or not fastest_variables(offset) or typical(node.nbytes) <= CACHED_BYTES:
        return False
    run = run_of(*offset.terms[-1])
    return group.domain.kind == "elementwise" and run is not None and run.stride != 1


def fitted(group: Group, node: Node) -> Group | Refusal:
    """The group over a domain in which it can compute `node`, or the reason that there is none."""
    if node.op in REDUCTIONS:
        return _fit_reduction(group, node)
    if node.op in SORTS:
        return _fit_sort(group, node)
    if node.op == "matmul" and group.domain.is_attention:
        return _fit_scores(group, node)
    if node.op == "matmul" and _is_twin(group, node):
        return group
    if node.op in SCANS or node.op in MATMULS:
        return _fit_around(group, node)
    return group


def _occupied(group: Group, node: Node) -> Refusal:
    return (
        f"The kernel that uses {node.name} is built around a {group.domain.kind}, which maps "
        f"threads to elements differently from this {node.op}."
    )


def _fit_reduction(group: Group, node: Node) -> Group | Refusal:
    length = reduced_length(group.graph, node)
    if group.domain.kind not in ("elementwise", "reduction"):
        return _occupied(group, node)
    if any(point.guard for point in group.demands[node.name]):
        if any(lookups_in(point.expressions) for point in group.demands[node.name]):
            return f"{node.name} is indexed at run time, so any block may need any element of it."
        return (
            f"{node.name} fills only part of a concatenated, padded or assigned array, and a "
            "reduction cannot run in only some of a kernel's threads."
        )
    if not stays_in_its_row(group, node):
        return (
            f"Each block would need elements of {node.name} that other blocks compute, and blocks "
            "cannot wait for each other."
        )
    if grown(group.evaluations(node)) > grown(node.size):
        return (
            f"Each element of {node.name} is used outside the threads that reduce it, "
            "and blocks cannot wait for each other."
        )
    if group.domain.kind == "elementwise":
        return replace(group, domain=replace(group.domain, kind="reduction", columns=length))
    if group.domain.columns != length:
        return (
            f"{node.name} reduces rows of {length:,} elements, and the kernel that uses it works "
            f"on rows of {group.domain.columns:,}."
        )
    return group


def _fit_sort(group: Group, node: Node) -> Group | Refusal:
    if group.domain.sorts and group.domain.sorts == domains.sorted_by(group, node):
        return group
    if group.domain.kind != "elementwise":
        return _occupied(group, node)
    return domains.as_sorted_rows(group, node) or (
        f"A block sorts whole rows of {node.name}, and can take in only ops that read a few times "
        "from one of them. What follows combines rows, looks them up, repeats or concatenates them."
    )


def _fit_scores(group: Group, node: Node) -> Group | Refusal:
    """Attention takes in one matmul, of a row for each query with a column for each key."""
    graph, (point, *others) = group.graph, group.demands[node.name]
    queries, keys = operand_points(graph, node, point)
    assert queries and keys
    is_of_keys = INNER in point.variables and group.needs_once(node)
    is_first = not any(member.op == "matmul" for member in group.nodes)
    if (
        others
        or not (is_of_keys and is_first)
        or INNER in queries.variables
        or ROW in behind_views(graph, graph[node.inputs[1]], keys).variables
    ):
        return _occupied(group, node)
    (values,) = (graph[x.inputs[1]] for x in group.nodes if x.op == "softmax_matmul")
    first = graph[node.inputs[0]]
    if first.dtype != values.dtype or not is_head(first.shape[-1]):
        return (
            f"Attention computes its own scores only from operands of the values' dtype, with at "
            f"most {LARGEST_HEAD} features, whose number is fixed."
        )
    return group


def _is_twin(group: Group, node: Node) -> bool:
    """Whether the group's one matmul has the same first operand, and is needed at the same element,
    as a gate and an up projection are."""
    if group.domain.kind != "matmul":
        return False
    graph, (first, *others) = group.graph, [x for x in group.nodes if x.op in MATMULS]

    def described(matmul: Node) -> object:
        a, b = graph.operands(matmul)
        source = strides_of(graph.by_name, a, graph.cuts) or a
        return source, a.shape, a.dtype, b.shape, [*group.demands[matmul.name]]

    return not others and not first.attrs.get("library") and described(first) == described(node)


def _fit_around(group: Group, node: Node) -> Group | Refusal:
    if group.domain.kind != "elementwise":
        return _occupied(group, node)
    moved = domains.around(group, node)
    if moved is None:
        return (
            f"The {node.op}'s kernel can take in only ops that use each element of {node.name} "
            "once. What follows slices it, broadcasts it, combines distant elements of it or "
            "concatenates it."
        )
    # A kernel that exists to store the scan must take it, whichever way it reads.
    if node.op in SCANS and node.name not in group.stores and crosses_memory_order(moved, node):
        return f"{node.name} is written transposed, and a transpose kernel coalesces that."
    return moved
