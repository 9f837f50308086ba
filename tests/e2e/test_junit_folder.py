"""`junit/`, read by the real junit2html."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from lxml import etree

from rocm_matrix.cli.main import main
from support import cells, hosts, on_linux, shared
from support.fleet import WRONG, on_host
from support.results import cell, check, every_status, hostile, save
from support.scenario import SELECTED, publish


def summary_matrix(out):
    """Return what junit2html shows, by check and then by file: `/` passed, `f` failed, `s` skipped, or a space."""
    files = sorted(Path(out, "junit").glob("*.xml"))
    command = [sys.executable, "-m", "junit2htmlreport", "--summary-matrix", *files]
    lines = subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout.splitlines()
    first_column = next(line for line in lines if line.endswith(files[0].name)).index(files[0].name)
    rows = [line for line in lines if line.startswith("- ")]
    matrix = {
        row[2:first_column].strip(): dict(zip([file.stem for file in files], row[first_column::2], strict=False))
        for row in rows
    }
    assert len(matrix) == len(rows)
    return matrix


def report(*made):
    return main(["report", str(save(Path("in"), *made))])


def names(out="reports"):
    return sorted(path.name for path in Path(out, "junit").iterdir())


@on_linux
@pytest.mark.slow
def test_junit2html_shows_checks_by_cells(imperfect_nights):
    merged = imperfect_nights / "night-2/merged"
    matrix = summary_matrix(merged)

    def row(name):
        return {re.sub(r"^rocmlatest-|-linux-py3_\d+", "", file): sign for file, sign in matrix[name].items()}

    assert {file: sign for file, sign in row("conv2d[float16]").items() if sign != " "} == {
        "multi_arch-gfx1100": "/",
        "multi_arch-gfx1151-alpha": "/",
        "multi_arch-gfx1151-beta": "/",
        "nightly-gfx1100": "f",
        "nightly-gfx1151-alpha": "/",
        "nightly-gfx1151-beta": "/",
    }
    assert row("project[pytest:test_project.test_later]")["nightly-gfx1100"] == "s"
    assert {sign for name in matrix for file, sign in row(name).items() if "gfx942" in file} == {"s", " "}

    (result,) = [each for name, each in cells(merged).items() if "nightly-gfx1100" in name]
    shown_as_passed = {name for name in matrix if row(name)["nightly-gfx1100"] == "/"}
    assert shown_as_passed == {each["name"] for each in result["checks"] if each["status"] == "passed"}


@on_linux
@pytest.mark.slow
def test_a_new_run_moves_the_files_of_the_last_one_and_no_others(replica):
    publish(replica)
    on_host(".", "run", *SELECTED, "--gfx", "gfx1151,gfx942", "--checks", "train")
    first = names()
    hosts.put("reports/junit", "mine.xml", "<testsuites/>")
    on_host(".", "run", *SELECTED, "--gfx", "gfx1151", "--checks", "train", faults={"train": WRONG})
    (earlier,) = Path("reports/earlier-runs").iterdir()
    assert first[2:] == ["verdict.xml"]  # The host has no gfx942.
    assert names(earlier) == first
    assert names() == ["mine.xml", first[0]]
    assert summary_matrix("reports")["train"][first[0].removesuffix(".xml")] == "f"


def test_only_a_pass_reads_as_passed():
    outcomes = {"7.0": "passed", "7.1": "failed", "7.2": "error", "7.3": "warning", "7.4": "skipped"}
    made = [cell(rocm=rocm, checks=(check("train", status),)) for rocm, status in outcomes.items()]
    report(*made, cell(rocm="7.5"), cell("resolved", rocm="7.6"))
    matrix = summary_matrix("reports")
    assert "".join(matrix["train"].values()) == "/ffss  "
    assert "".join(matrix["resolve"].values()) == "     /s"


def test_each_result_has_a_file_that_is_valid_for_jenkins():
    alike = [cell(rocm="7.0", host=host) for host in ("Beta", "beta", "b" * 300, "b" * 301)]
    made = (*every_status().cells, hostile(), *alike)
    report(*made)
    assert len({name.lower() for name in names()}) == len(made)
    schema = etree.XMLSchema(file=str(shared("junit-10.xsd")))
    for path in Path("reports/junit").iterdir():
        schema.assertValid(etree.parse(path))


def test_a_report_replaces_its_own_files_and_keeps_the_users():
    old, new = cell(rocm="7.0"), cell(rocm="7.1")
    report(old)
    shutil.copy(f"reports/junit/{old.id}.xml", "reports/junit/kept.xml")
    hosts.put("reports/junit", f"{new.id}.xml", "the user's")
    for _ in range(2):
        report(new)
        assert names() == ["kept.xml", f"{new.id}-2.xml", f"{new.id}.xml"]
    assert Path(f"reports/junit/{new.id}.xml").read_text(encoding="utf-8") == "the user's"


def test_a_users_file_in_the_place_of_the_folder_stays(capsys):
    hosts.put("reports", "junit", "the user's")
    assert report(cell()) == 0
    assert "is not a folder" in capsys.readouterr().err
    assert Path("reports/junit").read_text(encoding="utf-8") == "the user's"
