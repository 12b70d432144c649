"""`backward=True`. Most tests run both graphs with the evaluator, and so compile nothing."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import fusescope as fs
from fusescope import build, pipeline
from fusescope.frontends.torch.gradients import splitting
from fusescope.frontends.torch.gradients.trace import Derivative
from fusescope.ir.evaluator import evaluate
from fusescope.views.catalogue import Catalogue


@pytest.fixture
def evaluator(monkeypatch):
    def run(program, inputs):
        return [*map(np.array, evaluate(program._build.compilation.graph, inputs))]

    monkeypatch.setattr(fs.Program, "_run", run)


def compiled(function, *examples, **options):
    return fs.compile(function, *examples, **{"target": "cpu", "backward": True} | options)


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def saved(program):
    return dict(program.saved.query("saved")[["node", "bytes"]].values)


def assert_same_gradients(program, function, arguments, loss, leaves=None):
    leaves = leaves or [x for x in arguments if getattr(x, "requires_grad", False)]
    got, want = (
        torch.autograd.grad(loss(f(*arguments)), leaves, allow_unused=True)
        for f in (program, function)
    )
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)


def rms_norm(x, weight):
    scale = torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)
    y = x * scale * weight
    return y


@pytest.fixture(scope="module")
def norm():
    return compiled(rms_norm, torch.randn(8, 64), torch.randn(64), target="h100")


def test_the_kernels_give_eager_gradients_and_pass_their_checks(norm):
    arguments = leaf(8, 64), leaf(64)
    assert_same_gradients(norm, rms_norm, arguments, lambda y: y.T.sin().sum())
    assert_same_gradients(norm, rms_norm, arguments, torch.sum)  # an expanded gradient
    report = norm.backward.check()
    assert report.ok and norm.with_options(reference=rms_norm).check().ok
    assert not any("evaluator" in note for note in report.notes)


@pytest.mark.gpu
def test_a_layer_trains_on_a_gpu():
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    layer = nn.TransformerEncoderLayer(64, 2, 128, 0.0, batch_first=True).cuda()
    x = torch.randn(2, 32, 64, device="cuda", requires_grad=True)
    program = compiled(layer, x, target=None)
    leaves = [x, layer.linear1.weight, layer.self_attn.in_proj_weight]
    assert_same_gradients(program, layer, [x], lambda y: y.sin().mean(), leaves)
    assert program.backward.check().ok


def test_the_check_compares_the_gradient_with_eager_pytorch():
    class Skewed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x + 1

        @staticmethod
        def backward(ctx, gradient):
            return gradient * (2 if torch.compiler.is_compiling() else 3)

    report = compiled(lambda x: Skewed.apply(x), leaf(4)).backward.check()
    assert not report.ok and "torch disagrees" in str(report)


def test_rms_norm_saves_its_inputs_and_a_value_for_each_row(norm):
    assert saved(norm) == {"x": 8 * 64 * 4, "weight": 64 * 4, "scale": 8 * 4}
    assert norm.backward.saved.equals(norm.saved) and len(norm.kernels) == 1
    graph = norm.backward.graph
    assert graph.inputs == ("x", "weight", "scale", "grad_y")
    assert graph.outputs == ("grad_x", "grad_weight")
    first = rms_norm.__code__.co_firstlineno
    assert {x.origin.line - first for x in graph.nodes if x.computes} == {1, 2}
    assert graph["grad_weight"].origin.line == first + 2


def test_the_views_say_what_is_saved_and_what_is_recomputed(norm):
    (recomputed,) = norm.saved.query("not saved").itertuples()
    assert "from x and scale" in recomputed.reason
    page = norm.backward._repr_html_()
    assert "saves 3 values for the gradient: 2.34 kB, with 32 B of new memory" in page
    assert recomputed.reason in page
    views = Catalogue(norm.backward._build).first_view()
    drawing, overview = views["graph/-1/0/-1"]["svg"], views["overview"]
    assert "f32[8, 1] saved" in drawing and "f32[8, 64] recomputed" in drawing
    assert any("# scale, 32 B" in text for _, text in overview["listing"]["rows"])
    steps = [step for key in views if key.startswith("kernel/") for step in views[key]["steps"]]
    assert any(recomputed.reason in step["why"] for step in steps)
    exec(overview["recipe"], scope := {"rms_norm": rms_norm})
    assert scope["program"].kernels[0].source == norm.backward.kernels[0].source


def test_attention_saves_no_scores_and_stays_one_kernel():
    def attend(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    program = compiled(attend, *[torch.randn(1, 2, 64, 16).half()] * 3, target="h100")
    assert list(saved(program)) == ["q", "k", "v"]
    assert [kernel.kind for kernel in program.kernels] == ["attention"]


def test_a_gemm_is_saved_unless_a_checkpoint_says_otherwise(evaluator):
    def block(x, w):
        hidden = x @ w
        return functional.gelu(hidden) @ w

    arguments = leaf(4, 4), leaf(4, 4)
    assert list(saved(compiled(block, *arguments))) == ["x", "w", "hidden"]
    program = compiled(lambda x, w: checkpoint(block, x, w, use_reentrant=False), *arguments)
    assert list(saved(program)) == ["x", "w"]
    assert_same_gradients(program, block, arguments, torch.sum)


def test_what_the_gradient_tests_for_equality_is_not_recomputed():
    def largest(x, a, b):
        y = x * a + b
        return y.amax(-1)

    assert "y" in saved(compiled(largest, leaf(4, 64), leaf(64), leaf(64), precision="fast"))


def test_dropout_draws_its_mask_again_from_the_key(evaluator):
    program = compiled(nn.Dropout(), x := leaf(32, 32))
    assert saved(program) == {"random_key": 8}
    results = [program(x), program(x)]
    assert not torch.equal(*results)
    for y in results:
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], 2.0 * (y != 0))


def several(x, y, ids, power, unused):
    z = (x[ids] * y) ** power
    return {"z": z, "log": y.log(), "top": z.argmax(), "x": x, "again": z, "parts": y.split(2)}


def test_results_without_a_gradient_cost_none_and_spread_no_nan(evaluator):
    y = torch.tensor([0.0, 1, 2, 3], requires_grad=True)
    arguments = leaf(5, 4), y, torch.tensor([1, 1, 4]), 2, leaf(1)
    program = compiled(several, *arguments)
    result = program(*arguments)
    assert result["x"] is arguments[0] and result["again"] is result["z"]
    assert not result["top"].requires_grad
    for loss in (
        lambda r: r["z"].sum() + r["x"].square().sum(),
        lambda r: r["parts"][1].sum(),
        lambda r: r["log"][1:].sum() + r["parts"][0].sum(),
    ):
        leaves = [arguments[0], y, arguments[-1]]
        got, want = (
            torch.autograd.grad(loss(f(*arguments)), leaves, allow_unused=True)
            for f in (program, several)
        )
        torch.testing.assert_close(got, want, equal_nan=True)


def test_calls_may_require_other_gradients_than_the_examples(evaluator):
    program = compiled(rms_norm, leaf(2, 4), torch.randn(4))
    assert program.backward.graph.outputs == ("grad_x",)
    for arguments in [(torch.randn(2, 4), leaf(4)), (leaf(3, 4), leaf(4))]:
        assert_same_gradients(program, rms_norm, arguments, lambda y: y.exp().sum())
    assert not program(torch.randn(2, 4), torch.randn(4)).requires_grad
    for mode in (torch.no_grad, torch.inference_mode):
        x, weight = leaf(5, 4), leaf(4)
        with mode():
            torch.testing.assert_close(y := program(x, weight), rms_norm(x, weight))
            assert not y.requires_grad and compiled(rms_norm, x * 1, weight * 1).backward
        assert_same_gradients(program, rms_norm, (x, weight), torch.sum)


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(11, 8), nn.BatchNorm1d(6)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
        self.unused = nn.Linear(1, 1)

    def forward(self, ids, labels):
        logits = self.norm(self.layer(self.embedding(ids))) @ self.embedding.weight.T
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def test_a_transformer_trains_as_it_does_eagerly(evaluator):
    ours, batches = LanguageModel(), torch.randint(11, (3, 2, 3, 6))
    theirs = copy.deepcopy(ours)
    for model in (ours, theirs):
        model.layer.linear2.weight.register_hook(lambda gradient: gradient * 2)
    for model, run in (ours, compiled(ours, *batches[0])), (theirs, theirs):
        optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.1)
        for batch in batches:
            optimiser.zero_grad()
            (run(*batch) + run(*batch.flip(0))).backward()
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-5)


def test_a_parameter_may_be_frozen_and_thawed(evaluator):
    layer, x = nn.Linear(2, 2), torch.randn(3, 2)
    layer.weight.requires_grad_(False)
    program = compiled(layer, x)
    assert program.backward.graph.outputs == ("grad_input", "grad_bias")
    layer.weight.requires_grad_(True)
    layer.bias.requires_grad_(False)
    assert_same_gradients(program, layer, [x], torch.sum, [layer.weight])


def test_a_captured_parameter_and_the_old_value_of_a_written_argument():
    def scaled(x, factor):
        y = (x * factor.clone() * weight).sin()
        factor += 1
        return y * factor.clone()

    weight, x, factors = leaf(4), leaf(4), [torch.ones(4), torch.ones(4)]
    program = compiled(scaled, x.detach(), torch.ones(4))
    got, want = (
        torch.autograd.grad((f(x, factor) + f(x, factor)).sum(), (x, weight))
        for f, factor in zip((program, scaled), factors, strict=True)
    )
    torch.testing.assert_close([got, factors[0]], [want, factors[1]])


def test_a_gradient_that_cannot_be_right_is_refused(evaluator):
    frozen = torch.randn(4)
    program = compiled(lambda x: (x * x * frozen).exp(), x := leaf(4))
    with pytest.raises(fs.FusescopeError, match="cannot be differentiated again"):
        torch.autograd.grad(program(x).sum(), x, create_graph=True)
    with pytest.raises(fs.FusescopeError, match="cannot be differentiated again"):
        program.backward.with_options(backward=True)
    y = program(changed := x * 1)
    changed += 1
    with pytest.raises(fs.FusescopeError, match=r"saved x for its gradient, and it has been mod"):
        y.sum().backward()
    with pytest.raises(fs.FusescopeError, match=r"takes x of float32\[4\], not float32\[3\]"):
        program.backward(*torch.ones(len(program.backward.graph.inputs), 3))
    y = program(x)
    frozen += 1
    with pytest.raises(fs.FusescopeError, match="`captured` has changed"):
        y.sum().backward()


def accumulates(x, total):
    total += x
    return x * 2


def recounts(x, norm=nn.BatchNorm1d(2)):  # noqa: B008
    return checkpoint(lambda x: norm(x).sin(), x, use_reentrant=False)


def launches(x):
    fs.load_kernel("__global__ void twice(float* y, const float* x) { *y = 2 * *x; }")[1, 1](
        y := torch.zeros(2), x
    )
    return x + y


COMPUTED = leaf(2) * 2


@pytest.mark.parametrize(
    ("function", "examples", "options", "message"),
    [
        (np.exp, [np.ones(2)], {}, "takes its gradients from PyTorch"),
        (torch.exp, [leaf(2)], {"backward": 1}, "must be True or False"),
        (torch.exp, [leaf(2)], {"dtype": "float16"}, "does not go with backward=True"),
        (lambda x: x.argmax(), [leaf(2)], {}, "nothing to compute"),
        (lambda x: x.relu_(), [leaf(2)], {}, "in-place"),
        (accumulates, [leaf(2), torch.ones(2)], {}, "a value that has a gradient into total"),
        (recounts, [leaf(3, 2)], {}, "The backward pass writes to"),
        (launches, [leaf(2)], {"target": "h100"}, "A loaded kernel has no gradient"),
        (lambda x: x * COMPUTED, [leaf(2)], {}, "computed outside the function"),
    ],
)
def test_refusals(function, examples, options, message):
    with pytest.raises(fs.FusescopeError, match=message):
        compiled(function, *examples, **options)


def test_the_option_can_be_turned_on_and_off(norm):
    plain = norm.with_options(backward=False)
    assert plain.backward is None and plain.saved is None and plain.graph.outputs == ("y",)
    assert plain.with_options(backward=True).kernels[0].source == norm.kernels[0].source


def test_a_size_that_nothing_saved_has_reaches_the_gradient_as_an_empty_shape():
    class Named(int):
        pass

    whole = compiled(lambda x: x.sum(), leaf(3, 5))._build
    forward, rest = whole.capture.graph.nodes, whole.split.whole.nodes[1:]
    nodes = replace(forward[0], shape=(Named(3), 5)), *forward[1:], *rest
    joint = replace(whole.split.whole, nodes=nodes, outputs=("sum_x", "grad_x"))
    split = splitting.split(joint, Derivative({0: "grad_output"}, [0], {0: nodes[-1]}), None)
    assert [split.backward[name].shape for name in split.backward.inputs] == [(3, 0), ()]
    assert evaluate(split.forward, [np.ones((3, 5))])[split.saved[0]].shape == (3, 0)


SIZES = {"x": {0: "batch", 1: "length"}}


def test_one_compile_of_each_half_serves_all_sizes(evaluator, monkeypatch):
    norm = nn.RMSNorm(4)

    def two(x):
        return norm(x).flatten(0, 1)[::2].sin(), x.relu().sqrt().mean(1)

    compiles, real = [], pipeline.compile_graph
    for user in (build, pipeline):  # for fixed sizes, and for run-time ones
        monkeypatch.setattr(user, "compile_graph", lambda *x: compiles.append(x) or real(*x))
    program = compiled(two, leaf(4, 6, 4), dynamic=SIZES)
    for shape in [(3, 5, 4), (1, 1, 4), (0, 3, 4), (4, 6, 4), (2, 9, 4)]:
        x = (torch.rand(shape) + 1).requires_grad_()
        assert_same_gradients(
            program, two, [x], lambda y: y[0].sum() + y[1].sum(), [x, norm.weight]
        )
        assert_same_gradients(program, two, [leaf(*shape)], lambda y: y[0].sum())
    assert len(compiles) == 3  # the third is the gradient without the second result
    gradient = program.backward
    assert [str(size) for size in gradient.graph["grad_x"].shape] == ["batch", "length", "4"]
    assert gradient._build.compilation.sizes == {"batch": 4, "length": 6}
    assert saved(program)["x"] == 4 * 6 * 4 * 4


def test_sizes_reach_a_gradient_that_saves_nothing_and_guards_trace_again(evaluator):
    def either(x):
        return x.mean() if x.shape[1] > 3 else x.sum() * 2, x[:1] * 3

    program = compiled(either, leaf(2, 5), dynamic=SIZES)
    for shape in [(7, 4), (3, 2), (1, 3), (2, 8)]:
        assert_same_gradients(program, either, [leaf(*shape)], lambda y: y[0])
    sizes = torch.empty(2, 3, 0, dtype=torch.bool)
    with pytest.raises(fs.FusescopeError, match="is the gradient for sizes with length >= 4"):
        program.backward(sizes, torch.ones(()), None)
    with pytest.raises(fs.FusescopeError, match=r"of float32\[1, length\], not float32\[1, 4\]"):
        program.backward(sizes.new_empty(2, 6, 0), None, torch.ones(1, 4))


def test_a_gradient_is_checked_against_pytorch_at_other_sizes():
    gradient = compiled(lambda x: x.exp(), leaf(2, 5), dynamic=SIZES).backward
    report = gradient.check(fs.spec((3, 7)), fs.spec((3, 7)))
    assert report.ok and "come from evaluating the forward pass" in str(report.notes)
    assert "evaluator" not in str(report.notes)
