"""Reading a command's options from the command line and from variables.

There is one rule of precedence: the command line, then the option's variable, then the matrix file, then the default.
An option that a matrix file can set has no default here. It stays None, and `run/execute.py` takes the file's value.
"""

from __future__ import annotations

import argparse
import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import msgspec

from rocm_matrix.util.errors import UsageError, nearest

S = TypeVar("S", bound=msgspec.Struct)

# A comma between brackets belongs to a check's name.
_COMMA = re.compile(r",(?![^\[]*\])")
_ON = ("1", "true", "yes", "on")
_OFF = ("0", "false", "no", "off")


@dataclasses.dataclass(frozen=True)
class Option:
    """An option, which can also be given as a variable: `--each-gpu` is `ROCM_MATRIX_EACH_GPU`."""

    flag: str
    help: str
    _: dataclasses.KW_ONLY
    #: A `list` takes commas and may be repeated. `repeated` keeps each value whole. Both give a tuple.
    kind: Literal["value", "list", "repeated", "switch"] = "value"
    metavar: str | None = None
    #: Turns one word into its value. It raises ValueError, with a sentence for the user, if it cannot.
    read: Callable[[str], Any] = str
    choices: Sequence[str] = ()
    default: Any = None
    required: bool = False
    aliases: tuple[str, ...] = ()
    #: The attribute of the parsed arguments, where it is not the flag's own name.
    store_as: str | None = None
    #: What a switch stores when it is on.
    when_on: Any = True
    #: Whether [run] in a matrix file can set it. Such a switch also has a `--no-` form.
    in_matrix_file: bool = False
    #: The flags that, on the command line, make this option's variable count for nothing. `--` is a user's command.
    overruled_by: tuple[str, ...] = ()
    #: The heading under which `--help` lists it.
    group: str | None = None

    @property
    def name(self) -> str:
        return self.store_as or self.flag.removeprefix("--").replace("-", "_")

    @property
    def variables(self) -> list[str]:
        long_flags = [flag for flag in (self.flag, *self.aliases) if flag.startswith("--")]
        return ["ROCM_MATRIX_" + flag.removeprefix("--").upper().replace("-", "_") for flag in long_flags]

    def but(self, **changes: Any) -> Option:
        """Give this option as one command takes it: with its own `help`, `default`, `required` or `group`."""
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True)
class Positional:
    """An argument without a flag. It has no variable."""

    name: str
    help: str
    _: dataclasses.KW_ONLY
    metavar: str | None = None
    #: As argparse's `nargs`; None is exactly one.
    count: Literal["?", "*", "+"] | None = None
    read: Callable[[str], Any] = str
    choices: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class UserCommand:
    """The words after `--`, stored as `command`. None of them is ever read as an option of ours."""

    help: str
    needs_dashes: bool = True


Parameter = Option | Positional | UserCommand


def parse_arguments(
    parser: argparse.ArgumentParser, parameters: Sequence[Parameter], arguments: Sequence[str]
) -> argparse.Namespace:
    """Declare the parameters to the parser, and give each its value."""
    _declare(parser, parameters)
    user_command = next((each for each in parameters if isinstance(each, UserCommand)), None)
    ours, theirs = list(arguments), []
    if user_command and "--" in ours:
        dashes = ours.index("--")
        ours, theirs = ours[:dashes], ours[dashes + 1 :]
    args = parser.parse_args(ours)
    if user_command:
        if args.command and (theirs or user_command.needs_dashes):
            parser.error(f"unexpected {args.command[0]!r}. Lists take commas, and a command of yours follows `--`.")
        args.command = (*args.command, *theirs)
    options = [each for each in parameters if isinstance(each, Option)]
    for name, value in _values(options, vars(args), has_command=bool(theirs)).items():
        setattr(args, name, value)
    missing = [option.flag for option in options if option.required and not getattr(args, option.name)]
    if missing:
        parser.error(f"the following arguments are required: {', '.join(missing)}")
    return args


def as_record(kind: type[S], args: argparse.Namespace, **more: Any) -> S:
    """Fill a record's fields from the arguments of the same names. The other fields keep their defaults."""
    given = {name: value for name, value in vars(args).items() if name in kind.__struct_fields__}
    return kind(**(given | more))


