"""Reads the Python stack for each op's line and module."""

import linecache
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePath
from re import findall
from types import FrameType

import torch
from torch import fx, nn

from fusescope.frontends.base import Listing
from fusescope.frontends.torch import private
from fusescope.frontends.torch.modules import Modules
from fusescope.frontends.tracing.frames import is_users
from fusescope.frontends.tracing.runs import DEEPEST_STACK, Level
from fusescope.frontends.tracing.trace import Trace
from fusescope.ir.graph import Line, Origin


@dataclass(frozen=True)
class TorchOrigin(Origin):
    def __str__(self) -> str:
        return f"{super().__str__()} in {self.module}" if self.module else super().__str__()


@dataclass(frozen=True)
class Place:
    stack: tuple[Line, ...] = ()
    module: str = ""

    def origin(self, op: str, call: int) -> TorchOrigin:
        file, line = (self.stack[0].file, self.stack[0].number) if self.stack else (None, None)
        return TorchOrigin(op, file, line, call, self.module, stack=self.stack)


class Places:
    def __init__(self, trace: Trace, modules: Modules) -> None:
        self.saw_backward = False
        self._trace, self._modules = trace, modules
        self._recorded: dict[tuple[str, str], set[int]] = defaultdict(set)
        self._fx_nodes: dict[fx.Graph, dict[str, fx.Node]] = {}
        self._forward: dict[int, Place] = {}

    def here(self) -> Place:
        """Where the op now running was written. For a gradient, that is where its op was."""
        stack, frame = [], sys._getframe().f_back
        while frame is not None and frame is not self._trace.outermost:
            stack.append(frame)
            frame = frame.f_back
        users = [frame for frame in stack if is_users(frame)]
        self._trace.variables.observe(users)
        place = self._place(stack, users)
        if (gradient := private.running_gradient()) is not None:
            self.saw_backward = True
            return self._forward.get(private.sequence_number(gradient), place)
        self._forward.setdefault(private.next_sequence_number() - 1, place)
        return place

    def recorded_listings(self) -> list[Listing]:
        """The lines that an exported or captured graph was made from."""
        found = []
        for (file, _), used in self._recorded.items():
            if lines := linecache.getlines(file)[min(used) - 1 : max(used)]:
                found.append(Listing(file, min(used), "".join(lines)))
        return found

    def _place(self, stack: list[FrameType], users: list[FrameType]) -> Place:
        layers = [frame for frame in stack if frame.f_code.co_name == "forward"]
        owners = [_first_argument(frame) for frame in reversed(layers)]
        path = self._modules.path([owner for owner in owners if isinstance(owner, nn.Module)])
        # A model made of PyTorch's own layers has no line of the user's.
        if not (listed := (users or layers)[:DEEPEST_STACK]):
            return Place(module=path)
        owner = listed[0].f_locals.get("self")
        if isinstance(owner, fx.GraphModule) and (place := self._recorded_place(owner, listed[0])):
            return place
        self._trace.codes.update((id(frame.f_code), frame.f_code) for frame in listed)
        # PyTorch's own layers tell apart the trips of a loop over them, though they are not listed.
        shown, watched = set(listed), {*listed, *layers}
        frames = [frame for frame in stack if frame in watched]
        lines = zip(frames, self._trace.runs.lines(list(map(Level.of, frames))), strict=True)
        return Place(tuple(line for frame, line in lines if frame in shown), path)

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
        package = PurePath(torch.__file__).parent
        own = [call for call in calls if not PurePath(call[0]).is_relative_to(package)]
        if not calls:
            return None
        levels = []
        for file, line, function in reversed(own or calls[-1:]):
            self._recorded[file, function].add(int(line))
            levels.append(Level((file, function), int(line), file, int(line)))
        return Place(self._trace.runs.lines(levels), path)


def _first_argument(frame: FrameType) -> object:
    """A method's object, whatever the method calls it."""
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[0] if code.co_argcount else "self")
