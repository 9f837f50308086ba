"""What someone at a terminal sees while a run is under way."""

import contextlib
import os
import re
import subprocess

from rocm_matrix.util.text import human_size
from support import cells, child_env, cli, command, on_linux
from support import replica as at
from support import standins as make

pytestmark = on_linux

TWO_SETS = ["run", "--rocm", "7.14,7.14.1", "--channel", "stable", "--gfx", "host", "--checks", "gemm[float16]"]


def on_a_terminal(*arguments):
    """Run the command line on a pseudo-terminal of 80 columns, and give all that it wrote, without escape codes."""
    screen, terminal = os.openpty()
    env = child_env({"CI": "", "TERM": "xterm", "COLUMNS": 80})
    written = b""
    with subprocess.Popen(command(*arguments), env=env, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(screen, 65536):
                written += chunk
    os.close(screen)
    assert process.returncode == 0, written.decode()
    return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", written.decode())


def publish_two_sets(replica, gpus):
    gpus("gfx1151")
    for release in ("7.14.0", "7.14.1"):
        replica.publish(at.MULTI_ARCH, make.multi_arch_set(release))


def test_the_total_of_all_sets_comes_first_and_counts_shared_files_once(replica, gpus):
    publish_two_sets(replica, gpus)
    shown = on_a_terminal(*TWO_SETS)

    # An sdist is fetched to read its requirements, and the replica's package index states no sizes.
    files = [file for cell in cells().values() for file in cell["lock"]["files"] if file["filename"].endswith(".whl")]
    sizes = {file["url"]: file["size"] if file["role"] == "set" else 0 for file in files}
    assert len(sizes) < len(files)
    before_the_cells = shown.partition("[1/2]")[0]
    assert f"downloads at least {human_size(sum(sizes.values()))} in {len(sizes)} files." in before_the_cells
    assert "gemm[float16] 0:00" in shown, "the running check is named"

    assert "This run downloads" not in on_a_terminal(*TWO_SETS), "all is in the cache now"


def test_an_index_that_fails_while_the_total_is_added_up_costs_no_cell(replica, gpus):
    publish_two_sets(replica, gpus)
    replica.fail("/torch/", 418, times=1)
    on_a_terminal(*TWO_SETS)
    assert [cell["status"] for cell in cells().values()] == ["passed", "passed"]


def test_a_pipe_gets_plain_lines(replica, gpus):
    publish_two_sets(replica, gpus)
    progress = cli(*TWO_SETS).stderr
    assert progress.startswith("[1/2]")
    assert "\x1b" not in progress
    assert "gemm[float16]" not in progress
