import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import Select, WebDriverWait

from rocm_matrix.report.html import render_page
from support.browser import start_browser
from support.results import bench, cell, every_status, hostile, many, results

FAILED = "rocm10_2-nightly-gfx1151-linux-py3_12"


class Page:
    def __init__(self, browser, path):
        self.browser, self.path = browser, path

    def open(self, found, width=1280, scheme="light", scripts=True, link=""):
        self.path.write_text(render_page(found), encoding="utf-8")
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        emulate = self.browser.execute_cdp_cmd
        emulate("Emulation.setDeviceMetricsOverride", screen)
        emulate("Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]})
        emulate("Emulation.setScriptExecutionDisabled", {"value": not scripts})
        self.browser.get(self.path.as_uri() + link)

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def each(self, selector, expression="e.innerText"):
        visible = "[...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        return self.browser.execute_script(f"return {visible}.map(e => {expression})", selector)

    def cells(self):
        return self.each("#grid .cell", "e.dataset.cell")

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()
        return self.browser.switch_to.active_element.get_attribute("data-cell")


@pytest.fixture(scope="module")
def browser():
    if not (started := start_browser()):
        pytest.skip("needs Chromium and chromedriver on PATH")
    yield started
    started.quit()


@pytest.fixture
def page(browser, tmp_path):
    yield Page(browser, tmp_path / "index.html")
    assert browser.get_log("browser") == []


def test_a_click_shows_all_about_a_cell_and_nothing_is_fetched(page):
    page.open(every_status())
    page.one("#grid .failed").click()
    text = page.one("dialog").text
    for part in ("A planted fix.", "torch-2.9.1", "alpha", "last line of the log", f"rocm-matrix run --cell {FAILED}"):
        assert part in text
    assert page.browser.current_url.endswith(f"#{FAILED}")
    assert page.browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_each_status_has_its_own_sign_and_word_and_only_what_ran_is_filled(page):
    page.open(every_status())
    assert len(set(page.each("#grid .cell", "e.firstChild.innerText"))) == len(set(page.each("#grid .word"))) == 7
    unfilled = page.each("#grid .cell", "getComputedStyle(e).backgroundColor == 'rgba(0, 0, 0, 0)' && e.classList[1]")
    assert set(filter(None, unfilled)) == {"resolved", "unavailable", "skipped"}


def test_nothing_about_a_resolved_cell_looks_passed(page):
    audited = cell("resolved", action="audit")
    page.open(results(audited), link=f"#{audited.id}")
    assert "not run on a GPU" in page.one("dialog").text
    assert page.each(".passed") == []


def test_the_keyboard_alone_will_do(page):
    page.open(every_status())
    assert next(filter(None, (page.press(Keys.TAB) for _ in range(15)))) == FAILED
    assert page.press(Keys.DOWN, Keys.DOWN) == cell().id
    assert page.press(Keys.LEFT) == cell(gfx="gfx1100").id
    assert page.press(Keys.HOME) == cell(gfx="gfx942").id
    page.press(Keys.ENTER)
    assert page.one("dialog h2").text == cell(gfx="gfx942").id
    assert page.press(Keys.ESCAPE) == cell(gfx="gfx942").id
    page.press(Keys.TAB)
    assert page.each("#grid :focus") == []
    page.press("/", "nightly")
    assert page.cells() == [FAILED]


def test_filters(page):
    page.open(results(*every_status().cells, cell(host="beta")))
    Select(page.one("#gfx")).select_by_value("gfx1151")
    assert page.each("#grid thead span") == ["gfx1151"]
    Select(page.one("#host")).select_by_value("alpha")
    page.one("[value=failed]").click()
    assert len(page.cells()) == 2
    assert page.each(".problem code") == ["triton"]
    page.one("#search").send_keys("planted-kind")
    assert page.one("#shown").text == "Showing 1 of 8"
    page.one("[type=reset]").click()
    WebDriverWait(page.browser, 60).until(lambda _: len(page.cells()) == 8)


def test_a_chart_holds_only_the_same_work_on_one_device(page):
    others = (cell(rocm="7.0", checks=(bench(9, work="small"),)), cell(host="beta", checks=(bench(500),)))
    page.open(results(cell(checks=(bench(50),)), cell(rocm="7.1", checks=(bench(100),)), *others))
    assert page.each("figure", "[...e.querySelectorAll('button')].map(b => b.innerText)") == [
        ["7.1 stable", "7.2 stable"],
        ["7.0 stable"],
    ]
    fast, slow, _ = page.each(".length", "e.offsetWidth")
    assert slow / fast == pytest.approx(0.5, abs=0.01)
    Select(page.one("#device")).select_by_index(1)
    assert "500 TFLOP/s" in page.one("#charts").text


def test_dark_follows_the_system_and_the_button(page):
    def brightness():
        return page.each("body", "+getComputedStyle(e).backgroundColor.match(/\\d+/)[0]")[0]

    page.open(every_status(), scheme="dark")
    assert brightness() < 60
    page.one("#theme").click()
    assert brightness() > 200


def test_a_phone_shows_the_whole_grid(page):
    page.open(every_status(), width=360)
    assert page.each("html, .scroll", "e.scrollWidth <= e.clientWidth") == [True, True]
    page.one("#grid .failed").click()
    assert page.each("dialog", "e.scrollWidth <= e.clientWidth") == [True]


def test_without_scripts_the_grid_and_the_failures_still_show(page):
    page.open(every_status(), scripts=False)
    text = page.one("body").text
    assert "7.14 multi-arch" in text
    assert "A planted fix." in text
    assert not page.one("#filters").is_displayed()


def test_outside_text_stays_text(page):
    page.open(results(hostile()))
    page.one("#grid .cell").click()
    assert page.browser.execute_script("return [document.scripts.length, document.links.length]") == [2, 0]
    assert "</script><!-- <script>alert(1)</script> ]]>" in page.one("dialog").text
    assert r"\x00\x07\u202e" in page.one("dialog").text


def test_no_cells(page):
    page.open(results())
    assert "No verdict" in page.one("h1").text


def test_a_thousand_cells_of_fifty_checks(page):
    page.open(many(1000))
    assert len(page.cells()) == 1000
    assert page.browser.execute_script("return document.querySelectorAll('*').length") < 10_000
    page.one("[value=passed]").click()
    assert len(page.cells()) == 100
    page.one("#grid .failed").click()
    assert len(page.each("dialog .check .badge")) == 50
