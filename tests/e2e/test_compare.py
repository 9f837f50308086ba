import json
from pathlib import Path

import pytest

from rocm_matrix.results import storage
from support.fleet import on_host
from support.results import bench, cell, results, save


def test_by_default_the_last_two_runs_are_compared(tmp_path):
    for run, status in (("1", "failed"), ("2", "passed"), ("3", "failed")):
        storage.remember(tmp_path / "cache", results(cell(status, run=run)))
    ended = on_host(".", "compare")
    assert ended.returncode == 1
    assert "From run 2 to run 3" in ended.stdout
    assert f"Newly broken\n  {cell().id} on alpha\n    gemm[float16]: " in ended.stdout


def test_a_planted_slowdown_is_caught_beyond_the_threshold():
    old = save(Path("old"), cell(checks=(bench(100),)))
    new = save(Path("new"), cell(checks=(bench(75),)))
    ended = on_host(".", "compare", old, new, "--json")
    (change,) = json.loads(ended.stdout)["changes"]
    assert ended.returncode == 1
    assert change["kind"] == "slower"
    assert change["percent"] == -25
    assert on_host(".", "compare", old, new, "--threshold", "30%").returncode == 0
    assert on_host(".", "compare", new, old).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "fewer than two runs"),
        (["a"], "both OLD and NEW"),
        (["a", "a", "--threshold", "nan"], "no percentage"),
        (["damaged.json", "a"], "damaged.json: damaged"),
    ],
)
def test_bad_usage(arguments, message):
    save(Path("a"), cell())
    Path("damaged.json").write_text("{", encoding="utf-8")
    ended = on_host(".", "compare", *arguments)
    assert ended.returncode == 2
    assert message in ended.stderr
