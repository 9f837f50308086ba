"""Reading the settings file as a shell user expects, without `re` or `shlex`, which are slow to import."""

from __future__ import annotations

import os

TYPE_CHECKING = False  # Importing `typing` would slow down every start of Python.
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

#: The one setting that is no variable. Its value is `True` or `False`.
CUDNN_SWITCH = "torch.backends.cudnn.enabled"
_EXPORT = ("export ", "export\t")
#: Before any other character, a backslash is itself, as in a Windows path.
_ESCAPABLE = tuple("$`\"' ;#")


def parse(content: bytes) -> tuple[dict[str, str], list[int]]:
    """Return a file's settings, and the numbers of the lines that are not settings."""
    settings = {}
    bad_lines = []
    for number, found in enumerate(parse_lines(lines_of(content)), 1):
        if found is None:
            bad_lines.append(number)
        else:
            settings.update(found)
    return settings, bad_lines


def lines_of(content: bytes) -> list[str]:
    """Split a file that the user edits into lines. A byte that is not UTF-8 becomes an unprintable character."""
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):  # Windows PowerShell saves text as UTF-16.
        text = content.decode("utf-16", "replace")
    else:
        text = content.decode("utf-8-sig", "surrogateescape")
    return [as_typed(line) for line in text.split("\n")]


def as_typed(line: str) -> str:
    """Return a line without the zero bytes of UTF-16, which PowerShell's `>>` appends to a file of any encoding."""
    line = line.strip("\0")
    return (line if line[1::2].strip("\0") else line[::2]).strip("\r")


def parse_lines(lines: list[str]) -> Iterator[dict[str, str] | None]:
    """Yield the settings of each line, or None for a line that cannot be read."""
    earlier: dict[str, str] = {}
    for line in lines:
        try:
            found = _Line(as_typed(line), earlier).assignments()
        except ValueError:
            yield None
        else:
            earlier.update(found)
            yield found


def can_be_applied(name: str, value: str) -> bool:
    """Say whether a name and a value can be applied."""
    if name == CUDNN_SWITCH:
        return value.lower() in ("true", "false", "1", "0")
    return name.isascii() and name.isidentifier() and value.isprintable()


class _Line:
    """Reads one line from left to right. What only a real shell could work out raises ValueError."""

    def __init__(self, text: str, earlier: Mapping[str, str]) -> None:
        self._rest = text.strip()
        self._earlier = earlier
        self._found: dict[str, str] = {}
        self._name = ""

    def assignments(self) -> dict[str, str]:
        while self._rest and not self._rest.startswith("#"):
            if self._rest.startswith(_EXPORT):
                self._take(len("export"))
            name, equals, rest = self._rest.partition("=")
            self._name, self._rest = name.strip(), rest
            value = self._value()
            if not equals or not can_be_applied(self._name, value):
                raise ValueError(name)
            self._found[self._name] = value
            self._rest = self._rest.lstrip("; \t")
        return self._found

    def _value(self) -> str:
        if not self._is_at_end():
            self._rest = self._rest.lstrip()
        is_json = self._rest.startswith(("{", "["))  # Its quotes belong to it.
        value = ""
        while not self._is_at_end():
            first = self._rest[0]
            if first in "'\"" and not is_json and (not value or first in self._rest[1:]):
                value += self._quoted(self._take(1))
            elif first == "~" and value[-1:] in ("", ":"):
                value += self._home()
            elif self._rest.startswith(("&&", "||", "; ")):
                raise ValueError(self._rest)
            else:
                value += self._piece()
        return value

    def _is_at_end(self) -> bool:
        """Say whether nothing, a comment or another assignment follows. Other words belong to the value."""
        following = self._rest.lstrip("; \t")
        if following == self._rest:
            return not following
        name, equals, _ = following.partition("=")
        is_assignment = bool(equals) and (name == CUDNN_SWITCH or (name.isidentifier() and name.isupper()))
        return not following or is_assignment or following.startswith(("#", *_EXPORT))

    def _quoted(self, quote: str) -> str:
        text = ""
        while not self._rest.startswith(quote):
            if not self._rest:
                raise ValueError(quote)
            if quote == "'" or self._rest == '\\"':  # The latter is a Windows path that ends in a backslash.
                text += self._take(1)
            else:
                text += self._piece()
        self._take(1)
        return text

    def _piece(self) -> str:
        """Read one character, an escaped one, or a variable."""
        first = self._take(1)
        if first == "\\" and self._rest.startswith(_ESCAPABLE):
            return self._take(1)
        if first == "`" or (first == "$" and self._rest.startswith("(")):
            raise ValueError(first)
        if first != "$":
            return first
        if self._rest.startswith("{"):
            name, has_default, default = self._take(self._rest.index("}") + 1)[1:-1].partition(":-")
            if has_default and name == self._name:  # The user's own variable wins in any case.
                return _Line(f"X={default}", self._earlier).assignments()["X"]
            return self._variable(name, default if has_default else None)
        name = ""
        while self._rest[:1].isalnum() or self._rest.startswith("_"):
            name += self._take(1)
        return self._variable(name, None) if name else first

    def _variable(self, name: str, default: str | None) -> str:
        if name == self._name:  # As in PATH=bin:$PATH, which would never apply, since the user's own PATH wins.
            raise ValueError(name)
        for known in (os.environ, self._found, self._earlier):
            if name in known and (known[name] or default is None):
                return known[name]
        if name == "HOME":
            return os.path.expanduser("~")  # noqa: PTH111
        if default is None or "$" in default:
            raise ValueError(name)
        return default

    def _home(self) -> str:
        word = self._take(1)
        while self._rest[:1].isalnum():
            word += self._take(1)
        return os.path.expanduser(word)  # noqa: PTH111

    def _take(self, count: int) -> str:
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken
