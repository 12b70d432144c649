"""Exports with a gradient, and the way to run that never waits, on the stand-in GPU."""

import json

import numpy as np
import pytest
import torch

import fusescope as fs


class Layer(torch.nn.Module):
    """An index, a parameter, a value for each row to save, and a result that has no gradient."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.linspace(1, 2, 8))

    def forward(self, x, ids, shift):
        y = torch.nn.functional.rms_norm(x + shift, [8], None, 1e-6)
        return y * self.weight, shift[ids]


def examples():
    x = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))
    return x.requires_grad_(), torch.tensor([1, 7]), torch.linspace(0, 1, 8)


@pytest.fixture(scope="module")
def program():
    return fs.compile(Layer(), *examples(), target="h100", backward=True)


def test_the_torch_op_trains_eagerly_and_compiled(
    program, stand_in, imported, monkeypatch, tmp_path, capsys
):
    import cupy

    program.export(tmp_path, "torch")
    kernels = imported(tmp_path / "kernels.py")
    layer, (x, ids, shift) = Layer(), examples()

    def gradients(run):
        y, picked = run(x, ids, shift, layer.weight)
        assert not picked.requires_grad
        return y, *torch.autograd.grad(y.T.sin().sum() + y.sum(), (x, layer.weight))

    want = gradients(lambda *arguments: layer(*arguments[:3]))
    for run in (kernels.run, lambda *arrays: kernels.enqueue(*arrays)[0]):
        torch.testing.assert_close(gradients(run), want)
        compiled = torch.compile(run, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(gradients(compiled), want)

    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "item", lambda self: stand_in.wait() or self.tolist())
        stand_in.calls.clear()
        (y, _), status = kernels.enqueue(x, ids + 1, shift, layer.weight)
        y.sum().backward()
        assert "wait" not in stand_in.calls
        with pytest.raises(IndexError, match="between -8 and 7"):
            kernels.raise_for(status)
        assert stand_in.calls.count("wait") == 1

    with pytest.raises(
        ValueError, match=r"shift requires a gradient, and \w+ was exported without"
    ):
        kernels.run(x, ids, shift.clone().requires_grad_(), layer.weight)
    with pytest.raises(RuntimeError, match="cannot be differentiated again"):
        torch.autograd.grad(kernels.run(x, ids, shift, layer.weight)[0].sum(), x, create_graph=True)

    monkeypatch.setattr(torch.cuda, "Event", cupy.cuda.Event)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "the emulator")
    check = imported(tmp_path / "check.py")
    assert check.main() == 0
    assert "grad_x: 0 of 32 sampled values are wrong" in capsys.readouterr().out
    launched = kernels.backward._launched
    kernels.backward._launched = lambda arrays, *more, **waits: launched(
        [*arrays[:-1], arrays[-1] * 1.001], *more, **waits
    )
    assert check.main() == 1


def test_the_cupy_module_can_be_captured_and_its_gradient_chained(
    program, stand_in, imported, tmp_path
):
    import cupy

    program.export(tmp_path, "cupy")
    kernels, backward = (imported(tmp_path / each / "kernels.py") for each in ("", "backward"))
    layer, (x, ids, shift) = Layer(), examples()
    arrays = [cupy.asarray(each.detach().numpy()) for each in (x, ids, shift, layer.weight)]
    outputs = kernels.compute(arrays)
    assert stand_in.calls.count("wait") == 1

    named = {
        each.name: x
        for each, x in zip(kernels.INPUTS + kernels.OUTPUTS, arrays + outputs, strict=True)
    }
    saved = [named[each.name] for each in backward.INPUTS[:-1]]
    gradients = backward.run(*saved, cupy.asarray(np.ones((4, 8), np.float32)))
    want = torch.autograd.grad(layer(x, ids, shift)[0].sum(), (x, layer.weight))
    torch.testing.assert_close([torch.tensor(cupy.asnumpy(x)) for x in gradients], list(want))
    assert "| `grad_x` | its result, the gradient of `x` |" in (tmp_path / "README.md").read_text()

    stand_in.capturing, stand_in.capture_mode = stand_in.stream, 2  # relaxed, as CuPy begins one
    used = stand_in.used_bytes
    status = kernels.enqueue(*arrays)[1]
    assert stand_in.used_bytes - used >= sum(x.nbytes for x in outputs)
    with pytest.raises(RuntimeError, match="a wait during a capture"):
        kernels.run(*arrays)
    stand_in.capturing = None
    kernels.raise_for(status)


def test_exporting_without_the_gradient_removes_it(program, tmp_path):
    program.export(tmp_path)
    assert "layer_backward_enqueue(" in (tmp_path / "backward/layer_backward_kernels.h").read_text()
    assert "backward/check.cu" in json.loads((tmp_path / ".exported.json").read_text())
    program.with_options(backward=False).export(tmp_path)
    assert not [path for path in (tmp_path / "backward").rglob("*") if path.is_file()]


def test_a_large_gradient_is_checked_where_that_is_little_work(tmp_path):
    x = torch.empty(8192, 4096, device="meta")
    fs.compile(torch.nn.RMSNorm(4096), x, target="h100", backward=True).export(tmp_path, "torch")
    assert (tmp_path / "data/gradient_bounds_0.bin").stat().st_size > 0
