import shutil
import subprocess
import sys

import pytest

from rocm_matrix.util.shells import command_line, set_variable

WORDS = ["two words", "it's", "$HOME", "a;b&c|d", "7.10", "torch>=2", "%PATH%", "x%2By", "a%2Bb c&d%2Be", "`tick`"]
PROGRAMS = {"bash": "bash", "powershell": "pwsh", "cmd": "cmd"}


def typed_into(shell, assignment, call):
    """Give what a shell prints for an assignment and then a call of a program."""
    options = {"encoding": "utf-8", "timeout": 120}
    if shell == "cmd":  # /c reads a line as the prompt does. Wine's cmd runs only the first line of a pipe.
        return subprocess.check_output(f'cmd /s /c "{assignment}& {call}"', **options)
    if shell == "powershell":
        return subprocess.check_output(["pwsh", "-Command", "-"], input=f"{assignment}\n& {call}\n", **options)
    return subprocess.check_output(["bash"], input=f"{assignment}\n{call}\n", **options)


@pytest.mark.parametrize("shell", PROGRAMS)
def test_every_word_and_value_arrives_unchanged(shell, tmp_path):
    if not shutil.which(PROGRAMS[shell]) or (shell == "bash" and sys.platform == "win32"):
        pytest.skip(f"needs {PROGRAMS[shell]}")
    show = tmp_path / "show.py"
    show.write_text("import os, sys; print('got', [*sys.argv[1:], os.environ['VALUE']])", encoding="utf-8")
    value = " ".join(WORDS)
    call = command_line([sys.executable, show.name, *WORDS], shell)
    output = typed_into(shell, set_variable("VALUE", value, shell), call)
    assert f"got {[*WORDS, value]}" in output
