import json
from pathlib import Path

import pytest

from rocm_matrix.cli.main import main


def _list(text, options, encoding):
    if text is not None:
        Path("m.toml").write_bytes(text.encode(encoding))
        options = ["--matrix", "m.toml", *options]
    return main(["list", "--format", "json", *options])


@pytest.fixture
def listed(capsys):
    """Give the cells of a matrix file's text, or of the default matrix for None."""

    def run(text=None, *options, encoding="utf-8"):
        exit_code = _list(text, options, encoding)
        captured = capsys.readouterr()
        assert exit_code == 0, captured.err
        return json.loads(captured.out)

    return run


@pytest.fixture
def refusal(capsys):
    """Give the message with which `list` refuses a matrix file's text or its options."""

    def run(text=None, *options):
        assert _list(text, options, "utf-8") == 2
        return capsys.readouterr().err

    return run
