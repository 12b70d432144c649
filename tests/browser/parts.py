"""Ways to the parts of an explorer."""

import re
from pathlib import Path
from xml.etree import ElementTree

from playwright.sync_api import expect


def press(root, name):
    root.get_by_role("button", name=name, exact=True).click()


def open_tab(root, name):
    root.get_by_role("tab", name=name).click()


def choose(root, label, option):
    """By its text, or by its value: a kernel's is its name."""
    root.get_by_label(label, exact=True).select_option(option)


def pane(root, name):
    return root.locator(f"[data-pane={name}]")


def line(root, name, text):
    return pane(root, name).locator(".fs-line", has_text=text).first


def lit(root, name):
    return pane(root, name).locator("g.fs-lit" if name == "graph" else ".fs-line.fs-lit")


def box(root, name):
    return root.locator("[data-box]", has_text=re.compile(f"^{re.escape(name)} = ")).first


def caption(root):
    return root.locator(".fs-caption")


def totals(root):
    return root.locator(".fs-totals")


def place_of(element):
    """A result that arrives may draw the element anew, between finding and measuring it."""
    return next(filter(None, (element.bounding_box() for _ in range(100))))


def edge_between(root, producer, consumer):
    """Puts the pointer on the edge between two ops that are drawn one above the other."""
    top, bottom = (place_of(box(root, name).locator("rect")) for name in (producer, consumer))
    x = (top["x"] + top["width"] / 2 + bottom["x"] + bottom["width"] / 2) / 2
    root.page.mouse.move(x, (top["y"] + top["height"] + bottom["y"]) / 2)


def is_in_view(element):
    """Whether it lies in the visible part of its pane."""
    return element.evaluate(
        """element => {
            const own = element.getBoundingClientRect();
            const port = element.closest(".fs-scroll").getBoundingClientRect();
            return own.top >= port.top - 1 && own.bottom <= port.bottom + 1;
        }"""
    )


def downloaded(root, name):
    with root.page.expect_download() as download:
        press(root, name)
    return Path(download.value.path())


def ops_drawn(root):
    """How many different ops the downloaded SVG has."""
    open_tab(root, "Export")
    name = root.get_by_role("button", name=".svg").inner_text()
    texts = ElementTree.parse(downloaded(root, name)).getroot().itertext()
    return len({text.partition(" = ")[0] for text in texts if " = " in text})


def clipboard(root):
    return root.page.evaluate("navigator.clipboard.readText()")


def editor(root):
    open_tab(root, "Edit")
    area = root.get_by_label("Kernel source")
    expect(area).not_to_have_value("")
    return area


def retype(area, old, new):
    """Selects the last `old`, and types over it with real keys."""
    start = area.input_value().rindex(old)
    area.focus()
    area.evaluate("(area, [a, b]) => area.setSelectionRange(a, b)", [start, start + len(old)])
    area.page.keyboard.type(new)
