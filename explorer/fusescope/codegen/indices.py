"""The indices of blocks, threads and loops, and the guards that keep them in range."""

from fusescope.ir.index import ZERO, Expr, Guard, Variable, of_atom, variable, within
from fusescope.ir.sizes import is_dynamic, multiple_of
from fusescope.kernel.expressions import Comparison, Name, Test, index_dtype
from fusescope.kernel.statements import For, If, Let, Return, Statement, Tag, Unroll
from fusescope.kernel.walk import is_built_in

TRIP = Name("j")


def block_index(blocks: int) -> Expr:
    return variable("blockIdx.x", blocks)


def thread_index(threads: int) -> Expr:
    return variable("threadIdx.x", threads)


def define(body: list[Statement], tag: Tag, name: str, expr: Expr) -> Expr:
    """Names an index. What is known of its range and alignment stays known."""
    # CUDA's own indices are unsigned, so even a lone one gets an int of its own.
    if not expr.terms or (isinstance(expr.atom, Variable) and not is_built_in(expr.atom)):
        return expr
    body.append(Let(tag, index_dtype(expr.high), Name(name), expr, optional=True))
    return of_atom(Variable(name, expr.low, expr.high, expr.multiple))


def below(index: Expr, limit: int) -> tuple[Guard, Expr]:
    """The guard `index < limit` on a named index, and that index where the guard holds."""
    guard = within(index, None, limit - 1)
    assert guard is not None
    if not guard or not index.terms:
        return guard, index
    assert isinstance(index.atom, Variable)
    return guard, counter(index.atom.name, limit, index.multiple)


def counter(name: str, limit: int, step: int) -> Expr:
    """A variable that stays below `limit`, and is a multiple of `step`."""
    step = multiple_of(step)
    if not is_dynamic(limit) and limit <= step:
        return ZERO
    return of_atom(Variable(name, 0, (limit - 1) // step * step, step))


def trip_loop(tag: Tag, trips: int, body: list[Statement], unroll: Unroll) -> For:
    return For(tag, index_dtype(trips), TRIP, 0, (trips,), body, unroll=unroll)


def guarded(tag: Tag, guard: Guard, body: list[Statement]) -> list[Statement]:
    return [If(tag, Test(guard), body)] if guard and body else body


def leave_unless_below(body: list[Statement], tag: Tag, index: Expr, limit: int) -> Expr:
    """Lets the surplus threads of the last block return."""
    guard, inside = below(index, limit)
    if guard:
        body.append(If(tag, Comparison(index, ">=", limit), [Return(tag)]))
    return inside
