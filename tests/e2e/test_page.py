import json
import os
import random
import re
import subprocess
from pathlib import Path

import lxml.html
import msgspec
import pip
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import Select, WebDriverWait

from rocm_matrix.report.html import render_page
from rocm_matrix.results.host import Host
from rocm_matrix.results.rates import rate_change
from rocm_matrix.results.types import Device
from support import on_linux, only_cell
from support.browser import start_browser
from support.environments import InProcess, installed, make_venv
from support.imperfect import NIGHTLIES
from support.results import LATER, bench, cell, check, every_status, hostile, lock, many, rate, results
from support.scenario import SELECTED, publish

FAILED = "rocm10_2-nightly-gfx1151-linux-py3_12"


class Page:
    def __init__(self, browser, path):
        self.browser = browser
        self.path = path

    def open(self, found, width=1280, scheme="light", scripts=True, link=""):
        self.path.write_text(render_page(found), encoding="utf-8")
        self.visit(self.path, width, 900, scheme, scripts, link)

    def visit(self, path, width=1366, height=768, scheme="light", scripts=True, link=""):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        emulate = self.browser.execute_cdp_cmd
        emulate("Emulation.setDeviceMetricsOverride", screen)
        emulate("Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]})
        emulate("Emulation.setScriptExecutionDisabled", {"value": not scripts})
        self.browser.get(path.as_uri() + link)

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def each(self, selector, expression="e.innerText"):
        visible = "[...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        return self.browser.execute_script(f"return {visible}.map(e => {expression})", selector)

    def cells(self):
        return self.each("#grid .cell", "e.dataset.cell")

    def selection(self):
        return self.browser.execute_script("return getSelection().toString()")

    def is_on_first_screen(self, selector):
        return self.each(selector, "e.getBoundingClientRect().bottom <= innerHeight")[0]

    def wait_until(self, condition):
        WebDriverWait(self.browser, 60, poll_frequency=0.02).until(lambda _: condition())

    def is_panel_open(self):
        return self.browser.execute_script("return document.querySelector('dialog').open")

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()
        return self.browser.switch_to.active_element.get_attribute("data-cell")


@pytest.fixture(scope="module")
def browser():
    started = start_browser()
    if started is None:
        pytest.skip("needs Chromium and chromedriver on PATH")
    yield started
    started.quit()


@pytest.fixture
def page(browser, tmp_path):
    yield Page(browser, tmp_path / "index.html")
    browser.execute_script("localStorage.clear()")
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
    page.open(results(*every_status().cells, wanted=("gfx1201",)))
    assert len(set(page.each("#grid .cell", "e.firstChild.innerText"))) == 7
    assert len(set(page.each("#grid .word"))) == 7
    unfilled = page.each("#grid .cell", "getComputedStyle(e).backgroundColor == 'rgba(0, 0, 0, 0)' && e.classList[1]")
    assert set(filter(None, unfilled)) == {"resolved", "unavailable", "skipped"}


def test_nothing_about_a_resolved_cell_looks_passed(page):
    audited = cell("resolved", action="audit")
    page.open(results(audited), link=f"#{audited.id}")
    assert "not run on a GPU" in page.one("dialog").text
    assert page.each(".passed") == []


def test_the_keyboard_alone_will_do(page):
    page.open(every_status())
    assert next(filter(None, (page.press(Keys.TAB) for _ in range(25)))) == FAILED
    assert page.press(Keys.DOWN, Keys.DOWN) == cell().id
    assert page.press(Keys.LEFT) == cell(gfx="gfx1100").id
    assert page.press(Keys.HOME) == cell(gfx="gfx942").id
    page.press(Keys.ENTER)
    assert page.one("dialog h2").text == cell(gfx="gfx942").id
    assert page.press(Keys.ESCAPE) == cell(gfx="gfx942").id
    page.wait_until(lambda: "#" not in page.browser.current_url)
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
    assert page.one("#shown").text == "Showing 1 of 7"
    page.one("#show-all").click()
    assert len(page.cells()) == 7


def test_a_chart_holds_only_the_same_work_on_one_device(page):
    others = (cell(rocm="7.0", checks=(bench(9, work="small"),)), cell(host="beta", checks=(bench(500),)))
    page.open(results(cell(checks=(bench(50),)), cell(rocm="7.1", checks=(bench(100),)), *others))
    assert page.each("figure button") == ["7.1 stable", "7.2 stable"]
    assert page.each(".standing") == ["fastest", "-50%, slower"]
    assert page.each("#rates button") == ["7.0 stable"]
    fast, slow = page.each(".length", "e.offsetWidth")
    assert slow / fast == pytest.approx(0.5, abs=0.01)
    Select(page.one("#device")).select_by_index(1)
    assert "500 TFLOP/s" in page.one("#rates").text
    assert page.each("figure") == []


def test_dark_follows_the_system_and_the_button(page):
    def brightness():
        return page.each("body", "+getComputedStyle(e).backgroundColor.match(/\\d+/)[0]")[0]

    page.open(every_status(), scheme="dark")
    assert brightness() < 60
    page.one("#theme").click()
    assert brightness() > 200
    page.browser.refresh()
    assert brightness() > 200


def test_a_phone_shows_the_whole_grid(page):
    page.open(every_status(), width=360)
    assert all(page.each("html, .scroll", "e.scrollWidth <= e.clientWidth"))
    assert min(page.each("button, select, summary, .chip", "Math.min(e.offsetWidth, e.offsetHeight)")) >= 44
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
    assert page.browser.execute_script("return document.scripts.length") == 2
    assert page.browser.execute_script("return document.links.length") == 0
    assert "</script><!-- <script>alert(1)</script> ]]>" in page.one("dialog").text
    assert r"\x00\x07\u202e" in page.one("dialog").text


def test_no_cells(page):
    page.open(results())
    assert "No verdict" in page.one("header .verdict").text


def test_a_thousand_cells_of_fifty_checks(page):
    page.open(many(1000))
    assert len(page.cells()) == 1000
    assert page.browser.execute_script("return document.querySelectorAll('*').length") < 12_000
    page.one("[value=passed]").click()
    assert len(page.cells()) == 100
    page.one("#grid .failed").click()
    assert len(page.each("dialog .check .badge")) == 50


def test_the_page_leads_with_the_best_set_its_uses_and_a_command_to_copy(page):
    winner = cell(uses={"text": "works", "image": "slow"})
    page.open(results(winner, cell("failed", rocm="7.1", lock=None)))
    assert page.each("main h2")[0] == "What to install"
    assert "works: text" in page.one(".answer .uses").text
    page.one(".answer .copy").click()
    assert page.selection() == f"rocm-matrix use {winner.id} --from . --env PATH"
    page.one(".by-hand summary").click()
    page.one(".by-hand .copy").click()
    assert winner.lock.files[0].url in page.selection()


@on_linux
@pytest.mark.slow
def test_the_copied_commands_install_and_pin_the_set_that_passed(page, replica, gpus, monkeypatch, tmp_path):
    gpus("gfx1151")
    publish(replica)
    assert InProcess("run", *SELECTED, "--gfx", "gfx1151", "--checks", "train").code == 0
    page.browser.get(Path("reports/index.html").absolute().as_uri())
    page.one(".answer .copy").click()
    other = make_venv("other").absolute()
    with monkeypatch.context() as patch:
        patch.chdir("reports")
        assert InProcess(*page.selection().replace("PATH", str(other)).split()[1:], "--yes").code == 0
    page.one(".by-hand summary").click()
    page.one(".by-hand .copy").click()
    copied = page.selection()

    venv = make_venv().absolute()
    # The venv borrows this Python's pip, since installing one of its own takes many seconds.
    borrowed = tmp_path / "borrowed"
    borrowed.mkdir()
    (borrowed / "pip").symlink_to(Path(pip.__file__).parent)
    monkeypatch.delenv("PIP_CONFIG_FILE")  # Its null value would also turn off the venv's own settings.
    monkeypatch.setenv("PIP_CACHE_DIR", str(tmp_path / "pip-cache"))
    monkeypatch.setenv("PATH", str(venv / "bin"), prepend=os.pathsep)
    subprocess.run(["bash", "-ec", copied], env={**os.environ, "PYTHONPATH": str(borrowed)}, check=True, timeout=600)

    tested = {file["name"]: file["version"] for file in only_cell()["lock"]["files"] if file["role"] == "set"}
    assert installed(venv).items() >= tested.items()
    assert installed(other).items() >= tested.items()
    assert f"torch=={tested['torch']}" in (venv / "rocm-constraints.txt").read_text(encoding="utf-8")


def test_where_no_rocm_cell_ran_the_headline_says_so(page):
    page.open(results(cell(gfx="cpu", rocm="none", channel="reference", device=Device(gfx="cpu", name="CPU"))))
    assert page.one("h1").text.startswith("No ROCm cell ran")
    assert page.each(".answer") == []


def test_close_rates_are_a_tie_and_two_runs_of_a_cell_have_labels_of_their_own(page):
    again = cell(checks=(bench(97),), run=LATER, started="2026-01-02T00:00:00Z")
    page.open(results(cell(checks=(bench(99),)), again, cell(rocm="7.1", checks=(bench(95),))))
    assert page.each(".standing") == ["tie", "-2%, tie", "-4%, tie"]
    assert len(set(page.each("figure button"))) == 3


def test_a_checks_limit_stands_beside_its_error(page):
    measured = cell(checks=(check(status="warning", metrics={"error": 0.002, "limit": 0.01}),))
    page.open(results(measured), link=f"#{measured.id}")
    assert "0.002 (limit 0.01)" in page.one("dialog").text


def test_filters_survive_a_shared_link_and_follow_back(page):
    page.open(every_status())
    Select(page.one("#gfx")).select_by_value("gfx1151")
    page.one("[value=failed]").click()
    narrowed = page.cells()
    page.browser.refresh()
    assert page.cells() == narrowed
    assert not page.one("[value=failed]").is_selected()

    page.browser.back()
    page.wait_until(lambda: FAILED in page.cells())
    assert page.one("[value=failed]").is_selected()
    assert page.one("#gfx").get_attribute("value") == "gfx1151"


def test_back_closes_a_cell(page):
    page.open(every_status(), width=360)
    page.one("#grid .failed").click()
    page.browser.back()
    page.wait_until(lambda: not page.is_panel_open())
    assert page.browser.current_url == page.path.as_uri()


def test_a_link_to_an_unknown_cell_says_so(page):
    page.open(every_status(), link="#rocm1_0-gone")
    assert "no cell named rocm1_0-gone" in page.one("#notice").text


def test_failures_of_one_cause_are_one_row_that_follows_the_filters(page):
    page.open(many(280, checks=6))
    assert page.each(".problem .extent") == ["in 28 cells on 14 targets"]
    Select(page.one("#gfx")).select_by_value("gfx1105")
    assert page.each(".problem .extent") == ["in 2 cells on gfx1105"]
    assert page.one(".problem .message").text == "case 33"
    assert page.each(".chip .count") == ["2", "8"]


def test_search_finds_checks_and_tells_7_1_from_7_10(page):
    page.open(results(cell(rocm="7.1"), cell(rocm="7.10", checks=(check("train"),))))
    for word in ("gemm", "7.1", "rocm7_1"):
        page.one("#search").send_keys(Keys.CONTROL, "a")
        page.one("#search").send_keys(word)
        assert page.cells() == [cell(rocm="7.1").id]


def test_only_a_click_outside_closes_the_panel(page):
    def pointer(*points):
        actions = ActionChains(page.browser, duration=0)
        mouse = actions.w3c_actions.pointer_action
        mouse.move_to_location(*points[0]).pointer_down().move_to_location(*points[-1]).pointer_up()
        actions.perform()

    skipped = cell("skipped")
    page.open(results(skipped), link=f"#{skipped.id}")
    pointer((1000, 850))
    assert page.is_panel_open()
    pointer((700, 100), (50, 100))
    assert page.is_panel_open()
    pointer((50, 400))
    assert not page.is_panel_open()


def test_the_log_opens_at_its_end(page):
    long = cell(log="a line\n" * 500)
    page.open(results(long), link=f"#{long.id}")
    assert page.each("dialog pre", "e.scrollHeight - e.scrollTop - e.clientHeight")[-1] < 2


@pytest.mark.parametrize(
    ("made", "look", "title"),
    [
        ([cell()], "passed", "Best for gfx1151 on alpha: torch 2.9.1+rocm7.2.0"),
        ([cell(), cell("failed", rocm="7.1", lock=lock(sha256="b" * 64))], "warning", "Best for gfx1151"),
        ([cell(), cell("error", gfx="gfx1100")], "error", "Best for gfx1151"),
        ([cell(), cell("failed", gfx="gfx1100")], "failed", "A wheel set works on 1 of 2 GPUs."),
        ([cell("failed")], "failed", "No wheel set passed for gfx1151 on alpha."),
    ],
)
def test_the_headline_is_green_only_if_nothing_went_wrong(made, look, title):
    (banner,) = lxml.html.fromstring(render_page(results(*made))).xpath("//header/div[h1]")
    assert banner.get("class") == f"verdict {look}"
    assert banner.findtext("h1").startswith(title)


def test_charts_compare_with_the_fastest_shown_cell_that_did_not_fail(page):
    broken = cell("failed", rocm="7.3", checks=(bench(200), check(status="failed")))
    nightly = cell(channel="nightly", checks=(bench(100),), settings={"A": "1"})
    page.open(results(broken, nightly, *(cell(rocm=f"7.{n}", checks=(bench(50 - n),), settings={}) for n in (0, 1))))
    slower = ["-50%, slower, other settings", "-51%, slower, other settings"]
    assert page.each(".standing") == ["+100%", "fastest that did not fail", *slower]
    Select(page.one("#channel")).select_by_value("stable")
    assert page.each(".standing") == ["+300%", "tie", "-2%, tie"]


def test_the_page_judges_rates_as_best_does(page):
    chance = random.Random(1)

    def any_rate(median):
        return msgspec.structs.replace(rate(median, chance.uniform(0, 0.15)), drift=chance.choice([0, 0.1, 0.3]))

    pairs = [(any_rate(100), any_rate(chance.uniform(40, 100))) for _ in range(300)]
    page.open(results())
    script = "return arguments[0].map(([baseline, bar]) => rateChange(baseline, bar).word)"
    words = page.browser.execute_script(script, json.loads(msgspec.json.encode(pairs)))
    expected = {"slower": "slower", "noisy": "too noisy to tell"}
    assert words == [expected.get(rate_change(*pair), "tie") for pair in pairs]
    assert len(set(words)) == 3


def test_windows_commands_name_their_shell(page):
    made = msgspec.structs.replace(cell(os="windows"), host=Host(name="alpha", os="windows"))
    page.open(results(made))
    assert "in PowerShell" in page.one(".answer").text
    page.one(".by-hand summary").click()
    assert "Run this in PowerShell" in page.one(".by-hand").text
    page.one("#grid .cell").click()
    assert "Run it again, in PowerShell" in page.each("dialog h3")


@on_linux
@pytest.mark.slow
class TestOnImperfectBuilds:
    @pytest.fixture
    def merged(self, page, imperfect_nights):
        folder = imperfect_nights / "night-2/merged"
        page.visit(folder / "index.html")
        return folder

    @pytest.mark.parametrize("folder", ["merged", "gamma"])
    @pytest.mark.parametrize("screen", [(1366, 768), (390, 844)])
    def test_the_answer_and_the_grid_are_on_the_first_screen(self, page, imperfect_nights, folder, screen):
        page.visit(imperfect_nights / "night-2" / folder / "index.html", *screen)
        assert "failed" not in page.one("h1").text
        assert page.each("header .warning")
        assert page.one(".answer pre").text.startswith("rocm-matrix use rocmlatest-multi_arch-gfx1100")
        assert "pip install" not in page.one("body").text
        for selector in (".answer .uses", ".answer pre", ".cautions summary", "#grid .cell"):
            assert page.is_on_first_screen(selector), selector
        assert page.each("html", "e.scrollWidth <= e.clientWidth") == [True]

    def test_it_shows_the_cautions_that_best_prints(self, page, merged):
        printed = InProcess("best", merged, "--gfx", "gfx1100").text
        shown = page.each(".answer[data-gfx=gfx1100] .cautions li")
        labels = re.findall(r"\b(Avoid|Broken|Warning|Note):", printed)
        assert [caution.partition(":")[0] for caution in shown] == labels
        assert {"Avoid", "Broken"} <= set(labels)
        assert all(caution in printed for caution in shown)

    def test_the_grid_names_builds_uses_and_tests_and_no_absent_gpu(self, page, merged):
        assert page.each("#grid tbody th") == ["7.14.1 multi-arch", f"{NIGHTLIES[1]} nightly"]
        assert page.each("#grid thead span") == ["gfx1100", "gfx1151"]
        assert page.each("#grid [data-cell*=multi_arch-gfx1100] .line") == [
            "works: text, image, training, science",
            "limited: audio",
            "broken: video",
            "project tests: 2 passed, 0 failed, 1 skipped",
        ]
        page.one("#absent summary").click()
        assert "gfx942" in page.one("#absent").text

        summary = (merged / "summary.md").read_text(encoding="utf-8")
        assert "| ROCm | Channel | gfx1100 | gfx1151 |" in summary
        (row,) = [line for line in summary.splitlines() if line.startswith(f"| {NIGHTLIES[1]} | nightly |")]
        assert "broken: science" in row
        assert "project tests: 1 passed, 1 failed, 1 skipped" in row

    def test_where_every_cell_failed_charts_compare_with_the_best_set(self, page, merged):
        assert page.each(".standing") == ["+25%", "the best set"]
        Select(page.one("#host")).select_by_value("beta")
        assert page.each(".standing") == ["fastest", "-38%, slower"]

    def test_a_failure_shows_the_lines_of_the_chosen_target(self, page, merged):
        problem = page.one(".problem[data-check='fft[nd]']")
        assert "invalid device function on gfx1100" in problem.get_attribute("textContent")
        Select(page.one("#gfx")).select_by_value("gfx1151")
        text = problem.get_attribute("textContent")
        assert set(re.findall(r"(?:function on|--gfx) (gfx\d+)", text)) == {"gfx1151"}
        assert "--gfx gfx1151" in text

    def test_the_news_and_the_trends_follow_the_filters(self, page, merged):
        assert len(page.each(".trend")) == 6
        Select(page.one("#host")).select_by_value("beta")
        Select(page.one("#channel")).select_by_value("nightly")
        assert page.each(".news .badge", "e.lastChild.data.trim()") == ["slower", "still broken"]
        assert page.one("#news-hidden").text == "The filters hide 6 items."
        assert page.each(".trend", "e.dataset.host") == ["beta"]

    def test_a_fall_has_its_day_builds_percentage_and_host(self, page, merged):
        (fallen,) = page.each(".trend summary:has(.fall)")
        builds = f"from torch 2.12.0+rocm{NIGHTLIES[0]} to 2.12.0+rocm{NIGHTLIES[1]}"
        assert re.search(rf"on beta .* fell 50% on \d{{4}}-\d\d-\d\d, {re.escape(builds)}", " ".join(fallen.split()))
        assert page.each(".trend[data-host=alpha] summary:not(:has(.fall))")

    def test_the_log_comes_before_the_checks_that_passed(self, page, merged):
        page.one("#grid .cell").click()
        assert page.each("dialog h3")[:4] == [
            "What went wrong",
            "Run it again, in bash",
            "End of the log",
            "Other checks",
        ]
        assert page.each("dialog section:first-of-type .passed") == []
