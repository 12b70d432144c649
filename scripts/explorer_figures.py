"""Measures how soon a model's explorer opens, and the size and opening time of its page.

Needs the `test` and `cuda13` extras, `transformers`, Chromium and a C++ compiler. It downloads a
config and MiniLM: python scripts/explorer_figures.py

Processor time is summed over the notebook's kernel, the server and the browser, so it does not
depend on what else the machine is doing.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from huggingface_hub import hf_hub_download

import fusescope as fs

SMOL = """import torch
from transformers import AutoConfig, LlamaForCausalLM

config = AutoConfig.from_pretrained("HuggingFaceTB/SmolLM2-135M", use_cache=False)
with torch.device("meta"):
    model, ids = LlamaForCausalLM(config).bfloat16().eval(), torch.zeros(1, 512).long()
program = fs.compile(model, ids, target="h100")"""
QUIET = (
    "import warnings, os; warnings.simplefilter('ignore'); os.environ['HF_HUB_VERBOSITY'] = 'error'"
)
RANKING = ".fs-ranking tbody tr"


def processor_seconds() -> float:
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


@contextmanager
def timed(what: str) -> Iterator[None]:
    used, start = processor_seconds(), time.monotonic()
    yield
    elapsed, used = time.monotonic() - start, processor_seconds() - used
    print(f"{what}: {used:.1f} s of processor time, {elapsed:.1f} s elapsed", flush=True)


def main() -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    from browser.lab import PREAMBLE, Notebook, chromium, server

    ids = np.ones((1, 128), "int64")
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        path = fs.compile(minilm, ids, ids, 0 * ids, target="h100").to_html(Path(name, "page.html"))
        page = browser.new_page(viewport={"width": 1400, "height": 1100})
        with timed(f"MiniLM's page of {path.stat().st_size / 1e6:.1f} MB opens"):
            page.goto(path.as_uri())
            page.locator(RANKING).first.wait_for()

        with server(Path(name)) as address:
            notebook = Notebook(page, address, Path(name))
            notebook.run("\n".join([QUIET, PREAMBLE, SMOL]))
            with timed("SmolLM2's explorer opens"):
                notebook.run("fs.explore(program)").locator(RANKING).first.wait_for()


if __name__ == "__main__":
    main()
