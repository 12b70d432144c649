"""What the manual points at exists, and it lists what the product has."""

import re
from dataclasses import fields
from pathlib import Path
from typing import get_args

import pytest

import fusescope as fs
from fusescope.options import Options
from fusescope.passes import PASSES
from fusescope.runtime.faults import FindingKind
from fusescope.targets import TARGETS
from support.manual import PAGES, ROOT, anchors, blocks, inline, links

PACKAGE = ROOT / "explorer/fusescope"


def code_words(page):
    return {word for x in inline(page, "code_inline") for word in re.findall(r"\w+", x.content)}


@pytest.mark.parametrize("page", PAGES)
def test_its_links_and_anchors_resolve(page):
    for link in links(page):
        file, _, anchor = link.partition("#")
        path = (ROOT / page).parent / (file or Path(page).name)
        assert path.exists(), link
        assert not anchor or anchor in anchors(path), link


def test_the_readme_lists_every_page():
    assert set(PAGES) - set(links("README.md")) == {"README.md"}


@pytest.mark.parametrize("page", PAGES)
def test_the_paths_that_it_names_exist(page):
    text = " ".join(x.content for x in inline(page, "code_inline"))
    text += "".join(f" {block.text}" for block in blocks(page))
    paths = re.findall(r"\b(?:tests|conformance|scripts)/[\w./]*", text)
    if page == "docs/architecture.md":
        paths += re.findall(r"`([\w./]+(?:/|\.(?:py|h|cuh)))`", (ROOT / page).read_text())
    assert not [x for x in paths if not (ROOT / x).exists() and not (PACKAGE / x).exists()]


def test_the_pages_that_the_source_names_exist():
    named = {x for f in PACKAGE.rglob("*.py") for x in re.findall(r"docs/\S+?\.md", f.read_text())}
    assert named and named <= set(PAGES)


def test_the_api_page_has_every_public_name():
    members = [x for each in (fs.Program, fs.Kernel) for x in vars(each) if x[0] != "_"]
    names = {*fs.__all__, *members, *TARGETS, *(option.name for option in fields(Options))}
    assert names - code_words("docs/use.md") == {"Program", "Kernel"}  # those are headings


def test_the_page_on_checking_has_every_kind_of_finding():
    assert set(get_args(FindingKind)) <= code_words("docs/checking.md")


def test_the_architecture_has_every_pass_in_order_and_every_folder():
    page = (ROOT / "docs/architecture.md").read_text()
    assert re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE) == list(PASSES)
    folders = [x.parent.name for x in PACKAGE.glob("*/__init__.py")]
    assert not [name for name in folders if f"`{name}/`" not in page]
