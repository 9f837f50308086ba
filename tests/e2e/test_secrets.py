"""Passwords, tokens and signatures are used, and are never shown or stored."""

from pathlib import Path

import pytest

from support import cli, on_linux, only_cell
from support import replica as at
from support import standins as make

pytestmark = [on_linux, pytest.mark.slow]
CELL = ("--rocm", "10", "--channel", "stable", "--gfx", "gfx1151")
TOKEN = "Zx8Kq2LmN4pR7sTv"


@pytest.fixture(autouse=True)
def published(replica, gpus):
    gpus("gfx1151")
    replica.publish(at.NEXT, make.multi_arch_set("10.0.0"))


def all_text(*commands):
    """Return what commands printed, and everything in their reports and in the history."""
    files = [path for folder in ("reports", "locks", "cache/history") for path in Path(folder).rglob("*")]
    texts = [path.read_text(encoding="utf-8") for path in files if path.is_file()]
    assert texts
    return "\n".join([*texts, *(ended.stdout + ended.stderr for ended in commands)])


@pytest.mark.parametrize("index_is_broken", [False, True])
def test_a_password_with_any_characters_is_used_and_never_written_down(replica, index_is_broken):
    replica.credentials = "deploy:s3cr/[e@t#x"
    signed_in = replica.url.replace("://", f"://{replica.credentials}@")
    if index_is_broken:
        replica.fail("/numpy/", 400)
    env = {"ROCM_MATRIX_MIRROR": signed_in, "PIP_INDEX_URL": f"{signed_in}/{at.USER_INDEX}"}
    ended = cli("run", *CELL, "--suite", "smoke", env=env)
    assert ended.returncode == (3 if index_is_broken else 0), ended.stderr
    assert "s3cr" not in all_text(ended)
    assert "t#x" not in all_text(ended)


@pytest.mark.parametrize("variable", ["PIP_PROXY", "http_proxy"])
def test_the_users_proxy_is_used_and_its_password_is_not_shown(replica, variable):
    env = dict.fromkeys(("http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"), "")
    env[variable] = replica.url.replace("://", "://me:s3cr/[et@")
    ended = cli("lock", *CELL, env=env)
    assert replica.requests[0][1] == f"{replica.url}/{at.NEXT}/torch/"  # The form of a request to a proxy.
    assert "s3cr" not in all_text(ended)


def test_a_secret_from_the_matrix_file_is_hidden_in_what_a_failing_command_prints():
    matrix = f"""
        [matrix]
        rocm = "10"
        env = {{ HF_TOKEN = "{TOKEN}" }}
        [run]
        checks = ["project"]
        [project]
        commands = [["python", "-c", "import os; exit('denied for ' + os.environ['HF_TOKEN'])"]]
    """
    Path("m.toml").write_text(matrix, encoding="utf-8")
    text = all_text(cli("run", "--matrix", "m.toml"))
    assert "denied for ***" in text
    assert TOKEN not in text


def test_a_lock_holds_no_token_and_no_signature_and_still_installs(replica):
    for table in (replica.pages, replica.files):
        for path in list(table):
            table[path.replace("/user-index/", f"/user-index/{TOKEN}/")] = table.pop(path)
    env = {"PIP_INDEX_URL": f"{replica.url}/user-index/{TOKEN}/simple"}

    replica.signature = "FirstSignature"
    locked = cli("lock", *CELL, "--out", "locks", env=env)
    assert locked.returncode == 0, locked.stderr
    replica.signature = "SecondSignature"  # The first has expired.
    ran = cli("run", *CELL, "--suite", "smoke", "--locks", "locks", env=env)

    assert only_cell()["status"] == "passed", ran.stderr
    for secret in (TOKEN, "FirstSignature", "SecondSignature"):
        assert secret not in all_text(locked, ran)
