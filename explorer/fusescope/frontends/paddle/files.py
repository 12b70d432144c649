"""Finds a model's program and weights from a file, a folder or a path prefix."""

from pathlib import Path

from fusescope.errors import LimitError, OptionError, UnsupportedError

BARE_NAMES = ("__model__", "model")
"""What Paddle 1 calls the program in a model's folder."""
BARE_WEIGHTS = ("__params__", "params")
PROGRAM_SUFFIXES = (".json", ".pdmodel")
WEIGHT_SUFFIXES = (".pdiparams", ".pdiparams.info")
JSON_MARK = '"base_code"'
LARGEST_PROGRAM = 1 << 28
"""In bytes. The weights are apart from the program, and have no limit."""

NOT_PROGRAMS = {
    ".nb": "is a Paddle-Lite model, which is not supported. Pass the model it was made from",
    ".pdparams": "is a training checkpoint, with no program. Export it with paddle.jit.save",
    ".pdopt": "is an optimiser's state, with no program. Export the model with paddle.jit.save",
}


def find_program(path: Path) -> Path:
    if path.suffix.lower() in NOT_PROGRAMS:
        raise UnsupportedError(f"{path} {NOT_PROGRAMS[path.suffix.lower()]}.")
    if path.is_file() and not path.name.endswith(WEIGHT_SUFFIXES):
        return path
    if path.is_dir():
        return _in_folder(path)
    prefix = str(path).removesuffix(".pdiparams.info").removesuffix(".pdiparams")
    for suffix in PROGRAM_SUFFIXES:
        if Path(prefix + suffix).is_file():
            return Path(prefix + suffix)
    problem = "holds only weights" if path.is_file() else "does not exist"
    raise OptionError(
        f"{path} {problem}, and there is no {prefix}.json or {prefix}.pdmodel. Pass a model's "
        "file, folder or path prefix, or printed Paddle IR."
    )


def _in_folder(folder: Path) -> Path:
    files = sorted(path for path in folder.iterdir() if path.is_file())
    found = [path for path in files if is_program_desc(path) or _is_pir_json(path)]
    if not found:
        raise OptionError(
            f"The folder {folder} holds no Paddle program (.json, .pdmodel or __model__). "
            "Pass the model's own folder or file."
        )
    if len({path.stem for path in found}) > 1:
        names = ", ".join(path.name for path in found)
        raise OptionError(f"The folder {folder} holds several programs: {names}. Pass one of them.")
    return found[0]


def is_program_desc(path: Path) -> bool:
    return path.suffix.lower() == ".pdmodel" or path.name in BARE_NAMES


def _is_pir_json(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return False
    if path.with_suffix(".pdiparams").is_file():
        return True
    with path.open("rb") as stream:
        return JSON_MARK.encode() in stream.read(4096)


def read_program(path: Path) -> bytes:
    if path.stat().st_size > LARGEST_PROGRAM:
        raise LimitError(
            f"{path} is larger than {LARGEST_PROGRAM >> 20} MiB, the limit for a program without "
            "its weights. If it is a log, pass the part that holds the program."
        )
    return path.read_bytes()


def find_weights(program: Path) -> Path | None:
    """The one file that holds all the weights, if there is one."""
    bare = BARE_WEIGHTS if program.name in BARE_NAMES else ()
    candidates = [program.with_suffix(".pdiparams"), *map(program.with_name, bare)]
    return next((path for path in candidates if path.is_file()), None)


def model_name(program: Path) -> str:
    """Exporters call nearly every file the same, and then the folder says more."""
    generic = program.stem in (*BARE_NAMES, "inference", "program")
    return (generic and program.absolute().parent.name) or program.stem
