"""The README and the manual as data: each page's code blocks, links and anchors."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(str(x.relative_to(ROOT)) for x in ROOT.glob("docs/**/*.md"))]


@dataclass
class Block:
    language: str
    text: str
    line: int
    excuse: str | None
    output: str | None = None


def _tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text("utf-8"))


def blocks(page):
    """A `text` block is the output of the one just before it."""
    found, tokens = [], _tokens(page)
    for before, token in itertools.pairwise(tokens):
        if token.type != "fence":
            continue
        if token.info == "text" and before.type == "fence":
            found[-1].output = token.content
        else:
            mark = re.fullmatch(r"<!-- not run: (.+) -->\n", before.content)
            found.append(Block(token.info, token.content, token.map[0] + 1, mark and mark[1]))
    return found


def inline(page, *kinds):
    return [x for token in _tokens(page) for x in token.children or () if x.type in kinds]


def links(page):
    return [x.attrs.get("href") or x.attrs["src"] for x in inline(page, "link_open", "image")]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = _tokens(page)
    titles = (tokens[k + 1].content for k, x in enumerate(tokens) if x.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
