"""Reading TOML into typed tables, forgiving what is unambiguous and naming the key of what is not."""

from __future__ import annotations

from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from rocm_matrix.util.errors import UsageError, nearest

T = TypeVar("T")

_OFTEN_MISPLACED = ("rocm", "channel", "gfx", "os", "python", "settings")
_TYPE_OF_VALUE: dict[type, type] = {dict: inspect.StructType, list: inspect.VarTupleType, int: inspect.IntType}


def convert(document: dict[str, Any], kind: type[T], file: str) -> T:
    """Turn a parsed TOML document into a typed table. `file` is its name, for errors."""
    try:
        return msgspec.convert(_tidy(document, inspect.type_info(kind), ""), kind, strict=False)
    except (msgspec.ValidationError, ValueError) as error:
        problem, _, key = str(error).partition(" - at `$.")
        if key:
            problem = f"{key.rstrip('`')}: {problem}"
        if not problem.endswith((".", "?")):
            problem += "."
        raise UsageError(f"{file}: {problem}") from None


def _tidy(value: Any, kind: inspect.Type, key: str) -> Any:
    """Bring a value into the form that its type needs. Raises ValueError, which names `key`, if it has no such form."""
    if isinstance(kind, inspect.UnionType):
        kind = _member_for(value, kind)
    if isinstance(kind, inspect.StructType):
        return _tidy_table(_expect_table(value, key), kind, key)
    if isinstance(kind, inspect.DictType):
        return _tidy_mapping(_expect_table(value, key), kind, key)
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
    fitting = [member for member in union.types if type(member) is _TYPE_OF_VALUE.get(type(value))]
    return (fitting or union.types)[0]


def _tidy_mapping(table: dict[str, Any], kind: inspect.DictType, key: str) -> dict[str, Any]:
    if key.startswith("settings.") and isinstance(table.get("env"), dict):  # Written as in the other tables.
        table = {name: value for name, value in table.items() if name != "env"} | table["env"]
    return {name: _tidy(value, kind.value_type, f"{key}.{name}") for name, value in table.items()}


def _tidy_list(value: Any, kind: inspect.VarTupleType, key: str) -> list[Any]:
    is_command = key.endswith(".build") or key.startswith("project.commands[")
    if is_command and isinstance(value, str) and " " in value.strip():
        raise ValueError(f'{key}: a command is a list of arguments, run without a shell. Write it as ["pytest", "-x"]')
    items = value if isinstance(value, list) else [value]
    if key == "project.commands" and _is_one_command(items):
        items = [items]
    return [_tidy(item, kind.item_type, f"{key}[{position}]") for position, item in enumerate(items)]


def _is_one_command(items: list[Any]) -> bool:
    """Say whether a list of commands is really the words of one, without the outer list."""
    return len(items) > 1 and all(isinstance(item, str) for item in items) and " " not in items[0]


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
        if not key and name in _OFTEN_MISPLACED and not isinstance(value, dict):
            raise ValueError(f"unknown key {place!r}. Put it under a [matrix] line.")
        if name not in fields:
            raise ValueError(f"unknown key {place!r}. {nearest(name, fields)}")
        if name in tidy:
            raise ValueError(f"{place}: given twice. Remove one")
        if value == [] and key == "matrix":
            raise ValueError(f"{place}: an empty list makes no cells. Add a value, or remove the key")
        tidy[name] = _tidy(value, fields[name].type, place)
    for name, field in fields.items():
        if field.required and name not in tidy:
            raise ValueError(f"{key}: {name!r} is missing. Add it")
    return tidy
