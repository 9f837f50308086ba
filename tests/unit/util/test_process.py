import os
import sys
from pathlib import Path

import pytest

from rocm_matrix.util import process
from support import is_gone, on_linux, start, wait_for


@pytest.mark.parametrize(
    ("status", "said"),
    [(-11, "SIGSEGV"), (-1073741819, "0xC0000005"), (3221225477, "0xC0000005"), (3, "status 3"), (None, "within 5 s")],
)
def test_how_a_process_ended(status, said):
    assert said in process.describe_end(status, 5)


def test_a_flood_keeps_its_start_and_its_end():
    code = "print('first'); print('x' * 20_000_000); print('last')"
    words = process.run([sys.executable, "-c", code], os.environ, timeout=60).output.split()
    assert words[0] == "first"
    assert words[-1] == "last"
    assert sum(map(len, words)) < 100_000


def test_a_tools_two_outputs_stay_apart():
    captured = process.capture([sys.executable, "-c", "print('out', end=''); exit('err')"], timeout=60)
    assert captured.exit_code == 1
    assert captured.stdout == b"out"
    assert captured.stderr.strip() == b"err"


def test_a_tool_that_hangs_is_ended_at_its_deadline():
    captured = process.capture([sys.executable, "-c", "import time; time.sleep(600)"], timeout=0.1)
    assert captured.exit_code is None


def test_a_stream_is_read_as_it_comes_and_its_rest_is_skipped():
    with process.streaming([sys.executable, "-c", "print('x' * 5_000_000); exit('err')"]) as stream:
        assert stream.stdout.read(3) == b"xxx"
        assert stream.finish(timeout=60) == 1
        assert stream.stderr().strip() == b"err"


_OWNER = """
import os, sys
from rocm_matrix.util import process

process.run([sys.executable, "family.py"], os.environ, timeout=60)
"""
_FAMILY = """
import os, subprocess, time
from pathlib import Path

without_variables = subprocess.Popen(["/bin/sleep", "60"], env={})
in_another_session = subprocess.Popen(["/bin/sleep", "60"], start_new_session=True)
Path("partial").write_text(f"{os.getpid()} {without_variables.pid} {in_another_session.pid}")
os.rename("partial", "pids")
time.sleep(60)
"""


@on_linux
def test_a_command_and_all_that_it_started_end_when_this_process_is_killed():
    Path("family.py").write_text(_FAMILY, encoding="utf-8")
    with start([sys.executable, "-c", _OWNER]) as owner:
        wait_for(Path("pids").exists)
        owner.kill()
    pids = Path("pids").read_text(encoding="utf-8").split()
    assert wait_for(lambda: all(is_gone(pid) for pid in pids), seconds=20)
