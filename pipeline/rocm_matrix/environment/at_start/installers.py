"""Giving an environment's pins to pip and uv from where they are now, and noticing a torch that got past them."""

from __future__ import annotations

import os
import sys

from rocm_matrix.environment.at_start import syntax

TYPE_CHECKING = False  # Importing `typing` would slow down every start of Python.
if TYPE_CHECKING:
    from types import ModuleType

#: In the environment's top folder.
CONSTRAINTS_FILE = "rocm-constraints.txt"
#: However pip is started, this module's `parse_command` gets its arguments. Its entry points differ between releases.
PIP_PARSER = "pip._internal.cli.main_parser"
_PLAIN_FLAGS = "bBdEhiIOPqRsSuvVx"


def give_to_pip(module: ModuleType, constraints: str) -> None:
    """Add the pins to pip's arguments. Unlike a variable or a pip.conf, that leaves the user's own constraints on."""
    parse = module.parse_command

    def parse_with_pins(args: list[str]) -> tuple[str, list[str]]:
        command, words = parse(args)  # With `--python`, it hands over to that Python and does not return.
        if command == "install" and os.path.isfile(constraints):  # noqa: PTH113
            return command, [f"--constraint={_readable_by_pip(constraints)}", *words]
        return command, words

    vars(module)["parse_command"] = parse_with_pins


def _readable_by_pip(constraints: str) -> str:
    """Return the path of the pins, or of a temporary copy in UTF-8 if their encoding would stop every install."""
    with open(constraints, "rb") as stream:  # noqa: PTH123
        content = stream.read()
    is_utf_8 = b"\0" not in content and content.decode("utf-8", "ignore").encode() == content
    if is_utf_8 or content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return constraints
    import atexit
    import tempfile

    with tempfile.NamedTemporaryFile(suffix=f"-{CONSTRAINTS_FILE}", delete=False) as copy:
        copy.write("\n".join(syntax.lines_of(content)).encode("utf-8-sig", "replace"))
    atexit.register(os.remove, copy.name)
    return copy.name


def give_to_uv(constraints: str) -> None:
    """Set uv's variable if this process is `python -m uv`."""
    arguments = getattr(sys, "orig_argv", [])[1:]
    if program_name(arguments) != "uv" or _names_a_python(arguments) or not os.path.isfile(constraints):  # noqa: PTH113
        return
    from pathlib import Path

    entries = os.environ.get("UV_CONSTRAINT", "").split()
    others = [entry for entry in entries if not (entry.startswith("file:") and entry.endswith(f"/{CONSTRAINTS_FILE}"))]
    os.environ["UV_CONSTRAINT"] = " ".join([*others, Path(constraints).as_uri()])  # uv splits it at spaces.


def _names_a_python(words: list[str]) -> bool:
    return any(word.partition("=")[0] == "--python" for word in words)


def program_name(arguments: list[str]) -> str:
    """Find the module or script that Python was started with, among the words that follow the interpreter."""
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            return os.path.basename(word).removesuffix(".exe").rstrip("0123456789.")  # noqa: PTH119
        if word == "--check-hash-based-pycs":
            next(words, "")
        # Letters can be joined, as in `-Impip`. Of those that take a value, the first ends the word.
        with_value = "" if word.startswith("--") else word[1:].lstrip(_PLAIN_FLAGS)
        if with_value:
            value = with_value[1:] or next(words, "")
            if with_value[0] == "m":
                return value.removesuffix(".__main__")
            if with_value[0] == "c":
                return ""
    return ""


def unpinned_torch(site: str, version: str, constraints: str) -> str | None:
    """Return the version of the torch in a folder, if it took the place of a `version` that is still pinned."""
    if os.path.isdir(f"{site}/torch-{version}.dist-info"):  # noqa: PTH112
        return None
    try:
        with open(constraints, "rb") as stream:  # noqa: PTH123
            lines = syntax.lines_of(stream.read())
        names = os.listdir(site)  # noqa: PTH208
    except OSError:
        return None
    if f"torch=={version}" not in (line.partition("#")[0].strip() for line in lines):
        return None
    found = [name[len("torch-") : -len(".dist-info")] for name in names if _is_torchs_info(name)]
    # Some wheels spell the local part of their version otherwise in this folder's name.
    if not found or _letters_and_digits(version) in map(_letters_and_digits, found):
        return None
    return found[0]


def _is_torchs_info(name: str) -> bool:
    return name.startswith("torch-") and name.endswith(".dist-info")


def _letters_and_digits(version: str) -> str:
    return "".join(filter(str.isalnum, version.lower()))
