"""The explorer's JavaScript and CSS, each as one text."""

import base64
import functools
import graphlib
import gzip
import json
import re
from html import escape
from pathlib import Path
from string import Template
from typing import Any

STATIC = Path(__file__).with_name("static")
LARGEST_PLAIN_STATE = 1_000_000  # characters

_IMPORT = re.compile(r'^import [^;]*? from "([^"]+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export (?!default)", re.MULTILINE)


@functools.cache
def script(entry: str) -> str:
    """A module after those it imports. Widgets load from a blob, where imports cannot resolve.

    The modules end up in one scope, so their top-level names must differ.
    """
    texts: dict[Path, str] = {}
    imports: dict[Path, list[Path]] = {}
    pending = [(STATIC / entry).resolve()]
    for path in pending:
        if path not in texts:
            texts[path] = path.read_text(encoding="utf-8")
            imports[path] = [(path.parent / n).resolve() for n in _IMPORT.findall(texts[path])]
            pending += imports[path]
    order = graphlib.TopologicalSorter(imports).static_order()
    return "\n".join(_EXPORT.sub("", _IMPORT.sub("", texts[path])) for path in order)


@functools.cache
def style() -> str:
    sheets = sorted((STATIC / "styles").glob("*.css"))
    return "\n".join(sheet.read_text(encoding="utf-8") for sheet in sheets)


def page(title: str, state: dict[str, Any]) -> str:
    """The explorer over `state`, as a document that asks the network for nothing."""
    return Template((STATIC / "page.html").read_text(encoding="utf-8")).substitute(
        title=escape(title),
        style=style(),
        state=_packed(state),
        script=script("page.js"),
    )


def _packed(state: dict[str, Any]) -> str:
    """JSON that cannot end its `<script>`. A large state is one string, which `saved.js` unzips."""
    text = json.dumps(state, allow_nan=False)
    if len(text) > LARGEST_PLAIN_STATE:
        return json.dumps(base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode())
    return text.replace("<", "\\u003c")


def snapshot(widget: str, version: int, html: str) -> str:
    """`html` in the frame by which a widget's page finds its snapshot."""
    frame = Template((STATIC / "snapshot.html").read_text(encoding="utf-8"))
    return frame.substitute(widget=widget, version=version, html=html)
