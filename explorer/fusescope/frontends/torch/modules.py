"""The modules that a trace meets: their paths, and their weights' names."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from fusescope.frontends.torch import private


class Modules:
    def __init__(self, on_meeting: Callable[[str, nn.Module], None]) -> None:
        self.weight_names: dict[int, str] = {}
        self.paths: dict[int, tuple[str, nn.Module]] = {}
        self._on_meeting = on_meeting
        self._unowned: set[int] = set()  # no caller's child, so each has its caller's path

    def path(self, running: Sequence[nn.Module]) -> str:
        """The path of the last of these modules, each of which was called by the one before."""
        path = ""
        for module in running:
            if id(module) not in self.paths:
                self.meet(module, path)
                self._on_meeting(path, module)
                self._unowned.add(id(module))
            if id(module) not in self._unowned:
                path, _ = self.paths[id(module)]
        return path

    def meet(self, root: nn.Module, prefix: str = "") -> None:
        for path, module in root.named_modules(prefix=prefix):
            if id(module) in self.paths:
                continue
            self.paths[id(module)] = path, module
            for table in (*private.weight_tables(module), vars(module)):
                for name, value in table.items():
                    if isinstance(value, Tensor):
                        self.weight_names.setdefault(id(value), f"{path}.{name}".lstrip("."))
