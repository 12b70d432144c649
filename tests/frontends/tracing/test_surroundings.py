"""What the search of a function's surroundings finds."""

import functools

from fusescope.frontends.tracing.surroundings import Owner, Root, Surroundings
from fusescope.ir.index import variable


def test_the_users_caches_are_searched_and_the_compilers_are_not():
    users = functools.cache(lambda x: x)
    roots = [Root("", each, Owner.VARIABLE) for each in (users, variable)]
    assert [cache for cache, _ in Surroundings(roots, lambda _: False).caches()] == [users]
