"""The `rocm-matrix` command.

Each command is a module of `commands/` with `PARAMETERS` and `main(args)`, imported only when it is used.
Its docstring, examples included, is its `--help`.
"""

from __future__ import annotations

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

from rocm_matrix.cli.parsing import parse_arguments
from rocm_matrix.cli.streams import forgiving_streams, ignore_inspect_mode, restart_if_paths_are_ascii
from rocm_matrix.util.errors import NoVerdict, RocmMatrixError, UsageError, nearest
from rocm_matrix.util.redaction import redact
from rocm_matrix.util.text import printable

#: The commands and their summaries, under the headings of `--help`.
GROUPS = {
    "get a working torch": {
        "setup": "find, install and verify a working wheel set, in one step",
        "doctor": "show this host's GPUs, and what may be wrong with it",
        "best": "name the best passing wheel set, and how to install it",
        "use": "switch an environment to a wheel set, or back",
        "tune": "measure which settings help, and keep only those",
    },
    "find out why a program is wrong or slow": {
        "check": "run the checks on an existing environment",
        "explain": "say what went wrong in a log",
        "bug-report": "write a failure up for the wheels' makers",
        "bisect": "find the first bad nightly",
    },
    "test many wheel sets, or a project in CI": {
        "run": "run the cells that this host can",
        "list": "show the cells, without the network",
        "lock": "choose and lock wheel sets; needs no GPU",
        "report": "merge results and write every report",
        "compare": "show what changed between two runs",
    },
    "sign off a release": {
        "audit": "lock, download and inspect the wheels; needs no GPU",
        "qualify": "apply a release policy to results",
        "pack": "turn installed packages back into wheels",
    },
    "housekeeping": {
        "clean": "remove downloads and venvs that this tool made",
        "schema": "print the JSON Schema of matrix files or results",
    },
}
COMMANDS = {name: summary for commands in GROUPS.values() for name, summary in commands.items()}
# These write no report, so their work is lost if their output is.
_ONLY_PRINT = ("best", "compare", "doctor", "explain", "list", "schema")
_EPILOG = """\
Every option is also a variable: --gfx is ROCM_MATRIX_GFX.
Exit codes: 0 nothing failed and something was verified,
1 a cell or a sign-off failed, 2 bad usage, 3 no verdict.

examples:
  rocm-matrix doctor
  rocm-matrix run --suite smoke
  rocm-matrix best
"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit code."""
    if argv is None:
        restart_if_paths_are_ascii()
        ignore_inspect_mode()
    interrupt_on_termination()
    with forgiving_streams() as stdout:
        try:
            command, arguments = _split(list(sys.argv[1:] if argv is None else argv))
            exit_code: int = _module(command).main(parse(command, arguments))
        except (RocmMatrixError, OSError) as error:
            return complain(error)
        except KeyboardInterrupt:
            return complain(NoVerdict("interrupted."))
        stdout.flush()
        if stdout.error is None or command not in _ONLY_PRINT:
            return exit_code
        if not stdout.lost_its_reader:
            complain(NoVerdict(f"standard output cannot be written: {stdout.error.strerror}. Check the free space."))
        return exit_code or NoVerdict.exit_code


def _module(command: str) -> ModuleType:
    return importlib.import_module(f"rocm_matrix.commands.{command.replace('-', '_')}")


def complain(error: RocmMatrixError | OSError) -> int:
    """Show an expected error and give its exit code."""
    if isinstance(error, OSError):
        error = NoVerdict(f"{error}. Check the path, its permissions and the free disk space.")
    print(f"rocm-matrix: {printable(redact(str(error)))}", file=sys.stderr)
    return error.exit_code


def interrupt_on_termination() -> None:
    """Treat a polite kill like Ctrl-C, so that both end the workers and keep the results."""
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


def parse(command: str, arguments: Sequence[str]) -> argparse.Namespace:
    """Read a command's options, from the arguments or else from their variables."""
    module = _module(command)
    description, _, examples = (module.__doc__ or "").partition("examples:")
    parser = argparse.ArgumentParser(
        prog=f"rocm-matrix {command}",
        description=description,
        epilog=f"examples:{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    return parse_arguments(parser, module.PARAMETERS, arguments)


def _split(argv: list[str]) -> tuple[str, list[str]]:
    """Split off the command's name. Without one, show the help or the version, and exit."""
    if argv and argv[0] in COMMANDS:
        return argv[0], argv[1:]
    if argv and not argv[0].startswith("-"):
        raise UsageError(f"unknown command {argv[0]!r}. {nearest(argv[0], COMMANDS)}")
    from importlib import metadata

    lines = ["Which PyTorch + ROCm wheels work on this AMD GPU, and how fast?"]
    for heading, commands in GROUPS.items():
        lines += ["", f"{heading}:"]
        lines += [f"  {name:<12}{summary}" for name, summary in commands.items()]
    parser = argparse.ArgumentParser(
        prog="rocm-matrix",
        usage="rocm-matrix COMMAND [options]",
        description="\n".join(lines),
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    version = next((each.version for each in metadata.distributions(name="rocm-matrix")), "(not installed)")
    parser.add_argument("--version", action="version", version=f"rocm-matrix {version}")
    parser.parse_args(argv)
    parser.print_help(sys.stderr)
    raise SystemExit(UsageError.exit_code)
