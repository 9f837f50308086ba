import gzip
import json
import tracemalloc

import pytest

from rocm_matrix.cli.main import parse
from rocm_matrix.commands import explain
from rocm_matrix.diagnosis.causes import diagnose
from support import cli

LOG = "\u2502 \x1b[31mRuntimeError\x1b[0m: HIP error: invalid dev\r\nice function\r\n"


def kinds(ended):
    assert ended.returncode == 0, ended.stderr
    causes = json.loads(ended.stdout)
    assert all(each["cause"] and each["fix"] for each in causes)
    return [each["kind"] for each in causes]


@pytest.mark.parametrize(
    "data",
    [*(LOG.encode(name) for name in ("utf-8", "utf-16", "utf-16-be")), b"\xff start\n" * 99 + LOG.encode("utf-16-le")],
    ids=["utf-8", "utf-16", "no-bom", "mixed"],
)
def test_any_encoding(tmp_path, data):
    (tmp_path / "log").write_bytes(data)
    assert kinds(cli("explain", "log", "--json"))[0] == "arch-not-in-build"


def test_standard_input_and_the_text_for_people():
    shown = cli("explain", "-", input=LOG).stdout
    assert all(part in shown for part in ("1. arch-not-in-build", "2. igpu-selected", "Sign:", "Fix:"))
    assert kinds(cli("explain", "-", "--json", input="loss 0.3\ndone\n")) == []
    assert "The cause is unknown" in cli("explain", "-", input="KeyError: 3\n").stdout


@pytest.mark.parametrize("name", ["absent.log", "sysroot", "log.gz"])
def test_what_is_not_a_log_is_refused(tmp_path, name):
    (tmp_path / "log.gz").write_bytes(gzip.compress(LOG.encode()))
    ended = cli("explain", name)
    assert ended.returncode == 2
    assert ended.stdout == ""
    assert f"{name}: " in ended.stderr


def test_a_failure_amid_one_huge_line_is_found_in_bounded_memory(tmp_path, capsys):
    with (tmp_path / "log").open("wb") as stream:
        stream.writelines([b" " * 20_000_000, LOG.encode(), b"." * 3_000_000])
    diagnose("")  # The signatures are loaded before memory is counted.
    tracemalloc.start()
    try:
        explain.main(parse("explain", ["log"]))
        assert tracemalloc.get_traced_memory()[1] < 15_000_000
    finally:
        tracemalloc.stop()
    assert "1. arch-not-in-build" in capsys.readouterr().out
