"""Search, the source's lines, and keys that go on from the selection. No Python is needed."""

import re

import pytest
from playwright.sync_api import expect

import fusescope as fs
from browser.parts import box, caption, choose, is_in_view, line, lit, open_tab, pane, press
from views.programs import chain, compiled, with_helper

pytest_plugins = ["browser.offline"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The pages of two models of twelve layers: PyTorch's own, and one written out."""
    torch = pytest.importorskip("torch")
    from views.layer_stacks import Stack, encoder

    folder, x = tmp_path_factory.mktemp("models"), torch.zeros(2, 16, 32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fusescope.interactive.page.DETAILED_KERNELS", 0)
        patch.setattr("fusescope.interactive.page.OPENED_KERNELS", 0)
        patch.setattr("fusescope.interactive.page.PROFILED_KERNELS", 0)
        patch.setattr("fusescope.interactive.page.PARTS_OF_A_PASS", 0)
        return {
            name: fs.compile(model.eval(), x, target="h100").to_html(folder / f"{name}.html")
            for name, model in {"encoder": encoder(), "written": Stack()}.items()
        }


def find(root, text):
    open_tab(root, "Explore")
    root.get_by_label("Find an op").fill(text)
    return pane(root, "graph").get_by_role("status")


@pytest.mark.parametrize("model", ["encoder", "written"])
def test_search_matches_the_op_as_written_the_module_and_the_source(offline, models, model):
    root = offline(models[model])
    for text, count in {"gelu": 12, "softmax": 12, "layer_norm": 24}.items():
        expect(find(root, text)).to_have_text(f"1/{count}")
        expect(caption(root)).to_contain_text(re.compile(rf"from \w*{text} in layers\.0"))
        expect(lit(root, "cuda").first).to_be_attached()
    root.page.keyboard.press("Shift+Enter")
    expect(caption(root)).to_contain_text("in layers.11")
    find(root, "layers.7")
    expect(caption(root)).to_contain_text("in layers.7")
    expect(find(root, "self.norm2(x")).to_have_text("1/12")
    assert is_in_view(lit(root, "source").filter(has_text="self.norm2(x"))
    expect(find(root, "no such thing")).to_have_text("none")


@pytest.mark.parametrize(
    ("model", "first", "last"),
    [("encoder", "x = self.norm1(", "x = self.norm2("), ("written", "q, k, v =", "return x +")],
)
def test_a_source_line_stays_in_the_layer_being_read(offline, models, model, first, last):
    root = offline(models[model])
    find(root, "layers.7.norm2")
    for text in (last, first, last, "= mod(" if model == "encoder" else "x = layer(x)", first):
        line(root, "source", text).click()
        expect(caption(root)).to_contain_text(re.compile(r"in layers\.7(?!\d)"))
        expect(lit(root, "cuda").first).to_be_attached()
    kernel = root.get_by_label("Launch", exact=True)
    share = kernel.evaluate("menu => menu.selectedIndex / menu.length")
    assert 7 / 12 <= share < 8 / 12


def test_a_line_in_a_loop_stays_in_its_trip_and_describes_its_result(offline):
    root = offline(chain(30))
    choose(root, "Kernel", "layers_3")
    box(root, "x_4").click()
    line(root, "source", "z = np.tanh").click()
    expect(caption(root)).to_contain_text("z_3 = tanh(add_3)")
    expect(lit(root, "graph")).to_contain_text(["mul_3 =", "add_3 =", "z_3 ="])


def test_a_helpers_call_and_a_repeated_expression_light_their_op(offline):
    root = offline(compiled(with_helper))
    for text in ("a = squash(x)", "again ="):
        line(root, "source", text).click()
        expect(lit(root, "graph")).to_contain_text(["a = tanh(x)"])
        expect(lit(root, "cuda")).to_contain_text(["tanhf("])
    expect(caption(root)).to_contain_text("This line's value is a, computed earlier.")
    box(root, "a").hover()
    expect(lit(root, "source")).to_contain_text(["return np.tanh", "a = squash(x)", "again ="])


def test_the_arrow_keys_go_on_from_the_selection(offline, softmax_page):
    root = offline(softmax_page)
    keyboard = root.page.keyboard
    box(root, "sub").click()
    keyboard.press("ArrowDown")
    keyboard.press("ArrowDown")
    expect(lit(root, "graph")).to_contain_text(["e = exp(sub)"])

    box(root, "sub").click()
    keyboard.press("ArrowRight")
    expect(caption(root)).to_contain_text("e = exp(sub)")

    box(root, "sub").click()
    pane(root, "cuda").locator(".fs-code").focus()
    keyboard.press("ArrowDown")
    expect(lit(root, "cuda")).to_contain_text(["expf(sub)"])
    pane(root, "source").locator(".fs-code").focus()
    keyboard.press("ArrowDown")
    expect(lit(root, "source")).to_contain_text(["return"])
    pane(root, "graph").locator(".fs-graph").focus()
    keyboard.press("ArrowUp")
    expect(caption(root)).to_contain_text("e→sum_e")


def test_a_new_page_takes_keys_before_any_click(offline, softmax_page):
    root = offline(softmax_page)
    root.page.keyboard.press("ArrowRight")
    expect(root.locator(".fs-count")).to_contain_text("1 of")


def test_slash_searches_with_the_graph_put_away(offline, softmax_page):
    root = offline(softmax_page)
    press(root, "Graph")
    root.page.keyboard.press("/")
    root.page.keyboard.type("sum_e")
    expect(lit(root, "graph")).to_contain_text(["sum_e ="])
