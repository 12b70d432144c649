"""The refusals. Each message names the cause, the place and what to do."""


class FusescopeError(Exception):
    """Something that fusescope cannot do, or cannot do correctly."""


class UnsupportedError(FusescopeError):
    """The program uses something that has no place in the graph."""


class ShapeError(FusescopeError, ValueError):
    """Shapes, axes or dtypes do not fit together."""


class OptionError(FusescopeError, ValueError):
    """An option or argument has a value that cannot be used."""


class LimitError(FusescopeError):
    """The input is past a stated limit."""


class IndexRangeError(FusescopeError, IndexError):
    """An index lies outside its axis."""


class MissingToolError(FusescopeError):
    """A compiler or an optional package is not installed."""


class KernelError(FusescopeError):
    """A kernel failed to compile, crashed or hung."""
