"""Say what went wrong in a log: the likely causes, likeliest first, each with its fix.

The log may be of any size and encoding, with colour codes and wrapped lines. It may also be the output of
`pip list` or `collect_env`. Only its text is judged, not this host, so it may come from another machine.

examples:
  rocm-matrix explain crash.log
  python train.py 2>&1 | rocm-matrix explain -
  rocm-matrix explain crash.log --json
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Positional
from rocm_matrix.diagnosis.causes import diagnose_pieces
from rocm_matrix.diagnosis.search import PIECE
from rocm_matrix.report.terminal import fitted
from rocm_matrix.report.wording import known_bug
from rocm_matrix.results.types import Diagnosis
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.text import decode_log

_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")


PARAMETERS = (
    Positional("log", "a log file, or - for standard input", metavar="FILE|-"),
    options.JSON.but(help="print the causes as a JSON array"),
)


def main(args: argparse.Namespace) -> int:
    try:
        with sys.stdin.buffer if args.log == "-" else Path(args.log).open("rb") as stream:
            causes = diagnose_pieces(_pieces(stream, args.log))
    except OSError as error:
        raise UsageError(f"{args.log}: cannot be read ({error.strerror}). Name a log file, or - for stdin.") from None
    print(json.dumps(msgspec.to_builtins(causes), indent=1) if args.json else fitted(_for_people(causes)))
    return 0


def _pieces(stream: BinaryIO, name: str) -> Iterator[str]:
    data = stream.read(PIECE)
    if data.startswith(_ARCHIVES):  # It would pass for a healthy log.
        raise UsageError(f"{name}: is compressed. Unpack it, and explain the log inside.")
    return decode_log(data, iter(lambda: stream.read(PIECE), b""))


def _for_people(causes: tuple[Diagnosis, ...]) -> str:
    if not causes:
        return "No failure was recognised in this log. A hang or a wrong value may print nothing: try `check --env`."
    blocks = []
    for rank, cause in enumerate(causes, 1):
        lines = [f"{rank}. {cause.kind}", f"   Cause: {cause.cause}"]
        if cause.tell and len(causes) > 1:
            lines.append(f"   Sign:  {cause.tell}")
        lines.append(f"   Fix:   {cause.fix}")
        if cause.known_bug:
            lines.append(f"   Bug:   {known_bug(cause.known_bug)}")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)
