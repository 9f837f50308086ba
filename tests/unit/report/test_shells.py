import shutil
import subprocess
import sys

import pytest

from rocm_matrix.report.shells import command_line, set_variable

WORDS = ["two words", "it's", "$HOME", "a;b&c|d", "7.10", "torch>=2", "%PATH%", "x%2By", "`tick`"]
PROGRAMS = {"bash": "bash", "powershell": "pwsh", "cmd": "cmd"}


@pytest.mark.parametrize("shell", PROGRAMS)
def test_every_word_and_value_arrives_unchanged(shell, tmp_path):
    if not shutil.which(PROGRAMS[shell]) or (shell == "bash" and sys.platform == "win32"):
        pytest.skip(f"needs {PROGRAMS[shell]}")
    show = tmp_path / "show.py"
    show.write_text("import os, sys; print('got', [*sys.argv[1:], os.environ['VALUE']])", encoding="utf-8")
    value = " ".join(WORDS)
    call = command_line([sys.executable, show.name, *WORDS], shell)
    script = f"{set_variable('VALUE', value, shell)}\n{'& ' if shell == 'powershell' else ''}{call}\n"
    options = ["-Command", "-"] if shell == "powershell" else []
    output = subprocess.check_output([PROGRAMS[shell], *options], input=script, encoding="utf-8", timeout=120)
    assert f"got {[*WORDS, value]}" in output
