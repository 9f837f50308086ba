"""Reading TOML into typed tables, forgiving what is unambiguous and naming the key of what is not."""

from __future__ import annotations

from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from rocm_matrix.errors import UsageError, nearest

T = TypeVar("T")


def convert(document: dict[str, Any], kind: type[T], file: str) -> T:
    try:
        return msgspec.convert(_tidy(document, inspect.type_info(kind), ""), kind, strict=False)
    except (msgspec.ValidationError, ValueError) as error:
        problem, _, key = str(error).partition(" - at `$.")
        place = f"{key.rstrip('`')}: " if key else ""
        raise UsageError(f"{file}: {place}{problem.rstrip('.')}{'' if problem.endswith('?') else '.'}") from None


def _tidy(value: Any, kind: inspect.Type, key: str) -> Any:
    if isinstance(kind, inspect.UnionType):
        kind = _member_for(value, kind)
    if isinstance(kind, inspect.StructType):
        return _tidy_table(_expect_table(value, key), kind, key)
    if isinstance(kind, inspect.DictType):
        table = _expect_table(value, key)
        return {name: _tidy(item, kind.value_type, f"{key}.{name}") for name, item in table.items()}
    if isinstance(kind, inspect.VarTupleType):
        return _tidy_list(value, kind, key)
    if isinstance(kind, inspect.LiteralType):
        word = str(value).lower().replace("_", "-")
        if word not in kind.values:
            raise ValueError(f"{key}: unknown value {value!r}. {nearest(word, map(str, kind.values))}")
        return word
    if isinstance(kind, inspect.StrType):
        if isinstance(value, bool) or not isinstance(value, (str, int)) or "\0" in str(value):
            raise ValueError(f"{key}: expected text, found {value!r}. Write one value, in quotes")
        return str(value)
    return value


def _member_for(value: Any, union: inspect.UnionType) -> inspect.Type:
    """Pick the type that a value is meant to have. TOML has no null, so `X | None` is an X."""
    tables = [member for member in union.types if isinstance(member, inspect.StructType)]
    if tables and isinstance(value, dict):
        return tables[0]
    return union.types[0]


def _tidy_list(value: Any, kind: inspect.VarTupleType, key: str) -> list[Any]:
    items = value if isinstance(value, list) else [value]
    is_command = key.endswith(".build") or key.startswith("project.commands[")
    if is_command and isinstance(value, str) and " " in value.strip():
        raise ValueError(f'{key}: a command is a list of arguments, run without a shell. Write it as ["pytest", "-x"]')
    if key == "project.commands" and items and all(isinstance(item, str) for item in items):
        items = [items] if len(items) > 1 and " " not in items[0] else items  # One command, without the outer list.
    return [_tidy(item, kind.item_type, f"{key}[{position}]") for position, item in enumerate(items)]


def _expect_table(value: Any, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{key}: expected a table, found {value!r}. Write it as {{ key = value }}")
    return value


def _tidy_table(table: dict[str, Any], kind: inspect.StructType, key: str) -> dict[str, Any]:
    fields = {field.encode_name: field for field in kind.fields}
    tidy = {}
    for typed, value in table.items():
        name = typed.lower().replace("_", "-")
        place = f"{key}.{typed}".lstrip(".")
        if name not in fields:
            misplaced = not key and not isinstance(value, dict) and name in ("rocm", "channel", "gfx", "os", "python")
            advice = "Put it under a [matrix] line." if misplaced else nearest(name, fields)
            raise ValueError(f"unknown key {place!r}. {advice}")
        if name in tidy:
            raise ValueError(f"{place}: given twice. Remove one")
        if value == [] and key == "matrix":
            raise ValueError(f"{place}: an empty list makes no cells. Add a value, or remove the key")
        tidy[name] = _tidy(value, fields[name].type, place)
    if missing := [name for name, field in fields.items() if field.required and name not in tidy]:
        raise ValueError(f"{key}: {missing[0]!r} is missing. Add it")
    return tidy
