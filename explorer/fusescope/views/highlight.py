"""Source text as one piece of escaped HTML for each line."""

import functools
import html
from collections.abc import Sequence
from typing import Any, ClassVar

from pygments.lexer import Lexer, RegexLexer
from pygments.lexers.c_like import CudaLexer
from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, String, Text, Token, is_token_subtype


class _AssemblyLexer(RegexLexer):
    """Enough of PTX and SASS to tell an instruction from its operands."""

    tokens: ClassVar = {
        "root": [
            (r"//.*|/\*.*?\*/", Comment),
            (r"[$.]?\w+:$", Name.Function),
            (r"@!?%?\w+", Keyword.Type),
            (r"\.\w+", Keyword.Type),
            (r"[A-Za-z][\w.:]*", Keyword, "operands"),
            (r"\s+|.", Text),
        ],
        "operands": [
            (r"\n", Text, "#pop"),
            (r"(0[xfd][0-9A-Fa-f]+|\d[\d.e+-]*)\b", Number),
            (r"[%$\w.]+|.", Text),
        ],
    }


_LEXERS: dict[str, type[Lexer]] = {
    "cuda": CudaLexer,
    "python": PythonLexer,
    "assembly": _AssemblyLexer,
}
_CLASSES = (
    (Comment, "fs-comment"),
    (Keyword.Type, "fs-type"),
    (Keyword, "fs-keyword"),
    (Token.Operator.Word, "fs-keyword"),
    (Name.Builtin, "fs-type"),
    (Name.Function, "fs-function"),
    (Number, "fs-number"),
    (String, "fs-string"),
)


@functools.cache
def _class_of(token: Any) -> str | None:
    return next((name for kind, name in _CLASSES if is_token_subtype(token, kind)), None)


@functools.lru_cache(maxsize=32)
def highlighted(text: str, language: str) -> Sequence[str]:
    """Only a line feed ends a line, as for the steps' line numbers."""
    lines = [""]
    tokens = _LEXERS[language]().get_tokens_unprocessed(text.removesuffix("\n") + "\n")
    for _, token, value in tokens:
        name = _class_of(token)
        for k, part in enumerate(html.escape(value, quote=False).split("\n")):
            if k:
                lines.append("")
            lines[-1] += f'<span class="{name}">{part}</span>' if name and part else part
    return tuple(lines[:-1])
