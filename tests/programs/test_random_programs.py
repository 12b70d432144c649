import pytest

from programs.random_programs import OPTIONS, check_seed
from programs.random_sized_programs import check_together, evaluated, needs_one_trace, sized_program


@pytest.mark.parametrize("seed", range(120))
def test_a_random_program_matches_numpy_bit_for_bit(seed):
    check_seed(seed)


@pytest.mark.parametrize("seed", range(30))
def test_a_graph_with_dynamic_axes_matches_numpy_at_several_sizes(seed):
    check_together([sized_program(seed)], evaluated)


@pytest.mark.parametrize("offset", [0, 6], ids=["h100", "cpu"])
def test_one_compile_matches_numpy_at_several_sizes(offset):
    cases = [sized_program(offset + len(OPTIONS) * k) for k in range(6)]
    check_together(list(filter(needs_one_trace, cases)))
