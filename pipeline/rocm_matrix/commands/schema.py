"""Print the JSON Schema of matrix files, for editors, or of results.json, for scripts.

examples:
  rocm-matrix schema matrix > matrix.schema.json
  rocm-matrix schema results
"""

from __future__ import annotations

import argparse
import json
from typing import Any

import msgspec

from rocm_matrix.cli.parsing import Positional
from rocm_matrix.matrix.schema import MatrixFile
from rocm_matrix.results.types import Results

_TYPES = {"matrix": MatrixFile, "results": Results}


PARAMETERS = (Positional("kind", "which schema", choices=tuple(_TYPES)),)


def main(args: argparse.Namespace) -> int:
    schema = msgspec.json.schema(_TYPES[args.kind])
    if args.kind == "matrix":
        schema = _as_typed(schema)
    print(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=1))
    return 0


def _as_typed(node: Any) -> Any:
    """Allow what the loader does: a bare value for a list, and an unquoted number such as 7.10 for text."""
    if isinstance(node, list):
        return [_as_typed(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _as_typed(value) for key, value in node.items()}
    if node.get("type") == "array":
        return {"anyOf": [node, node["items"]]}
    if node.get("type") == "string" and "format" not in node:
        return node | {"type": ["string", "number"]}
    return node
