"""The published JSON Schemas."""

import json

import msgspec
import pytest
import tomli
from jsonschema import Draft202012Validator

from rocm_matrix.cli.main import main
from support import ROOT
from support.results import every_status


def validator(kind):
    schema = json.loads((ROOT / f"docs/schemas/{kind}.schema.json").read_text(encoding="utf-8"))
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.mark.parametrize("kind", ["matrix", "results"])
def test_the_published_schema_is_current(kind, capsys):
    advice = f"run: rocm-matrix schema {kind} > docs/schemas/{kind}.schema.json"
    assert main(["schema", kind]) == 0
    assert json.loads(capsys.readouterr().out) == validator(kind).schema, advice


@pytest.mark.parametrize("path", sorted((ROOT / "matrices").glob("*.toml")), ids=lambda path: path.name)
def test_the_shipped_matrices_are_valid(path):
    validator("matrix").validate(tomli.loads(path.read_text(encoding="utf-8")))


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ('[matrix]\nrocm = 7.10\ngfx = "gfx1151"\npython = [3.12]', True),
        ('[project]\ncommands = ["pytest", "-x"]', True),
        ('[matrix]\ngxf = "gfx1151"', False),
        ("[matrix]\nrocm = true", False),
        ('[[policy.waive]]\ncheck = "gemm"', False),
    ],
)
def test_matrix_files_as_people_type_them(text, valid):
    assert validator("matrix").is_valid(tomli.loads(text)) == valid


def test_results():
    written = json.loads(msgspec.json.encode(every_status()))
    validator("results").validate(written)
    written["cells"][0]["status"] = "green"
    assert not validator("results").is_valid(written)
