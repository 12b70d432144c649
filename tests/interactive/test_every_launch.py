"""A change to all the launches of a kernel, and a page that holds each kernel once."""

import json

import pytest
import torch

import fusescope as fs
from fusescope.interactive import changes, page
from fusescope.views import repeats
from fusescope.views.catalogue import Catalogue
from fusescope.views.recipe import recipe
from fusescope_widgets import assets
from interactive.page import Page, state_of
from views.models import LAYERS, Tower, rows, tower

LINEARS = [f"tower_{k}" for k in range(4, 2 * LAYERS + 1, 2)]


@pytest.fixture(scope="module")
def model():
    return tower()


def retyped(build, kernel, old, new, **details):
    """The details of an edit, as the page sends them."""
    (launch,) = (each for each in build.plan.launches if each.name == kernel)
    assert old in launch.source
    geometry = {"grid": str(launch.grid), "block": str(launch.block)}
    return {"kernel": kernel, "source": launch.source.replace(old, new), **geometry, **details}


def test_a_schedule_goes_to_every_launch_or_to_one(model):
    build, label = changes.schedule(model._build, "tower_6", "stages", 3, every=True)
    assert build.options.schedule == {name: {"stages": 3} for name in LINEARS}
    assert label == "tower_6 and 10 like it: stages=3"
    assert not changes.schedule(build, "tower_8", "stages", None, every=True)[0].options.schedule
    alone, _ = changes.schedule(model._build, "tower_6", "stages", 3)
    assert list(alone.options.schedule) == ["tower_6"]


def test_a_cut_goes_to_the_same_op_of_every_launch_and_is_rejoined_there(model):
    build, _ = changes.cut(model._build, "tanh_3", every=True)
    assert set(build.options.cuts) == {f"tanh_{k}" for k in range(1, LAYERS)}
    assert changes.cut(build, "tanh_5", every=True)[0].options.cuts == ()


def test_an_edit_of_every_launch_computes_the_edited_model_and_is_written_once():
    module = Tower(3).eval()
    build = fs.compile(module, rows(), target="cpu", matmul="generated")._build
    kernel = next(x.name for x in build.plan.launches[::-1] if "tanh" in x.source)
    details = retyped(build, kernel, "= tanh", "= 0.5f * tanh", every=True)
    build, _ = changes.edit(build, **details)
    assert len(build.edits) == 2  # the first layer is fused with the stem
    assert any(
        len(each) == 2 and build.plan.launches[each[0]].edited for each in repeats.alike(build.plan)
    )
    assert changes.edit(build, **details) == (build, "")

    x = module.stem(rows())
    for k, layer in enumerate(module.layers):
        scale = 0.5 if k else 1
        x = x + scale * torch.tanh(layer.linear(layer.norm(x)))
    torch.testing.assert_close(fs.Program(build)(rows()), x.detach(), atol=1e-4, rtol=1e-4)

    text, names = recipe(build), {"fs": fs, "tower": module}
    assert text.count("0.5f * tanh") == 1
    exec(text, names)
    again = names["program"]._build.plan.launches
    assert [each.source for each in again] == [each.source for each in build.plan.launches]
    assert not changes.revert(build, kernel, every=True)[0].edits


def test_an_edit_of_every_launch_asks_before_it_replaces_another_edit(model):
    explorer = Page(model)

    def edit(kernel, old, new, **details):
        return explorer.ask(
            "edit", **retyped(explorer.widget._now.build, kernel, old, new, **details)
        )

    assert edit("tower_8", "tanhf", "sinf") == {}
    assert "rewrite tower_8" in edit("tower_4", "tanhf", "cosf", every=True)["error"]
    assert edit("tower_4", "tanhf", "cosf", every=True, discard=True) == {}
    assert edit("tower_6", "cosf", "expf", every=True) == {}
    edited = [each.name for each in explorer.widget.program.kernels if "= expf(add" in each.source]
    assert edited == LINEARS
    assert explorer.widget._jobs["jobs"] == {}  # a model is checked only on request
    refusal = explorer.ask("option", name="precision", value="fast")["error"]
    assert "and 7 more, which you have edited" in refusal


def test_a_models_page_holds_each_kernel_once_and_zips_a_large_state(model, monkeypatch):
    for name in ("DETAILED_KERNELS", "OPENED_KERNELS", "PROFILED_KERNELS", "PARTS_OF_A_PASS"):
        monkeypatch.setattr(page, name, 0)
    monkeypatch.setattr(assets, "LARGEST_PLAIN_STATE", 1000)
    html = page.page_html(model._build)
    views = state_of(html)["views"]
    whole = [key for key, view in views.items() if key.startswith("kernel/") and "like" not in view]
    layouts = {(x.code.digest, x.code.outline.layout) for x in model._build.plan.launches}
    assert len(whole) == len(layouts) < len(model.kernels) / 3 and "tower_24" not in html
    own = Catalogue(model._build).answer("kernel/24")
    assert len(json.dumps(views["kernel/24"])) < len(json.dumps(own)) / 3
