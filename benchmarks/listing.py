"""`nox -l` and `list` on large matrices, beside `nox -l` on a noxfile with one empty session.

python benchmarks/listing.py
"""

import statistics
import sys
import tempfile
from pathlib import Path

from common import ROCM_MATRIX, ROOT, checkout_env, timed

TARGETS = ["gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1031", "gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201"]


def main(rounds=9):
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        (work / "noxfile.py").write_text("import nox\n\nnox.session(lambda session: None)\n", encoding="utf-8")
        for count in (1000, 10000):
            releases = [f"10.{minor}" for minor in range(1, 1 + count // 20)]
            text = f'[matrix]\nrocm = {releases}\nchannel = ["multi-arch", "nightly"]\ngfx = {TARGETS}\n'
            (work / f"{count}.toml").write_text(text, encoding="utf-8")
        nox = [sys.executable, "-m", "nox", "-l", "-f"]
        commands = {
            "nox -l, empty noxfile": ([*nox, work / "noxfile.py"], 1000),
            "nox -l, 1,000 cells": ([*nox, ROOT / "noxfile.py"], 1000),
            "list, 1,000 cells": ([*ROCM_MATRIX, "list"], 1000),
            "list, 10,000 cells": ([*ROCM_MATRIX, "list"], 10000),
        }
        seconds = {label: [] for label in commands}
        for _ in range(rounds):
            for label, (command, count) in commands.items():
                took, listed = timed(*command, env=checkout_env(ROCM_MATRIX_MATRIX=work / f"{count}.toml"))
                assert "empty" in label or listed.count("rocm10_") >= count
                seconds[label].append(took)
    medians = {label: statistics.median(each) for label, each in seconds.items()}
    for label, median in medians.items():
        print(f"{label}: {median:.2f} s, {median / medians['nox -l, empty noxfile']:.2f} times the empty noxfile")


if __name__ == "__main__":
    main()
