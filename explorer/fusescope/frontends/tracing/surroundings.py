"""What a function can reach besides its array arguments: attributes, closures and globals."""

import builtins
import enum
import functools
import gc
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from fusescope.frontends.tracing import holders
from fusescope.frontends.tracing.bytecode import Uses, names_in_methods, uses_of
from fusescope.frontends.tracing.frames import ARRAY_PACKAGES
from fusescope.frontends.tracing.holders import ABSENT, Contents, Holder, changed_keys, original_of
from fusescope.frontends.tracing.trees import PLAIN, slot_values
from fusescope.ir.dtypes import Array

MOST_PLACES = 200_000
LONGEST_OPENED = 10_000
"""A longer container is data, such as a vocabulary. It is restored, but not searched or guarded."""
VARIABLE_SAMPLES = 1024
LARGEST_RESTORED = 64 << 20  # bytes of an array

INSTALLED = re.compile(rf"^{re.escape(sysconfig.get_path('stdlib'))}|\b(site|dist)-packages\b")
_OWN = re.compile(r"fusescope\.")
_CLOSED = ARRAY_PACKAGES | sys.stdlib_module_names | {"pandas"}
"""The packages whose objects keep nothing of the user's, but for those of `_OPEN`."""
_OPEN = ("types", "argparse", "collections", "torch.optim", "torch.distributions")
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_BY_ANY_NAME = frozenset({"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"})
LRU_CACHE: Any = type(functools.cache(id))
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    type([].append): ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    LRU_CACHE: ("__wrapped__",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class Owner(enum.IntEnum):
    """Whose a place is. That decides what happens to a call after it has changed."""

    ARGUMENT = 0
    MODEL = 1  # the object that is called, and any of the framework's modules
    VARIABLE = 2  # what closures and globals lead to


class Root(NamedTuple):
    """`attribute` is the last one on the way to the value, if any."""

    path: str
    value: Any
    owner: Owner
    attribute: str = ""


class Place(NamedTuple):
    path: str
    owner: Owner
    attribute: str
    holder: Holder
    saved: Contents


class Change(NamedTuple):
    place: Place
    key: Any
    value: Any

    @property
    def path(self) -> str:
        return self.place.holder.label.format(self.place.path, self.key).lstrip(".")

    @property
    def attribute(self) -> str:
        return self.key if self.place.holder.label == holders.ATTRIBUTE else self.place.attribute


class Surroundings:
    """The places that some roots lead to, with what each held when it was found.

    The search stays out of the code of installed packages. In the user's own objects, classes and
    modules it follows only the attributes that the code found so far reads, unless it is to go
    `everywhere`.
    """

    def __init__(
        self, roots: Iterable[Root], is_model: Callable[[object], bool], everywhere: bool = False
    ) -> None:
        self.places: list[Place] = []
        self.found: dict[int, Any] = {}  # every object met, by its id
        self.uses: list[Uses] = []  # of the user's own functions
        self.names: set[str] = set()  # that those mention, or the methods of installed classes
        self._is_model, self._everywhere = is_model, everywhere
        self._pending: list[deque[Root]] = [deque() for _ in Owner]
        self._read = set(_BY_ANY_NAME if everywhere else ["forward"])
        self._unread: dict[str, list[Root]] = {}
        self._copies: dict[int, tuple[Array, Array]] = {}  # by the id of the array's place
        self.add(roots)

    def add(self, roots: Iterable[Root]) -> None:
        for root in roots:
            self._meet(root)
        while len(self.places) < MOST_PLACES and any(self._pending):
            root = next(filter(None, self._pending)).popleft()
            if id(root.value) not in self.found:
                self.found[id(root.value)] = root.value
                self._open(root)

    def changes(self) -> list[Change]:
        return [
            Change(place, key, now.get(key, ABSENT))
            for place in self.places
            if (now := place.holder.read()) or place.saved
            for key in changed_keys(place.saved, now)
        ]

    def undo(self, changes: Sequence[Change]) -> None:
        keys: dict[int, tuple[Place, list[Any]]] = {}
        for change in changes:
            keys.setdefault(id(change.place), (change.place, []))[1].append(change.key)
        for place, changed in keys.values():
            if id(place) in self._copies:
                np.copyto(*self._copies[id(place)])
            place.holder.restore(place.saved, changed)

    def caches(self) -> Iterator[tuple[Any, list[Any]]]:
        """Each `functools.lru_cache`, with its results among other things. An editable install
        leads to the compiler's own too, which are large and hold no stand-in."""
        for value in self.found.values():
            if type(value) is LRU_CACHE and not _OWN.match(str(value.__module__)):
                yield value, [x for x in gc.get_referents(value) if not callable(x)]

    def mentions(self, *names: str) -> bool:
        """Whether the user's own code does."""
        return any(not each.names.isdisjoint(names) for each in self.uses)

    def _meet(self, root: Root) -> None:
        value = root.value
        if type(value) in PLAIN or type(value) is float:
            return
        if root.path and issubclass(type(value), type) and _is_users(value):  # it may be called
            for kind in value.__mro__[:-1]:
                for name in _CONSTRUCTORS:
                    self._meet(root._replace(value=vars(kind).get(name)))
        if id(value) not in self.found:
            if root.owner == Owner.VARIABLE and self._is_model(value):
                root = root._replace(owner=Owner.MODEL)
            self._pending[root.owner].append(root)

    def _hold(self, root: Root, holder: Holder, only_if_read: bool = False) -> Place:
        place = Place(root.path, root.owner, root.attribute, holder, holder.read())
        self.places.append(place)
        for key, value in place.saved.items() if len(place.saved) <= LONGEST_OPENED else ():
            if type(value) not in PLAIN:
                change = Change(place, key, value)
                inner = Root(change.path, self._searched(value), root.owner, change.attribute)
                if only_if_read and not self._is_read(key):
                    self._unread.setdefault(key, []).append(inner)
                else:
                    self._meet(inner)
        return place

    def _searched(self, value: Any) -> Any:
        """Another thread's trace may have put a substitute there."""
        return value if self._everywhere else original_of(value)

    def _is_read(self, attribute: str) -> bool:
        if attribute.startswith("__") and attribute.endswith("__"):
            return attribute not in (*_CONSTRUCTORS, "__builtins__")
        return attribute in self._read or not self._read.isdisjoint(_BY_ANY_NAME)

    def _open(self, root: Root) -> None:
        value, kind = root.value, type(root.value)
        if kind is FunctionType:
            owner = Owner.ARGUMENT if root.owner == Owner.ARGUMENT else Owner.VARIABLE
            self._open_function(Root("", value, owner))
        elif issubclass(kind, np.ndarray):
            if not value.dtype.hasobject and not isinstance(value, np.ma.MaskedArray):
                self._open_array(root)
        elif not issubclass(kind, type | ModuleType):
            self._open_container(root)
            self._open_object(root)
        elif _is_users(value):
            named = root._replace(path=root.path or value.__name__)
            self._hold(named, holders.of_attributes(value, vars(value)), only_if_read=True)
        elif isinstance(value, type):
            self.names |= names_in_methods(value)

    def _open_array(self, root: Root) -> None:
        array = root.value
        most = VARIABLE_SAMPLES if root.owner == Owner.VARIABLE else holders.MOST_SAMPLES
        place = self._hold(root, holders.of_array(array, most))
        if array.flags.writeable and array.nbytes <= LARGEST_RESTORED:
            self._copies[id(place)] = array, array.copy()

    def _open_container(self, root: Root) -> None:
        value, kind = root.value, type(root.value)
        if issubclass(kind, dict):
            self._hold(root, holders.of_dict(value))
        elif issubclass(kind, list | set | deque):
            self._hold(root, holders.of_collection(value))
        elif issubclass(kind, tuple) and len(value) <= LONGEST_OPENED:
            for position, item in enumerate(value):
                self._meet(root._replace(path=f"{root.path}[{position}]", value=item))
        for wrapper, names in _WRAPPERS.items():
            for name in names if issubclass(kind, wrapper) else ():
                self._meet(root._replace(value=getattr(value, name, None)))

    def _open_object(self, root: Root) -> None:
        value, kind = root.value, type(root.value)
        module = str(kind.__module__)
        is_closed = module.partition(".")[0] in _CLOSED and not module.startswith(_OPEN)
        if (is_closed and not self._is_model(value)) or hasattr(kind, "__array__"):
            return
        classes = kind.__mro__[:-1]
        own = all(each is SimpleNamespace or _is_users(each) for each in classes)
        if kind.__dictoffset__:
            table = object.__getattribute__(value, "__dict__")
            self._hold(root, holders.of_attributes(value, table), only_if_read=own)
        if slot_values(value):
            self._hold(root, holders.of_slots(value), only_if_read=own)
        for each in classes:
            self._meet(Root("", each, root.owner))

    def _open_function(self, root: Root) -> None:
        function = root.value
        code, scope = function.__code__, function.__globals__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._hold(root, holders.of_cell(cell, name))
        if INSTALLED.search(code.co_filename):
            return
        self._learn(uses := uses_of(code))
        modules = {
            name: scope[name] for name in uses.globals if type(scope.get(name)) is ModuleType
        }
        if variables := [
            name
            for name in uses.globals
            if name not in modules and (name in scope or not hasattr(builtins, name))
        ]:
            self._hold(root, holders.of_names(scope, variables))
        for name, module in (modules | {x: sys.modules.get(x) for x in uses.imports}).items():
            self._meet(Root(name, module, root.owner))
        self._hold(root._replace(path=function.__name__), holders.of_function(function))
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._meet(Root(f"a default of {function.__name__}", default, root.owner))

    def _learn(self, uses: Uses) -> None:
        self.uses.append(uses)
        self.names |= uses.names
        self._read |= uses.attributes_read | (uses.names & _BY_ANY_NAME)
        for name in [name for name in self._unread if self._is_read(name)]:
            for root in self._unread.pop(name):
                self._meet(root)


def _is_users(value: type | ModuleType) -> bool:
    """Whether a class or a module is not one of an installed package."""
    name = str(value.__module__ if isinstance(value, type) else value.__name__)
    if name.partition(".")[0] in ARRAY_PACKAGES | sys.stdlib_module_names:
        return False
    return not INSTALLED.search(str(vars(sys.modules.get(name, sys)).get("__file__")))
