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


def preamble_for(code: str) -> list[str]:
    """The includes that `code` needs, then its helpers, each after those that it uses itself."""
    words = identifiers_in(code)
    used = (each for word in words if word in helpers() for each in _with_dependencies(word))
    blocks = [helpers()[name] for name in dict.fromkeys(used)]
    headers = _headers_for(words).union(*map(_headers_of_helper, blocks))
    includes = "\n".join(f"#include <{header}>" for header in sorted(headers))
    return [includes, *blocks] if includes else blocks


def _headers_for(words: list[str]) -> frozenset[str]:
    return frozenset(_HEADER_OF[word] for word in words if word in _HEADER_OF)


@cache
def _headers_of_helper(text: str) -> frozenset[str]:
    return _headers_for(identifiers_in(text))
