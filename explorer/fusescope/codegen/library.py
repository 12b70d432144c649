"""The device helpers, and the ones among them that a piece of source needs.

A helper is a section of a file in `helpers/` that starts with a line `//: name`.
"""

import re
from functools import cache
from pathlib import Path

_HEADER_OF = {
    **dict.fromkeys(("__half", "__half2float", "__float2half"), "cuda_fp16.h"),
    **dict.fromkeys(("__nv_bfloat16", "__bfloat162float", "__float2bfloat16"), "cuda_bf16.h"),
    "__pipeline_commit": "cuda_pipeline_primitives.h",
    "nvcuda": "mma.h",
}


@cache
def helpers() -> dict[str, str]:
    found: dict[str, str] = {}
    for file in sorted(Path(__file__).with_name("helpers").iterdir()):
        _, *parts = re.split(r"^//: (\w+)\n", file.read_text(encoding="utf-8"), flags=re.MULTILINE)
        found |= {name: text.strip() for name, text in zip(parts[::2], parts[1::2], strict=True)}
    return found


def identifiers_in(code: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\b[A-Za-z_]\w*", re.sub(r"//.*", "", code))))


@cache
def _with_dependencies(name: str) -> tuple[str, ...]:
    used = [word for word in identifiers_in(helpers()[name]) if word in helpers() and word != name]
    return (*(each for word in used for each in _with_dependencies(word)), name)


def helpers_for(code: str) -> list[str]:
    """The names of the helpers that `code` uses, each after those that it uses itself."""
    used = (word for word in identifiers_in(code) if word in helpers())
    return list(dict.fromkeys(each for word in used for each in _with_dependencies(word)))


def headers_for(code: str) -> list[str]:
    return sorted({_HEADER_OF[word] for word in identifiers_in(code) if word in _HEADER_OF})
