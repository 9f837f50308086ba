"""Runs the cases of `tests/comparison_cases` on real torch."""

import ast

import pytest

from support import ROOT


def cases():
    found = []
    for path in sorted((ROOT / "tests" / "comparison_cases").glob("*.py")):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.FunctionDef) and node.name.startswith("case_"):
                found.append(pytest.param(path.stem, node.name, id=f"{path.stem}: {node.name.removeprefix('case_')}"))
    return found


@pytest.mark.parametrize(("module", "name"), cases())
def test_case(workers, tmp_path, module, name):
    reply = workers.ask("comparison_cases.steps", "case", module=module, name=name, folder=str(tmp_path))
    assert reply.outcome == "passed", f"{reply.message}\n{reply.output}"
