"""Show this host's GPUs, driver and ROCm, and what may be wrong with it, each with its fix.

Nothing is changed and the network is not used. The host is also checked against the releases of
--rocm, or else those of the default matrix.

examples:
  rocm-matrix doctor
  rocm-matrix doctor --rocm 7.1.1 --python 3.12
  rocm-matrix doctor --json
"""

from __future__ import annotations

import argparse
import json

import msgspec

from rocm_matrix.cli import options
from rocm_matrix.files import cache_root
from rocm_matrix.host.facts import describe_host
from rocm_matrix.report.host import describe
from rocm_matrix.report.terminal import fitted
from rocm_matrix.tasks.doctor import with_cell_findings
from rocm_matrix.text import printable, redact

PARAMETERS = (
    options.JSON.but(help="print the facts, the GPUs and the findings as JSON"),
    options.CACHE.but(help="the folder for downloads and venvs, whose disk is measured"),
    *options.CHOOSING_CELLS,
)


def main(args: argparse.Namespace) -> int:
    host = describe_host(cache_root(args.cache))
    cells = options.selection(args).cells
    host = with_cell_findings(host, cells, any_target=bool(args.gfx), also_own_python=not args.python)
    if args.json:
        print(redact(json.dumps(msgspec.to_builtins(host), indent=1)))
    else:
        print(fitted(redact(printable(describe(host)))))
    return 0
