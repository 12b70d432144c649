"""The modules that a trace meets: their paths, their weights' names, and their state."""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn


class Attribute(NamedTuple):
    """`table[name]` was `value` when the module at `path` was traced."""

    path: str
    table: dict[str, Any]
    name: str
    value: Any


class Modules:
    def __init__(self) -> None:
        self.weight_names: dict[int, str] = {}
        self._paths: dict[int, str] = {}
        self._states: list[tuple[str, dict[str, Any], dict[str, Any]]] = []

    def path(self, running: Sequence[nn.Module]) -> str:
        """The path of the last of these modules, each of which was called by the one before."""
        path = ""
        for module in running:
            if id(module) not in self._paths:
                self.meet(module, path)
            path = self._paths[id(module)]
        return path

    def meet(self, root: nn.Module, prefix: str = "") -> None:
        for path, module in root.named_modules(prefix=prefix):
            if id(module) in self._paths:
                continue
            self._paths[id(module)] = path
            for table in (module._parameters, module._buffers, module._modules, vars(module)):
                for name, value in table.items():
                    if isinstance(value, Tensor):
                        self.weight_names.setdefault(id(value), f"{path}.{name}".lstrip("."))
                if isinstance(table, dict):
                    self._states.append((path, table, dict(table)))

    def relied_on(self, weights: Container[int]) -> tuple[Attribute, ...]:
        """The modes, the submodules, and the attributes that hold the weights with these ids."""
        return tuple(
            Attribute(path, table, name, value)
            for path, table, before in self._states
            for name, value in before.items()
            if name == "training" or isinstance(value, nn.Module) or id(value) in weights
        )

    def restore(self) -> list[Tensor]:
        """Undoes what the run assigned to attributes, and returns the tensors that it replaced."""
        replaced = []
        for _, table, before in self._states:
            changed = [old for name, old in before.items() if table.get(name) is not old]
            if changed or len(table) != len(before):
                replaced += [old for old in changed if isinstance(old, Tensor)]
                table.update(before)
                for name in table.keys() - before.keys():
                    del table[name]
        return replaced
