"""Environments of a user's, and what they hold."""

import contextlib
import importlib.util
import io
import os
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from rocm_matrix.cli.main import main
from rocm_matrix.environment.find import find_interpreter, read_environment
from rocm_matrix.environment.journal import open_journal
from rocm_matrix.environment.switch import with_settings
from support import standins


def uv(*arguments, **options):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True, timeout=600, **options)


def make_venv(path="env", wheels=()):
    """Make a venv that holds just these stand-in wheels."""
    uv("venv", "--no-project", f"--python={sys.executable}", path)
    install(path, wheels)
    return Path(path)


def install(path, wheels):
    folder = standins.write("old-wheels", wheels)
    files = [folder / name for name, _ in wheels if name.endswith(".whl")]
    if files:
        uv("pip", "install", f"--python={path}", "--no-deps", "--no-cache", "--offline", *files)


def pip(path, *arguments):
    """Run the tests' own pip in an environment, which need not have one."""
    interpreter = find_interpreter(Path(path))
    runner = Path(importlib.util.find_spec("pip").origin).with_name("__pip-runner__.py")
    command = [interpreter, runner, "--disable-pip-version-check", "--no-cache-dir", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600, check=False)


def append(path, line):
    with Path(path).open("a", encoding="utf-8") as file:
        file.write(f"{line}\n")


def installed(path="env"):
    return read_environment(Path(path), isolated=True).packages()


def site_packages(path="env"):
    return Path(read_environment(Path(path), isolated=True).scheme["purelib"])


def snapshot(path="env", *, without=("__pycache__",)):
    """Record each entry of a folder: a file's bytes and mode, a link's target, or None for a folder."""
    entries = {}
    for entry in Path(path).rglob("*"):
        name = entry.relative_to(path)
        if set(name.parts) & set(without):
            continue
        if entry.is_symlink():
            entries[name.as_posix()] = entry.readlink()
        elif entry.is_file():
            entries[name.as_posix()] = (entry.read_bytes(), entry.stat().st_mode)
        else:
            entries[name.as_posix()] = None
    return entries


def start_python(code, path="env", **variables):
    """Run code as a launcher would: by the interpreter's path, without activation. Give what it printed."""
    interpreter = read_environment(Path(path), isolated=True).interpreter
    env = {name: value for name, value in os.environ.items() if not name.startswith("ROCM_MATRIX_")}
    command = [interpreter, "-B", "-c", code]
    return subprocess.check_output(command, env=env | variables, encoding="utf-8", timeout=600).strip()


class InProcess:
    """The exit code and the output of a command that ran in this process, which saves the start of a Python."""

    def __init__(self, *arguments, answer=""):
        stdin = sys.stdin
        sys.stdin = io.StringIO(answer)
        try:
            with contextlib.redirect_stdout(io.StringIO()) as stdout, contextlib.redirect_stderr(stdout):
                self.code = main([str(argument) for argument in arguments])
        finally:
            sys.stdin = stdin
        self.output = stdout.getvalue()
        #: The output on one line, wherever it was wrapped.
        self.text = " ".join(self.output.split())


def change_settings(environment, settings):
    """Replace an environment's settings, as `tune --apply` does."""
    with open_journal(environment) as journal, with_settings(journal, settings):
        pass
