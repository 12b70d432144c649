import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import fusescope as fs
from fusescope.frontends.torch.source import TorchSource
from fusescope.torch_backend import backend, programs

CPU = {"target": "cpu"}


@pytest.fixture(autouse=True)
def fresh():
    if "fusescope" not in torch.compiler.list_backends():  # a checkout that is not installed
        torch._dynamo.register_backend(backend, "fusescope")
    torch.compiler.reset()
    programs.clear()


def test_each_captured_graph_can_be_opened():
    def branching(x):
        y = x.t().sin()
        return y.t().view(-1).exp() if y.sum() > -100 else y

    x = torch.randn(4, 6)
    compiled = torch.compile(branching, backend="fusescope", options=CPU)
    for _ in range(2):
        torch.testing.assert_close(compiled(x), branching(x))
    origins = [{(n.op, n.origin.file, n.origin.line) for n in p.graph.nodes} for p in programs]
    line = branching.__code__.co_firstlineno
    assert len(programs) == 2
    assert ("sin", __file__, line + 1) in origins[0]
    assert ("exp", __file__, line + 2) in origins[1]
    assert programs[1].check().ok


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Tanh())

    def forward(self, x):
        return self.layers(x).square().sum()


def test_training_follows_eager():
    ours, theirs, x = Net(), Net(), torch.randn(5, 4)
    theirs.load_state_dict(ours.state_dict())
    for model in (torch.compile(ours, backend="fusescope", options=CPU), theirs):
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(2):
            optimiser.zero_grad()
            model(x).backward()
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    forward, backward = programs
    assert backward.graph.name == f"{forward.graph.name}_backward"
    assert {n.origin.module for n in forward.graph.nodes if n.op == "tanh"} == {"layers.2"}


OPTIMISERS = {
    "SGD": partial(torch.optim.SGD, momentum=0.9, nesterov=True, foreach=True),
    "Adam": partial(torch.optim.Adam, amsgrad=True, weight_decay=0.1, foreach=False),
    "AdamW": partial(torch.optim.AdamW, foreach=True),
    "RMSprop": partial(torch.optim.RMSprop, centered=True, foreach=True),
}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_an_optimisers_step_is_one_launch_in_place_for_weights_of_one_size(name):
    ours = [nn.Parameter(torch.randn(shape)) for shape in ((3, 4), (4, 3))]
    theirs = copy.deepcopy(ours)
    our_optimiser, their_optimiser = (OPTIMISERS[name](each, lr=0.1) for each in (ours, theirs))
    step = torch.compile(our_optimiser.step, backend="fusescope", options=CPU)
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        step()
        their_optimiser.step()
    states = [each.state_dict()["state"] for each in (our_optimiser, their_optimiser)]
    torch.testing.assert_close([ours, states[0]], [theirs, states[1]])
    plan = programs[-1]._build.plan
    assert len(plan.launches) == (1 if name == "SGD" else 2)  # the other counts the steps
    assert plan.in_place.keys() == set(plan.outputs)


def test_dropouts_gradient_has_its_mask_and_a_seed_repeats_the_first_call():
    compiled = torch.compile(nn.Dropout(0.5), backend="fusescope", options=CPU)
    x, results = torch.ones(256, requires_grad=True), []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        results.append(compiled(x))
        torch.testing.assert_close(torch.autograd.grad(results[-1].sum(), x)[0], results[-1])
    assert torch.equal(results[0], results[2]) and not torch.equal(results[0], results[1])


def test_a_checkpoints_gradient_has_the_draws_of_its_forward_pass():
    def noisy(x):
        return nn.functional.dropout(nn.functional.dropout(x).square() * torch.rand_like(x))

    function = partial(checkpoint, noisy, use_reentrant=False)
    x = torch.ones(256, requires_grad=True)
    y = torch.compile(lambda x: function(x), backend="fusescope", options=CPU)(x)
    assert 0 < y.count_nonzero() < 128 and len(programs) == 1
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * y)


def test_autograd_learns_of_a_write_in_place_as_in_eager():
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * x).sum()
    assert torch.compile(lambda x: x.mul_(2), backend="fusescope", options=CPU)(x) is x
    assert x.tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_program_returns_the_new_value_of_an_input_before_its_results():
    x = torch.ones(3)
    with torch.no_grad():
        torch.compile(lambda x: x.add_(1) * 3, backend="fusescope", options=CPU)(x)
    assert [each.tolist() for each in programs[-1](x)] == [[3] * 3, [9] * 3]
    assert x.tolist() == [2] * 3


def test_dynamic_shapes_and_scalars():
    def scaled(x, factor):
        return x.reshape(x.shape[0] // 2, -1) * factor

    compiled = torch.compile(scaled, backend="fusescope", options=CPU)
    for size, factor in ((4, 2.0), (6, 3.0), (8, 0.5)):
        x = torch.randn(size)
        torch.testing.assert_close(compiled(x, factor), scaled(x, factor))


def test_a_dynamic_graph_is_compiled_once_with_its_gradient(monkeypatch):
    traces, capture = [], TorchSource.capture
    monkeypatch.setattr(TorchSource, "capture", lambda *args: traces.append(1) or capture(*args))

    def shifted(x, past):
        rows = (x.flatten(0, 1) * 2).sin().view(x.shape)
        return rows * torch.arange(past, past + x.shape[1])

    compiled = torch.compile(shifted, backend="fusescope", dynamic=True, options=CPU)
    for batch, length, past in (2, 3, 4), (5, 4, 9), (3, 3, -2):
        x = torch.randn(batch, length, requires_grad=True)
        results = compiled(x, past), shifted(x, past)
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in results))
        if past > 0:  # a negative number is no length, and has a compile of its own
            assert len(traces) == len(programs) == 2


def test_a_dynamic_graph_that_needs_a_size_is_compiled_for_each():
    def stretched(x):
        return nn.functional.interpolate(x[None], scale_factor=1.7)

    compiled = torch.compile(stretched, backend="fusescope", dynamic=True, options=CPU)
    for length in 3, 7:
        x = torch.randn(2, length)
        torch.testing.assert_close(compiled(x), stretched(x))


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_transformer_layer(monkeypatch, is_fused):
    monkeypatch.setattr(torch.backends.mha, "_is_fastpath_enabled", is_fused)
    model, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), torch.randn(2, 3, 8)
    with torch.no_grad():
        compiled = torch.compile(lambda x: model(x), backend="fusescope", options=CPU)
        torch.testing.assert_close(compiled(x), model(x))
    assert len(programs) == 1


def test_a_refusal_names_the_users_line():
    compiled = torch.compile(lambda x: x + torch.poisson(x), backend="fusescope")
    with pytest.raises(fs.FusescopeError, match=r"poisson: 1 use, first at test_backend.py:\d+"):
        compiled(torch.ones(3))
