"""What the explorer knows of a build before it asks for any code."""

import functools
from collections.abc import Mapping
from typing import Any

from fusescope.build import Build
from fusescope.codegen.identifiers import identifier
from fusescope.ir.graph import MATMULS, Graph, Node
from fusescope.ir.sizes import evaluated, is_dynamic
from fusescope.plan import Launch
from fusescope.plan.titles import heaviest_nodes, module_of
from fusescope.schedule.candidates import candidates
from fusescope.schedule.matmul import SIDES
from fusescope.schedule.settings import GPU_VECTORS
from fusescope.targets import TARGETS, WARP, Target
from fusescope.views import diagram, repeats, sizes, wording
from fusescope.views.code import language_of
from fusescope.views.drawing import colours_of
from fusescope.views.layers import Layers
from fusescope.views.listing import listing
from fusescope.views.modules import module_tree
from fusescope.views.recipe import recipe
from fusescope.views.scope import Scope


def overview(build: Build, scope: Scope | None = None) -> dict[str, Any]:
    compilation, options = build.compilation, build.options
    graph, launches = compilation.graph, build.plan.launches
    homes = {name: k for k, launch in reversed(list(enumerate(launches))) for name in launch.nodes}
    palette = colours_of(build)
    # Every node of every pass, in its last form.
    nodes = {x.name: (p.graph, x) for p in compilation.named_passes for x in p.graph.nodes}
    variants = sizes.variants_by_kernel(build)
    layers, alike = Layers(compilation), repeats.alike(build.plan)
    distinct = {k: number for number, each in enumerate(alike) for k in each}
    siblings = {k: len(each) for each in repeats.alike(compilation.plan) for k in each}
    is_large = diagram.is_large(compilation)
    pages = {k: place // diagram.PAGE for place, k in enumerate(layers.drawn)}
    kernels = [
        _kernel(build, launch)
        | {
            "title": layers.titles[k],
            "module": layers.modules[k],
            "variant": variants.get(launch.name),
            "distinct": distinct[k],
            "siblings": siblings[k],
            "drawn_as": layers.stand_ins[k] if is_large else k,
            "page": pages[layers.stand_ins[k]],
        }
        for k, launch in enumerate(launches)
    ]
    return {
        "name": graph.name,
        "file_stem": identifier(graph.name),
        "inputs": sizes.inputs_of(build),
        "sizes": sizes.sizes_view(build),
        "options": {
            "target": wording.name_of(options.target),
            "precision": options.precision,
            "fuse": options.fuse,
            "cuts": options.cuts,
            "matmul": options.matmul or ("generated" if options.target.is_gpu else "library"),
        },
        "targets": list(dict.fromkeys([*TARGETS, wording.name_of(options.target)])),
        "for_gpu": options.target.is_gpu,
        "has_matmul": any(node.op in MATMULS for node in graph.nodes),
        "bytes": sum(launch.bytes for launch in launches),
        "kernels": kernels,
        "distinct": [
            {"launches": each, "module": module_of(graph, [launches[k] for k in each])}
            for each in alike
        ],
        "modules": module_tree(layers, distinct),
        "nodes": [
            (
                name,
                wording.statement(home, node),
                _type(node, compilation.sizes),
                palette[name],
                None,
                homes.get(name),
            )
            for name, (home, node) in nodes.items()
        ],
        "listing": listing(build),
        "stages": _stages(build),
        "large": is_large,
        "model": diagram.is_model(compilation),
        "pages": diagram.pages(len(layers.drawn)),
        "recipe": recipe(build, scope),
    }


def _type(node: Node, now: Mapping[str, int]) -> str:
    """`float32[length, 64] = [128, 64]`"""
    numbers = f" = {list(evaluated(node.shape, now))}" if is_dynamic(*node.shape) else ""
    return wording.type_of(node) + numbers


def _kernel(build: Build, launch: Launch) -> dict[str, Any]:
    return {
        "name": launch.name,
        "heaviest": [node.name for node in heaviest_nodes(build.compilation.graph, launch)],
        "kind": wording.kind_of(launch),
        "library": launch.source is None,
        "edited": launch.edited,
        "entry": launch.entry,
        "language": language_of(launch)[0],
        "steps": len(launch.steps),
        "schedule": dict(launch.schedule),
        "choices": {
            name: _choices(launch.kind, build.options.target, name, now)
            for name, now in launch.schedule.items()
        },
        "overridden": list(build.options.schedule.get(launch.name, ())),
        "grid": launch.grid,
        "block": launch.block,
        "shared_bytes": launch.shared_bytes,
        "bytes": launch.bytes,
        "flops": launch.flops,
    }


@functools.cache
def _choices(kind: str, target: Target, setting: str, now: int) -> list[int]:
    """Values worth offering. The scheduler has the last word, and says why it refuses one."""
    tuned = [each[setting] for each in candidates(kind, target) if setting in each]
    is_matmul = kind in ("matmul", "convolution", "attention")
    usual = {
        "tile_m": SIDES,
        "tile_n": SIDES,
        "wgmma": (False,),
        "threads": (WARP,) * (target.is_gpu and not is_matmul),
        "vector": GPU_VECTORS if target.is_gpu else SIDES * is_matmul,
    }
    return sorted({now, *tuned, *usual.get(setting, ())})


def _stages(build: Build) -> list[dict[str, Any]]:
    """`same_as` is the first pass with the same drawing, so that it is drawn once."""
    stages: list[dict[str, Any]] = []
    before: Graph | None = None
    for k, (name, graph) in enumerate(build.compilation.passes):
        same = before is not None and _outline(before) == _outline(graph)
        stages.append(
            {
                "name": name.replace("_", " "),
                "nodes": len(graph.nodes),
                "same_as": stages[-1]["same_as"] if same else k,
                "pages": diagram.pages(len(diagram.drawn(graph))),
            }
        )
        before = graph
    return stages


def _outline(graph: Graph) -> object:
    return [(node.name, node.op, node.inputs, node.shape, node.dtype) for node in graph.nodes]
