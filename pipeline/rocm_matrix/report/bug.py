"""A bug report that is ready to paste, and names neither its user nor their host."""

from __future__ import annotations

import contextlib
import getpass
import os
import re
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

from rocm_matrix.records.results import CellResult, Check
from rocm_matrix.report import wording
from rocm_matrix.text import shorten


def bug_report(good: CellResult, bad: CellResult, culprit: Check | None, untested: Sequence[str], mirror: str) -> str:
    """`mirror` is turned back into the public addresses."""
    names = sorted({*good.packages, *bad.packages}, key=lambda name: name != "torch")
    changed = [
        (n, good.packages.get(n), bad.packages.get(n)) for n in names if good.packages.get(n) != bad.packages.get(n)
    ]
    sections = {
        "Regression": [
            f"target:    {bad.gfx_label}, {bad.os}, Python {bad.python}",
            f"last good: torch {good.packages.get('torch')}",
            f"first bad: torch {bad.packages.get('torch')}",
            *(f"between them, and untestable: torch {version}" for version in untested),
        ],
        "What fails": [f"{culprit.name}: {culprit.message}", shorten(culprit.output, 4000)] if culprit else [],
        "What changed": [f"{name}: {before} -> {after}" for name, before, after in changed],
        "Host": list(_host(bad)),
        "The first bad wheel set": [f"{f.url} sha256={f.sha256}" for f in (bad.lock.wheel_set if bad.lock else ())],
    }
    blocks = (f"### {title}\n\n{_fenced(_anonymous(lines, mirror))}" for title, lines in sections.items() if lines)
    return "\n\n".join(blocks) + "\n"


def _host(cell: CellResult) -> Iterator[str]:
    if host := cell.host:
        yield from (f"GPU: {gpu.name or ''} {gpu.gfx}, firmware {gpu.firmware or 'unknown'}" for gpu in host.gpus)
        yield from [] if host.gpus else ["GPU: no AMD GPU was detected"]
        facts = {"kernel": host.kernel, "driver": host.driver, "system ROCm": host.system_rocm, "glibc": host.glibc}
        yield from (f"{name}: {value}" for name, value in (facts | {"WSL": host.wsl} | host.env).items() if value)


def _anonymous(lines: Sequence[str], mirror: str) -> str:
    text = wording.clean("\n".join(lines)).strip()
    text = text.replace(f"{mirror}/", "https://") if mirror else text
    if len(home := str(Path.home())) > 1:
        text = text.replace(home, "~")
    text = re.sub(r"(?i)([/\\](?:home|Users)[/\\]+)[^/\\\s\"']+", r"\1<user>", text)
    private = dict.fromkeys([os.environ.get(name, "") for name in ("USER", "USERNAME", "LOGNAME")], "<user>")
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        private[getpass.getuser()] = "<user>"
    private |= dict.fromkeys([host := socket.gethostname(), host.partition(".")[0]], "<host>")
    known = {name.lower(): mask for name, mask in private.items() if name}
    names = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    # The wheels' addresses are matched whole and kept, or a host called `amd` would maim them.
    pattern = rf"(?i)https://\S+ sha256=|(?<![A-Za-z0-9+])(?:{names})(?![A-Za-z0-9])"
    return re.sub(pattern, lambda found: known.get(found[0].lower(), found[0]), text)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
