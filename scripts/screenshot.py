"""Takes the README's screenshot of the explorer in a real JupyterLab.

Needs the `test` and `cuda13` extras, Chromium and a C++ compiler: python scripts/screenshot.py
"""

import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

ROOT = Path(__file__).resolve().parents[1]
PICTURE = ROOT / "docs" / "images" / "explorer.png"
CELL = """import numpy as np
import fusescope as fs

def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)

x = np.random.default_rng(0).standard_normal((4096, 1024), dtype=np.float32)
fs.explore(softmax, x, target="h100")"""


def main() -> None:
    sys.path.insert(0, str(ROOT / "tests"))
    from browser.lab import Notebook, chromium, server

    with (
        tempfile.TemporaryDirectory() as name,
        server(Path(name)) as address,
        chromium() as browser,
    ):
        page = browser.new_page(viewport={"width": 1400, "height": 1100}, device_scale_factor=1.5)
        root = Notebook(page, address, Path(name)).run(CELL)
        root.get_by_role("button", name="SASS").click()
        expect(root.locator("[data-pane=sass]")).to_contain_text("MUFU.EX2")
        expect(root.locator(".fs-resources")).to_contain_text("registers")
        expect(root.locator(".fs-totals")).to_contain_text("Check passed")
        root.locator("[data-box]", has_text="sub = sub").hover()
        root.screenshot(path=PICTURE)
    print(PICTURE.relative_to(ROOT))


if __name__ == "__main__":
    main()
