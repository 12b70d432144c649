"""Reads the Python stack for each op's line and module, and for the names of values."""

import linecache
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePath
from re import findall
from types import CodeType, FrameType

import torch
from torch import Tensor, fx, nn

from fusescope.frontends.base import Listing
from fusescope.frontends.numpy.frames import listings
from fusescope.frontends.torch.modules import Modules
from fusescope.frontends.torch.tracer import Tracer, unwrapped
from fusescope.ir.graph import Origin

_LIBRARIES = frozenset({"torch", "fusescope", "contextlib", "copy"})
_FRAMES_WATCHED = 6
_VARIABLES_PER_OP = 64


@dataclass(frozen=True)
class TorchOrigin(Origin):
    """`module` is the path of the module that was running, such as `layers.0.attention`."""

    module: str = ""

    def __str__(self) -> str:
        return f"{super().__str__()} in {self.module}" if self.module else super().__str__()


@dataclass(frozen=True)
class Place:
    file: str | None = None
    line: int | None = None
    module: str = ""


def is_users(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return module.partition(".")[0] not in _LIBRARIES or module.startswith("fusescope.examples")


class Places:
    """Watches the frames above `outermost`. `labels` has the user's name for each named node."""

    def __init__(self, modules: Modules, outermost: FrameType) -> None:
        self.labels: dict[str, str] = {}
        self.saw_backward = False
        self._modules = modules
        self._outermost: FrameType | None = outermost
        self._frames: list[FrameType] = []
        self._debt = 0
        self._codes: dict[CodeType, None] = {}
        self._recorded: dict[tuple[str, str], set[int]] = defaultdict(set)
        self._fx_nodes: dict[fx.Graph, dict[str, fx.Node]] = {}
        self._forward: dict[int, Place] = {}

    def here(self) -> Place:
        """Where the op now running was written. For a gradient, that is where its op was."""
        stack, frame = [], sys._getframe().f_back
        while frame is not None and frame is not self._outermost:
            stack.append(frame)
            frame = frame.f_back
        users = [frame for frame in stack if is_users(frame)]
        self._observe(users[:_FRAMES_WATCHED])
        place = self._place(stack, users)
        if (gradient := torch._C._current_autograd_node()) is not None:
            self.saw_backward = True
            return self._forward.get(gradient._sequence_nr(), place)
        self._forward.setdefault(torch.autograd._get_sequence_nr() - 1, place)
        return place

    def close(self) -> None:
        self._observe([])
        self._outermost = None

    def listings(self) -> list[Listing]:
        found = listings(self._codes)
        for (file, _), used in self._recorded.items():
            if lines := linecache.getlines(file)[min(used) - 1 : max(used)]:
                found.append(Listing(file, min(used), "".join(lines)))
        return found

    def _place(self, stack: list[FrameType], users: list[FrameType]) -> Place:
        layers = [frame for frame in stack if frame.f_code.co_name == "forward"]
        owners = [frame.f_locals.get("self") for frame in reversed(layers)]
        path = self._modules.path([owner for owner in owners if isinstance(owner, nn.Module)])
        # A model made of PyTorch's own layers has no line of the user's.
        if (frame := next(iter(users or layers), None)) is None:
            return Place(module=path)
        owner = frame.f_locals.get("self")
        if isinstance(owner, fx.GraphModule) and (place := self._recorded_place(owner, frame)):
            return place
        self._codes[frame.f_code] = None
        return Place(frame.f_code.co_filename, frame.f_lineno, path)

    def _recorded_place(self, module: fx.GraphModule, frame: FrameType) -> Place | None:
        """An exported or captured graph runs as generated code. Its nodes recall the original."""
        if module.graph not in self._fx_nodes:
            self._fx_nodes[module.graph] = {node.name: node for node in module.graph.nodes}
        statement = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        node = self._fx_nodes[module.graph].get(statement.partition("=")[0].strip())
        if node is None:
            return None
        paths = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
        path = next(reversed(paths.values()), ("",))[0]
        if path.startswith(("L[", "G[")):  # Dynamo writes L['self']._modules['fc']
            path = ".".join([word for word in findall(r"\w+", path) if word != "_modules"][2:])
        calls = findall(r'File "(.+)", line (\d+), in (.+)', node.stack_trace or "")
        library = PurePath(torch.__file__).parent
        own = [call for call in calls if not PurePath(call[0]).is_relative_to(library)]
        if not calls:
            return None
        file, line, function = (own or calls)[-1]
        self._recorded[file, function].add(int(line))
        return Place(file, int(line), path)

    def _observe(self, frames: list[FrameType]) -> None:
        """A frame that we hold keeps its variables after it returns, so the last ones are seen."""
        returned = [frame for frame in self._frames if frame not in frames]
        self._frames = frames
        self._debt -= _VARIABLES_PER_OP * _FRAMES_WATCHED
        if self._debt <= 0:  # a function with very many variables is looked at less often
            self._debt = sum(map(self._label, reversed(frames)))
        for frame in reversed(returned):
            self._label(frame)

    def _label(self, frame: FrameType) -> int:
        variables = frame.f_locals
        for name, value in variables.items():
            tracer = unwrapped(value) if isinstance(value, Tensor) and name != "_" else None
            if type(tracer) is Tracer and (node := tracer.memory.current):
                self.labels.setdefault(node.name, name)
        return len(variables)
