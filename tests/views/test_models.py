"""A model by its distinct kernels, its modules, its repeated layers and its edges."""

import numpy as np
import pytest
import torch
from torch import nn

import fusescope as fs
from fusescope.views import layers, profiles
from fusescope.views.catalogue import Catalogue, first_view
from fusescope.views.layers import Layers, Stack
from views.models import LAYERS, Layer, rows, tower
from views.programs import centred_twice, compiled

REPEATS = LAYERS - 1  # the first layer is fused with the stem
NORMS, LINEARS = (list(range(first, 2 * LAYERS + 1, 2)) for first in (3, 4))


@pytest.fixture(scope="module")
def model():
    return tower()


def overview_of(program):
    return Catalogue(program._build).answer("overview")


def outline(nodes):
    """Each module's name with what is in it, and each kernel's launches."""
    return [each.get("launches") or {each["name"]: outline(each["children"])} for each in nodes]


def test_only_a_model_opens_with_estimates_and_those_need_no_profile(model, monkeypatch):
    monkeypatch.setattr(profiles, "profiles_of", None)
    views = first_view(model._build)
    assert views["overview"]["model"] and views["estimates"]["left"] == len(model.kernels)
    assert all(each["pending"] and each["ms"] > 0 for each in views["estimates"]["kernels"])
    small = first_view(compiled(centred_twice)._build)
    assert not small["overview"]["model"] and "estimates" not in small


def test_distinct_kernels_have_their_launches_and_the_module_of_their_matmul(model):
    assert overview_of(model)["distinct"][2:] == [
        {"launches": [2], "module": "layers.0.linear"},
        {"launches": NORMS, "module": "layers.*.norm"},
        {"launches": LINEARS, "module": "layers.*.linear"},
    ]


def test_one_kernel_on_two_grids_is_two_kernels():
    program = fs.compile(
        lambda a, b: (a.sum(1), b.sum(1)), fs.spec((1024, 256)), fs.spec((4096, 256)), target="h100"
    )
    assert len(program._build.plan.kernels) == 1
    assert [each["launches"] for each in overview_of(program)["distinct"]] == [[0], [1]]


def test_like_layers_are_one_module_and_unlike_ones_are_not(model):
    assert outline(overview_of(model)["modules"]) == [
        {"stem": [[0]]},
        {"layers.0": [{"norm": [[1]]}, {"linear": [[2]]}]},
        {"layers.1\N{EN DASH}11": [{"norm": [NORMS]}, {"linear": [LINEARS]}]},
    ]


def test_a_stack_begins_where_a_layer_does():
    """The cycle of kernels begins one launch earlier, in the middle of a module."""
    head = nn.Sequential(nn.LayerNorm(32), Layer(), Layer(), Layer(), Layer())
    head[1].norm = nn.Identity()
    found = Layers(fs.compile(head, rows(), target="h100")._build.compilation)
    assert found.stacks == [Stack(first=2, length=2, layers=3)]
    assert found.modules_of(found.stacks[0]) == ("2", "4")
    assert found.stand_ins == [0, 1, 2, 3, 2, 3, 2, 3]


@pytest.mark.parametrize(
    ("looks", "repeat"),
    [
        ("abcd", None),
        ("abbc", None),
        ("abbbc", (1, 1, 3)),
        ("xababababay", (1, 2, 9)),
        ("aabaabaab", (0, 3, 9)),
    ],
)
def test_the_repeat_that_hides_the_most_wins(looks, repeat):
    assert layers._longest_repeat(list(looks.encode())) == repeat


def test_an_edge_of_every_layer_is_one_row_and_the_costliest_is_first(model):
    found = Catalogue(model._build).answer("decisions")["rows"]
    first, unfused = found[0], [each for each in found if not each["fused"]]
    assert (first["count"], first["bytes"]) == (REPEATS, 32 * 32 * 4)
    assert first["ends"] == list(zip(NORMS, LINEARS, strict=True))
    assert found[: len(unfused)] == unfused
    costs = [each["count"] * each["bytes"] for each in unfused]
    assert costs == sorted(costs, reverse=True)
    assert sum(each["count"] for each in found if each["fused"]) == model.decisions.fused.sum()


def test_the_costliest_kernel_is_profiled_first_and_speaks_for_its_launches(model, monkeypatch):
    monkeypatch.setattr(profiles, "SLICE_SECONDS", -1)
    estimates = Catalogue(model._build).answer("estimates")
    known = [k for k, each in enumerate(estimates["kernels"]) if not each["pending"]]
    assert known == LINEARS and estimates["left"] == len(model.kernels) - 1
    assert {estimates["kernels"][k]["basis"] for k in known} == {"counted"}


def test_a_module_that_all_layers_call_belongs_to_each():
    shared = nn.Tanh()

    class Calling(nn.Module):
        def forward(self, x):
            return shared(x)

    program = fs.compile(nn.Sequential(Calling(), Calling()), rows())
    assert [node.origin.module for node in program.graph.nodes if node.op == "tanh"] == ["0", "1"]


def test_an_exported_model_has_modules_and_a_joined_matmul_is_named_for_all_its_parts():
    from onnx import TensorProto, helper, numpy_helper

    def value(name, shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    nodes, weights = [], []
    for part in "qk":
        nodes += [
            helper.make_node("MatMul", ["x", f"{part}w"], [f"{part}y"], f"/layer.3/{part}/MatMul"),
            helper.make_node("Add", [f"{part}y", f"{part}b"], [part], f"/layer.3/{part}/Add"),
        ]
        for suffix, shape in (("w", (32, 32)), ("b", (32,))):
            array = np.random.default_rng(len(weights)).random(shape, "f4")
            weights.append(numpy_helper.from_array(array, part + suffix))
    nodes.append(helper.make_node("MatMul", ["q", "k"], ["out"], "/head/MatMul"))
    graph = helper.make_graph(nodes, "g", [value("x", (32, 32))], [value("out", (32, 32))], weights)
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    kernels = overview_of(fs.compile(proto, target="h100"))["kernels"]
    assert [(each["title"], each["module"]) for each in kernels] == [
        ("MatMul + Add", "layer.3"),
        ("MatMul", "head"),
    ]


def test_a_kernel_that_only_lays_out_a_convolutions_operand_says_so():
    with torch.device("meta"):
        layer, x = nn.Conv2d(64, 64, 3).half(), torch.empty(8, 64, 56, 56).half()
    titles = [kernel.title for kernel in fs.compile(layer, x, target="h100").kernels]
    assert set(titles[:-1]) == {"layout for conv"} and titles[-1] == "conv"
