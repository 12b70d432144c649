import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import fusescope as fs
from support.launches import step, whole_numbers

STAND_INS = Path(__file__).with_name("stand_ins")
WARNINGS = ["-Wall", "-Wextra", "-Werror"]


def run(command, folder, environment=None, status=0):
    result = subprocess.run(
        list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def built(whole_model, driver, toolkit, tmp_path_factory):
    """The whole model, built by CMake and nvcc with warnings as errors."""
    folder = tmp_path_factory.mktemp("cuda") / "an export"
    whole_model[0].export(folder)
    options = [
        "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON",
        f"-DCMAKE_CUDA_FLAGS=-Xcompiler={','.join(WARNINGS)} -I{STAND_INS}",
        "-DCMAKE_CUDA_RUNTIME_LIBRARY=Shared",
        f"-DCUDA_cublas_LIBRARY={driver.library}",
        f"-DCUDA_cublasLt_LIBRARY={driver.library}",
    ]
    run(["cmake", "-B", "build", *options], folder, toolkit)
    return folder, run(["cmake", "--build", "build", "--verbose"], folder, toolkit)


def emulated(driver, program, folder):
    libraries = Path(driver.include[1]).with_name("lib")
    loaded = {"LD_PRELOAD": str(driver.library), "LD_LIBRARY_PATH": str(libraries)}
    return driver.environment(program, folder) | loaded


def test_the_program_that_nvcc_builds_passes_its_check(built, whole_model, driver):
    folder, _ = built
    assert "library" in {kernel.kind for kernel in whole_model[0].kernels}
    printed = run(["build/model_check"], folder, emulated(driver, whole_model[0], folder))
    assert "0 of 35 sampled values are wrong" in printed
    assert "0 of 120 sampled values are wrong" in printed
    assert printed.endswith("PASSED\n")


def test_loaded_kernels_are_built_in_as_they_were_compiled(loaded, driver, toolkit, tmp_path):
    paths = loaded.export(folder := tmp_path / "out")
    assert [x.name for x in paths if x.suffix == ".cubin"] == ["total_0.cubin", "total_2.cubin"]
    assert (folder / "prebuilt/total_0.source.cu").read_text() == loaded.kernels[0].source
    options = ["-DCMAKE_COMPILE_WARNING_AS_ERROR=ON", "-DCMAKE_CUDA_RUNTIME_LIBRARY=Shared"]
    run(["cmake", "-B", "build", *options], folder, toolkit)
    run(["cmake", "--build", "build"], folder, toolkit)
    printed = run(["build/total_check"], folder, emulated(driver, loaded, folder))
    assert "0 of 1 sampled values are wrong" in printed and printed.endswith("PASSED\n")


def test_every_kernel_is_the_text_shown_and_is_compiled_with_its_flags(built, whole_model):
    folder, log = built
    for kernel in whole_model[0].kernels:
        if kernel.source is not None:
            assert (folder / f"src/{kernel.name}.cu").read_text() == kernel.source
            (command,) = [x for x in log.splitlines() if "nvcc" in x and f"{kernel.name}.cu" in x]
            assert {x for x in kernel.flags if "architecture" not in x} <= set(command.split())
            assert "sm_90" in command


def test_the_check_fails_when_a_kernel_is_wrong(built, whole_model, driver, tmp_path):
    program = whole_model[0]
    (kernel,) = [k for k in program.kernels if "tanhf(" in (k.source or "")]
    wrong = program.edit(kernel.name, kernel.source.replace("tanhf(", "0.999f * tanhf("))
    wrong.export(tmp_path / "wrong")
    environment = emulated(driver, wrong, tmp_path / "wrong")
    printed = run(["build/model_check"], built[0], environment, status=1)
    assert "not between" in printed and printed.endswith("FAILED\n")


def test_the_check_says_where_it_looked_for_its_data(built, whole_model, driver, tmp_path):
    environment = emulated(driver, whole_model[0], built[0])
    printed = run([built[0] / "build/model_check"], tmp_path, environment, status=2)
    assert "data/input_0.bin" in printed


def test_the_launcher_serves_c_and_refuses_bad_pointers_and_indices(driver, toolkit, tmp_path):
    def lookup(table, ids):
        return table[ids]

    folder = tmp_path / "lookup"
    program = fs.compile(lookup, fs.spec((8, 4)), fs.spec(4, "int32"), target="t4")
    program.export(folder)
    sources = ["launcher.cu", "src/lookup_0.cu"]
    run(["gcc", "-c", *WARNINGS, *driver.include, "-I.", STAND_INS / "misuse.c"], folder)
    link = ["nvcc", "--cudart=shared", "-arch=sm_75", *sources, "misuse.o", "-o", "misuse"]
    run(link, folder, toolkit)
    environment = emulated(driver, program, folder)
    said = dict(line.split(": ", 1) for line in run(["./misuse"], folder, environment).splitlines())
    assert said["right"] == "no error"
    assert "test_cuda.py" in said["index"] and "between -8 and 7" in said["index"]
    assert said["null"] == said["misaligned"] == "A pointer is null, or not aligned to 16 bytes."
    assert "current device" in said["host"]
    assert "overlaps" in said["overlap"]
    assert said["enqueued"] == said["enqueued without a code"] == "no error"
    assert (said["enqueued index"], said["enqueued right"]) == (said["index"], "no error")
    assert said["waits"] == "2, then 0"


def built_with(main, program, driver, toolkit, folder):
    sources = ["launcher.cu", *(f"src/{kernel.name}.cu" for kernel in program.kernels)]
    options = ["--cudart=shared", "-arch=sm_75", "--Werror=all-warnings", "-std=c++17"]
    run(["nvcc", *options, *sources, main, "-o", "main"], folder, toolkit)
    return run(["./main"], folder, emulated(driver, program, folder))


def test_the_launcher_passes_scalars_and_copies_what_is_updated(
    launches, driver, toolkit, tmp_path
):
    launches[0].export(folder := tmp_path / "launches")
    printed = built_with("check.cu", launches[0], driver, toolkit, folder)
    assert "0 of 11 sampled" in printed and printed.count("0 of 100 sampled") == 3
    assert printed.endswith("PASSED\n")


def test_an_updated_argument_may_be_its_own_output(driver, toolkit, tmp_path):
    program = fs.compile(step, *whole_numbers(), target="t4")
    program.export(folder := tmp_path / "step")
    run(["gcc", "-c", *WARNINGS, *driver.include, "-I.", STAND_INS / "in_place.c"], folder)
    assert built_with("in_place.o", program, driver, toolkit, folder) == "0 1 9 4\n"


def test_a_launcher_without_indices_never_waits(tmp_path):
    fs.compile(lambda x: x - x.sum(axis=0), fs.spec((64, 64)), target="h100").export(tmp_path)
    assert "Synchronize" not in (tmp_path / "launcher.cu").read_text()


def f(stream, workspace, int32_t, NULL, σ, f_0, status):
    return (stream + workspace + int32_t + NULL + σ + f_0)[status] > 0


def named_oddly(x):
    return x[x.argmax()]


named_oddly.__name__ = '*/ "; 名 ${x}'
named_oddly.__code__ = named_oddly.__code__.replace(co_filename='a "b" \\ ??/ é.py')


@pytest.mark.parametrize(
    ("function", "examples"),
    [
        (f, [fs.spec(3, "uint8")] * 7),
        (named_oddly, [fs.spec(9, "float64")]),
        (lambda x: x + 1, [fs.spec((0, 3))]),
        (lambda: np.arange(3), []),
    ],
    ids=["names that C has a claim on", "text that would end a string", "no launch", "no input"],
)
def test_odd_programs_give_clean_c(function, examples, driver, tmp_path):
    fs.compile(function, *examples, target="h100").export(tmp_path)
    compiler = ["g++", "-std=c++17", "-fsyntax-only", *WARNINGS, *driver.include]
    printed = run([*compiler, "-include", "unistd.h", "-xc++", "launcher.cu", "check.cu"], tmp_path)
    assert printed == ""


@pytest.mark.gpu
def test_the_readme_command_passes_on_a_gpu(whole_model, tmp_path):
    if not (shutil.which("nvcc") and shutil.which("cmake")):
        pytest.skip("needs CMake and the machine's own CUDA toolkit, which suits its driver")
    whole_model[0].with_options(target=None).export(tmp_path)
    command = (tmp_path / "README.md").read_text().split("```sh\n")[1].split("\n")[0]
    assert run(["sh", "-c", command], tmp_path).endswith("PASSED\n")