def as_words(options: Iterable[Option], args: argparse.Namespace) -> tuple[str, ...]:
    """Spell out those of the options that were given, for a command line that repeats them."""
    words: list[str] = []
    for option in options:
        value = getattr(args, option.name, _unset(option))
        if value == _unset(option):
            continue
        if option.kind == "switch":
            words.append(option.flag if value else option.flag.replace("--", "--no-", 1))
        elif option.kind == "list":
            words += [option.flag, ",".join(value)]
        elif option.kind == "repeated":
            words += [f"{option.flag}={each}" for each in value]
        elif isinstance(value, float):
            words += [option.flag, f"{value:g}"]
        else:
            words += [option.flag, str(value)]
    return tuple(words)


def _declare(parser: argparse.ArgumentParser, parameters: Sequence[Parameter]) -> None:
    groups: dict[str | None, Any] = {None: parser}
    for parameter in parameters:
        if isinstance(parameter, UserCommand):
            parser.add_argument("command", nargs="*", metavar="-- COMMAND", help=parameter.help)
        elif isinstance(parameter, Positional):
            details: dict[str, Any] = {"nargs": parameter.count, "choices": parameter.choices or None}
            parser.add_argument(
                parameter.name, metavar=parameter.metavar, type=parameter.read, help=parameter.help, **details
            )
        else:
            if parameter.group not in groups:
                groups[parameter.group] = parser.add_argument_group(parameter.group)
            flags = sorted([parameter.flag, *parameter.aliases], key=lambda flag: flag.startswith("--"))
            groups[parameter.group].add_argument(*flags, **_argparse_details(parameter))


def _argparse_details(option: Option) -> dict[str, Any]:
    """Say how argparse collects an option. It leaves the words as typed, and stores nothing if there are none."""
    help_text = f"{option.help} (required)" if option.required else option.help
    details: dict[str, Any] = {"dest": option.flag, "default": argparse.SUPPRESS, "help": help_text}
    if option.kind != "switch":
        return details | {"action": "append", "metavar": option.metavar or "{" + ",".join(option.choices) + "}"}
    if option.in_matrix_file:
        return details | {"action": argparse.BooleanOptionalAction}
    return details | {"action": "store_true"}


def _values(options: Sequence[Option], parsed: dict[str, Any], *, has_command: bool) -> dict[str, Any]:
    """Apply the rule of precedence. This takes the words that argparse collected out of `parsed`."""
    typed = {option.flag: parsed.pop(option.flag) for option in options if option.flag in parsed}
    values: dict[str, Any] = {}
    for option in options:
        if option.flag in typed:
            values[option.name] = _read(option, typed[option.flag], option.flag)
    flags = {*typed, "--"} if has_command else set(typed)
    for option in options:
        if option.name not in values and flags.isdisjoint(option.overruled_by):
            values |= _from_variable(option, os.environ)
    for option in options:
        values.setdefault(option.name, _unset(option))
    return values


def _from_variable(option: Option, environment: Mapping[str, str]) -> dict[str, Any]:
    """Give the option's name and value if its variable is set, and else nothing."""
    for variable in option.variables:
        text = environment.get(variable, "").strip()
        if not text:
            continue
        if option.kind != "switch":
            return {option.name: _read(option, [text], variable)}
        if text.lower() in _ON:
            return {option.name: option.when_on}
        if text.lower() not in _OFF:
            raise UsageError(f"{variable}: {text!r} is neither on nor off. Set it to 1 or 0.")
        if option.in_matrix_file:
            return {option.name: False}
    return {}


def _read(option: Option, typed: Any, where: str) -> Any:
    if option.kind == "switch":
        return option.when_on if typed else False
    if option.kind == "list":
        words = [word.strip() for word in _COMMA.split(",".join(typed))]
        return tuple(_read_word(option, word, where) for word in words if word)
    values = tuple(_read_word(option, word, where) for word in typed)
    return values if option.kind == "repeated" else values[-1]


def _read_word(option: Option, word: str, where: str) -> Any:
    if option.choices:
        if word.lower() not in option.choices:
            raise UsageError(f"{where}: invalid choice {word!r}. {nearest(word, option.choices)}")
        return word.lower()
    try:
        return option.read(word)
    except ValueError as error:
        raise UsageError(f"{where}: {error}") from None


def _unset(option: Option) -> Any:
    """Give the value of an option that was not given."""
    if option.kind in ("list", "repeated"):
        return option.default or ()
    if option.kind == "switch" and not option.in_matrix_file:
        return False
    return option.default
