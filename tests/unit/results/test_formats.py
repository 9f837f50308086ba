"""Files that a release wrote or shipped must open, whole, in every later one. Never edit those in tests/formats."""

import json

import msgspec
import pytest

from rocm_matrix.matrix.load import load_matrix
from rocm_matrix.results.lock import Lock
from rocm_matrix.results.storage import read_json
from rocm_matrix.results.types import Results
from rocm_matrix.util.errors import UsageError
from support import ROOT, leaves

FORMATS = ROOT / "tests" / "formats"


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*/*.json")), ids=lambda path: path.parts[-2] + path.name)
def test_results_and_locks_lose_nothing(path):
    record = read_json(path, {"results": Results, "lock": Lock}[path.stem])
    assert leaves(json.loads(path.read_text(encoding="utf-8"))) <= leaves(msgspec.to_builtins(record))


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*/*.toml")), ids=lambda path: path.parts[-2] + path.name)
def test_matrix_files_open(path):
    assert "gfx1151" in load_matrix(str(path)).file.matrix.gfx


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "results.json").write_text('{"schema": 99, "cells": {}}', encoding="utf-8")
    with pytest.raises(UsageError, match="Upgrade"):
        read_json(tmp_path / "results.json", Results)
