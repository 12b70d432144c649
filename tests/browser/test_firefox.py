"""A smoke test of the widget and the offline page in a stock Firefox.

Playwright drives only its own build, so this uses Mozilla's Marionette client.
"""

import gc
import shutil

import pytest
from marionette_driver import By, Wait, errors
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from browser.lab import PATIENCE_SECONDS, PREAMBLE, READY, write_notebook

TABS = {"Compare": "removed", "Measure": "≈", "Fusion": "fs.compile("}
REDRAWN = (errors.NoSuchElementException, errors.StaleElementException)


class Firefox:
    def __init__(self, driver):
        self.driver = driver

    def until(self, condition, about):
        wait = Wait(self.driver, PATIENCE_SECONDS, ignored_exceptions=REDRAWN)
        return wait.until(lambda _: condition(), message=about)

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}", sandbox=None)

    def open(self, address):
        self.driver.navigate(address)
        self.evaluate("addEventListener('error', (e) => (window.failure = e.error?.stack))")

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, f".fs-root {selector}")

    def click(self, selector):
        """With the mouse, because WebDriver's own click refuses a group of an SVG."""

        def press():
            mouse = self.driver.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
            mouse.click(self.find(selector)).perform()
            return True

        self.until(press, selector)

    def expect(self, selector, text):
        self.until(lambda: text in self.find(selector).get_property("textContent"), text)

    def open_tab(self, name):
        """The tab bar may move between aiming and clicking, as a result arrives above it."""
        tab = f"[role=tab][data-id={name}]"
        self.until(lambda: self.click(tab) or self.find(f"{tab}[aria-selected=true]"), tab)

    def look_around(self):
        self.expect("[data-box='3']", "e = exp(sub)")
        self.click("[data-box='3']")
        self.expect("[data-pane=cuda] .fs-line.fs-lit", "float e[")
        assert self.find(".fs-body").value_of_css_property("display") == "flex"
        self.click("[data-id=Steps]")
        self.expect(".fs-steps", "Load x")
        for name, text in TABS.items():
            self.open_tab(name)
            self.expect(".fs-body > :not([hidden])", text)


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    if not (path := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("there is no Firefox on PATH")
    log = tmp_path_factory.mktemp("firefox") / "gecko.log"
    driver = Marionette(bin=path, app="fxdesktop", port=0, headless=True, gecko_log=str(log))
    try:
        driver.start_session()
        driver.set_window_rect(width=1400, height=1200)
        yield Firefox(driver)
    finally:
        driver.cleanup()
        driver.instance = None  # its profile cannot clean up once Python is shutting down
        gc.collect()


def test_the_offline_page_links_and_shows_its_tabs(firefox, softmax_page):
    firefox.open(softmax_page.as_uri())
    firefox.look_around()
    assert not firefox.evaluate("window.failure")


def test_the_widget_links_cuts_and_edits(firefox, served):
    address, folder = served
    write_notebook(folder / "firefox.ipynb", PREAMBLE + "fs.explore(compiled())")
    firefox.open(address.format("firefox"))
    firefox.until(lambda: firefox.evaluate(READY), "a kernel")
    firefox.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    firefox.look_around()
    firefox.click("[aria-label='Cut e → div']")
    firefox.expect(".fs-totals", "2 kernels")
    firefox.open_tab("Edit")
    firefox.expect(".fs-editor", "softmax_0")
    firefox.expect(".fs-edit aside", "Estimated")
    firefox.find("textarea").send_keys(Keys.TAB, "// mine", Keys.ENTER)
    firefox.click("[data-id='Compile and check']")
    firefox.expect("[aria-label=Kernel]", "(edited)")
    firefox.expect("aside", "Check passed")
    assert "  // mine\n" in firefox.find("textarea").get_property("value")
    assert not firefox.evaluate("window.failure")
