"""The PTX that the simulator is given."""

import re
from dataclasses import replace

import numpy as np
import pytest

import fusescope as fs
from fusescope.errors import KernelError
from fusescope.runtime.compilers import nvrtc
from fusescope.runtime.compilers.ptx import compile_for_gpu, ptx_of
from support.kernels import kernel, launch_of

ARGUMENTS = {"x": "read", "out": "write"}


def test_it_names_the_entry_and_the_file_of_the_source():
    ptx = ptx_of(launch_of(kernel("*out = *x;"), ARGUMENTS), 90)
    assert f".entry {ptx.entry}(" in ptx.text
    assert re.search(rf'\.file\s+1 ".*{ptx.file}"', ptx.text)
    assert ".target sm_90\n" in ptx.text


def test_a_source_with_wgmma_is_compiled_for_sm_90a():
    source = kernel('asm volatile("wgmma.fence.sync.aligned;");')
    assert ".target sm_90a" in ptx_of(launch_of(source, ARGUMENTS), 90).text


def generated():
    return fs.compile(np.tanh, fs.spec(1000), target="t4")._build.plan.launches[0]


def test_a_generated_kernel_has_the_same_ptx_without_ptxas(monkeypatch, tmp_path):
    monkeypatch.setenv("FUSESCOPE_CACHE_DIR", str(tmp_path))
    launch = generated()
    ptx = ptx_of(launch, 75)
    assert not nvrtc.compile_to_ptx(launch, 75).cubin
    whole = compile_for_gpu(launch, 75)
    assert whole.cubin and (whole.ptx, whole.entry) == (ptx.text, ptx.entry)
    assert nvrtc.compile_to_ptx(launch, 75) == whole


def test_ptxas_still_judges_the_inline_ptx_of_a_generated_kernel():
    launch = generated()
    source = launch.source.removesuffix("}\n") + 'asm volatile("cp.async.wait_all;");\n}\n'
    launch = replace(launch, code=replace(launch.code, source=source))
    assert "cp.async" in ptx_of(launch, 80).text
    with pytest.raises(KernelError, match="sm_80"):
        ptx_of(launch, 75)
