"""Takes the manual's screenshots of the explorer in a real JupyterLab.

Needs the `test` and `cuda13` extras, Chromium and a C++ compiler: python scripts/screenshot.py
"""

import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

ROOT = Path(__file__).resolve().parents[1]
IMAGES = ROOT / "docs" / "images"
CELL = """import numpy as np
import fusescope as fs

def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)

x = np.random.default_rng(0).standard_normal((4096, 1024), dtype=np.float32)
fs.explore(softmax, x, target="h100")"""
TRANSPOSE = """from views.transposes import TILED

transpose = fs.load_kernel(TILED)

def transposed(x):
    out = np.empty_like(x)
    transpose[(128, 128), (32, 8)](out, x, 4096)
    return out

fs.explore(transposed, fs.spec((4096, 4096)), target="h100")"""
SIZES = """def rms_norm(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight

dynamic = {"x": {0: "rows", 1: "width"}, "weight": {0: "width"}}
fs.explore(rms_norm, fs.spec((4096, 1024)), fs.spec(1024), dynamic=dynamic, target="h100")"""
MODEL = """from fusescope.examples.language_model import Architecture, on_meta

model, ids = on_meta(Architecture(), tokens=1024)
fs.explore(model, ids, target="h100", precision="fast")"""


def main() -> None:
    sys.path.insert(0, str(ROOT / "tests"))
    from browser.lab import PREAMBLE, Notebook, chromium, server

    with (
        tempfile.TemporaryDirectory() as name,
        server(Path(name)) as address,
        chromium() as browser,
    ):
        page = browser.new_page(viewport={"width": 1400, "height": 1100}, device_scale_factor=1.5)
        notebook = Notebook(page, address, Path(name))
        root = notebook.run(CELL)
        root.get_by_role("button", name="SASS").click()
        expect(root.locator("[data-pane=sass]")).to_contain_text("MUFU.EX2")
        expect(root.locator(".fs-resources")).to_contain_text("registers")
        expect(root.locator(".fs-totals")).to_contain_text("Check passed")
        expect(root.locator(".fs-estimate")).to_contain_text("≈")
        root.get_by_label("Counter").select_option(label="Instructions")
        root.locator("[data-pane=cuda] .fs-line", has_text="store(&out").click()
        expect(root.locator(".fs-request")).to_be_visible()
        root.screenshot(path=IMAGES / "explorer.png")

        notebook.run(PREAMBLE)
        root = notebook.run(TRANSPOSE)
        expect(root.locator(".fs-estimate")).to_contain_text("≈")
        expect(root.locator(".fs-advice")).to_be_visible()
        root.locator("[data-pane=cuda] .fs-line", has_text="out[").click()
        root.screenshot(path=IMAGES / "profile.png")

        root = notebook.run(SIZES)
        expect(root.locator(".fs-estimate")).to_contain_text("≈")
        root.get_by_label("width", exact=True).fill("1537")
        page.keyboard.press("Enter")
        root.get_by_role("button", name="general variant").click()
        expect(root.locator(".fs-estimate")).to_contain_text("→")
        expect(root.locator(".fs-resources")).to_contain_text("registers")
        root.evaluate("root => (root.style.height = '530px')")
        root.screenshot(path=IMAGES / "sizes.png")

        root = notebook.run(MODEL)
        expect(root.locator(".fs-legend")).to_contain_text("Bound by")
        expect(root.locator(".fs-dossier")).to_contain_text("Unfused edges")
        page.mouse.move(0, 0)
        root.screenshot(path=IMAGES / "model.png")
    print(IMAGES.relative_to(ROOT))


if __name__ == "__main__":
    main()
