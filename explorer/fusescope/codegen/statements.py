"""The kernel IR: a small tree of statements, each tagged with the step that it belongs to."""

from dataclasses import dataclass, field

from fusescope.plan import StepKind


@dataclass(eq=False)
class Tag:
    """A step whose line numbers are not known yet."""

    title: str
    why: str
    node: str | None = None
    kind: StepKind = "scaffold"
    index: str | None = None
    arguments: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Traffic:
    """The bytes of a buffer that a statement moves over the whole grid.

    Within one sweep the cache serves repeats, so a buffer counts at most once per sweep.
    """

    access: object  # the load or store, which several statements may share out among them
    buffer: str
    nbytes: int
    limit: int
    sweep: int = 0


@dataclass(frozen=True)
class Verbatim:
    """A declaration, an assignment or a call. A load or a store carries its traffic."""

    tag: Tag
    text: str
    traffic: Traffic | None = None


@dataclass(frozen=True)
class Let:
    """A constant. An optional one is left out if nothing after it uses its name."""

    tag: Tag
    type: str
    name: str
    value: str
    traffic: Traffic | None = None
    optional: bool = False


@dataclass(frozen=True)
class Barrier:
    tag: Tag


@dataclass(frozen=True)
class Loop:
    tag: Tag
    header: str
    body: list["Statement"]
    pragma: str | None = None


@dataclass(frozen=True)
class If:
    tag: Tag
    condition: str
    body: list["Statement"]


@dataclass(frozen=True)
class Scope:
    """Statements whose names are their own. It gets braces if it declares any."""

    tag: Tag
    body: list["Statement"]


@dataclass(frozen=True)
class Gap:
    """An empty line."""


Statement = Verbatim | Let | Barrier | Loop | If | Scope | Gap
