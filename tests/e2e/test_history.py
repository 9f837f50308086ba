"""`report --history-dir` and `--gate`, on made-up results."""

from pathlib import Path

import pytest

from rocm_matrix.cli.main import main
from rocm_matrix.results import history
from support import hosts
from support.results import HOSTILE, bench, cell, check, hostile, save


def report(day, result, *options):
    """Report on a night of January with this one result, and give the exit code."""
    run = f"202601{day:02}T050000-a"
    folder = save(Path(f"night-{day}"), result, run=run, started=f"2026-01-{day:02}T05:00:00Z")
    return main(["report", str(folder), "--history-dir", "history", *options])


def read(name):
    return Path("reports", name).read_text(encoding="utf-8")


def test_a_missing_history_is_said_and_fails_nothing():
    assert report(1, cell()) == 0
    assert "holds no earlier night" in read("summary.md")


@pytest.mark.parametrize("content", ["", "{", '{"schema": 99}', "[]"])
def test_a_damaged_night_is_said_and_the_others_are_used(content):
    report(1, cell(checks=(bench(100),)))
    report(2, cell(checks=(bench(100),)))
    hosts.put("history", "20260102T050000-a.json", content)
    assert report(3, cell(checks=(bench(50),))) == 0
    assert "is damaged" in read("summary.md")
    assert "Since 2026-01-01: 1 slower." in read("summary.md")


def test_a_history_that_cannot_be_written_is_said_and_fails_nothing():
    hosts.put(".", "history", "a file")
    assert report(1, cell()) == 0
    assert "could not be added" in read("summary.md")


def test_reporting_on_a_night_again_tells_the_same():
    report(1, cell())
    report(2, cell("failed"))
    report(2, cell("failed"))
    assert "1 newly broken" in read("summary.md")


def test_only_the_oldest_nights_are_dropped(monkeypatch):
    monkeypatch.setattr(history, "LENGTH", 2)
    hosts.put("history", "index.json", "the user's own file")
    hosts.put("history", "20250101T120000-notes.json", '{"mine": true}')
    for day in (1, 2, 3):
        report(day, cell())
    kept = sorted(path.name[:8] for path in Path("history").iterdir())
    assert kept == ["20250101", "20260102", "20260103", "index.js"]


def test_a_night_of_the_history_is_a_results_file():
    report(1, cell(checks=(check(), bench(100))))
    assert main(["compare", "history/20260101T050000-a.json", "night-1"]) == 0


def test_the_page_shows_statuses_and_rates_over_time():
    report(1, cell(checks=(bench(100),)))
    report(2, cell("error"))
    report(3, cell(checks=(bench(50),)))
    assert "<title>no verdict: 2026-01-02</title>" in read("index.html")
    assert 'points="0,0 2,20"' in read("index.html")


@pytest.mark.parametrize("name", ["summary.md", "index.html"])
def test_outside_text_stays_text(name):
    report(1, hostile(), "--gate")
    assert HOSTILE.partition(" ")[0] not in read(name)


def test_a_gate_that_cannot_be_set_up_does_not_cost_the_reports():
    hosts.put(".", "m.toml", '[matrix]\nrocm = "7.2"\ngfx = "gfx1151"\n[policy]\nbaseline = "absent"\n')
    assert report(1, cell(), "--gate", "--matrix", "m.toml") == 2
    assert "The gate could not be applied" in read("summary.md")
