"""What loaded and registered kernels cannot take at run time."""

from typing import Any

from fusescope.errors import SizeNeededError
from fusescope.ir.sizes import symbols_in


def require_fixed(what: str, value: Any) -> None:
    if names := dict.fromkeys(symbol.name for symbol in symbols_in(value)):
        listed = " and ".join(names)
        raise SizeNeededError(
            f"{what} is fixed when the program is compiled, but follows from {listed}, given only "
            f"at run time. Use a number that serves all sizes, or take {listed} out of dynamic=."
        )
