"""Keeping secrets out of everything that is shown or stored.

Secrets that this process knows are removed by value, wherever they appear: those in the variables that it inherited,
and those in the URLs that were passed to `remember_url`. Credentials in any other URL are recognised by their place.
"""

from __future__ import annotations

import base64
import functools
import json
import os
import re
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote

HIDDEN = "***"

_USERINFO = re.compile(r"(?<=://)[^/\s\"\\]{1,4096}@")
_USERINFO_WITH_SLASH = re.compile(r"(?<=://)[^/\s\"\\:@\[]{1,256}:(?!\d+/)[^\s\"\\@]{1,1024}@")
_QUERY_SECRET = re.compile(r"(?i)([?&][\w-]{0,32}(?:token|signature|sig|credential|password|secret|key)=)[^&#\s\"'\\]+")

_URL_VARIABLE = re.compile(r"(?i)(?:PIP|UV)_.*(?:INDEX|INDEX_URL|FIND_LINKS)|.*_PROXY|ROCM_MATRIX_MIRROR")
_SECRET_VARIABLE = re.compile(
    r"(?i).*(?:TOKEN|PASSWORD|PASSWD|PASSPHRASE|SECRET|(?:API|ACCESS|SECRET|PRIVATE)_?KEY|_PASS|_PAT)"
)
#: These often hold a secret, but SSH_AUTH_SOCK, GIT_AUTHOR_NAME and PASSWORD_FILE do not.
_DOUBTFUL_VARIABLE = re.compile(
    r"(?i).*(?:TOKEN_|SECRET|PASSW|PASSPHRASE|CREDENTIAL|AUTH|COOKIE|WEBHOOK|_KEY_).*|.*(?:(?<!CACHE_)KEY|_PWD|_DSN)"
)
#: These name a secret beyond doubt, unless their ending says that they only tell of one.
_SUFFIXED_SECRET_VARIABLE = re.compile(
    r"(?i)(?!.*_(?:FILE|PATH|DIR|NAME|URL|VERSION|ID)$).*(?:TOKEN_|PASSW|SECRET_|CREDENTIAL).*"
)
_SECRET_LABEL = r"(?:password|passwd|secret|api[-_]?key|(?:access|auth|api|hf)[-_]token|(?<!\w)token)"
#: A secret inside a longer text, such as a header, a connection string or a command line.
_LABELLED_SECRET = re.compile(
    rf"(?i)(?P<label>\bBearer |Authorization: *\w+ |{_SECRET_LABEL}=|--[\w-]{{0,20}}?{_SECRET_LABEL} )"
    r"(?P<value>[^\s;&]+)"
)
_PATH = re.compile(r"[/~]|[A-Za-z]:[\\/]")
_AUTHORITY = re.compile(r"(?P<host>\[[0-9a-fA-F:.]+\]|[\w.-]+)(?P<port>:\d+)?(?=[/?#]|$)")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
#: The folders after which package hosts put a token.
_BEFORE_TOKEN = ("t", "token", "priv")
_SHORTEST_SECRET = 8
_SHORTEST_SECRET_WORD = 16
_SHORTEST_NAMED_SECRET = 5
#: Reports are full of these.
_ORDINARY_VALUE = re.compile(r"(?i)[\d.]+|true|false|(?:gfx|b?float|u?int|rocm)[\da-f.]+")
#: In JSON, a line break before a word is the two characters `\n`.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))"
_WORD_END = r"(?![A-Za-z0-9])"


class UrlParts(NamedTuple):
    scheme: str
    #: `user:password` as it was written, or "".
    userinfo: str
    #: The host and all that follows it.
    location: str


def split_typed_url(url: str) -> UrlParts:
    """Split a URL that a person wrote. Unlike `urlsplit`, this copes with `/`, `[`, `#` and `@` in a password."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        scheme, rest = "", url
    if scheme == "file" or _starts_with_host(rest):
        return UrlParts(scheme, "", rest)
    for at_sign in re.finditer("@", rest):
        location = rest[at_sign.end() :]
        if _starts_with_host(location):
            return UrlParts(scheme, rest[: at_sign.start()], location)
    userinfo, _, location = rest.rpartition("@")
    return UrlParts(scheme, userinfo, location)


def _starts_with_host(text: str) -> bool:
    authority = _AUTHORITY.match(text)
    if authority is None:
        return False
    if "@" not in text or "/@" in text:
        return True
    # With an `@` still to come, `user:123/abc@host` must not pass for the host `user`.
    host = authority["host"]
    return "." in host or host.startswith("[") or host == "localhost"


class _KnownSecrets:
    """The secrets of this process, compiled into one pattern."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._patterns: dict[str, str] = {}
        self.pattern: re.Pattern[str] | None = None
        #: The beginnings of URLs, up to and including a token in their path.
        self.url_prefixes: tuple[str, ...] = ()

    def add_value(self, secret: str) -> None:
        """Hide a value wherever it stands alone. One that could be an ordinary word is hidden only inside its URL."""
        is_word = secret.isalpha() and secret.islower() and len(secret) < _SHORTEST_SECRET_WORD
        if len(secret) >= _SHORTEST_SECRET and not is_word and not secret.isdecimal():
            self._add(secret, before=_WORD_START, after=_WORD_END)

    def add_variable(self, name: str, secret: str) -> None:
        """Hide the value of a variable that is a secret beyond doubt. Any value is hidden where it follows the name."""
        self.add_value(secret)
        is_distinctive = not (secret.isalpha() and secret.islower()) and not _ORDINARY_VALUE.fullmatch(secret)
        if len(secret) >= _SHORTEST_NAMED_SECRET and is_distinctive:
            self._add(secret, before=_WORD_START, after=_WORD_END)
        elif secret.strip():
            labels = (f"{name}=", f"{name}='", f"{name}: ", f"{name}': '", f'{name}": "')
            self._add(secret, before=f"(?:{'|'.join(f'(?<={re.escape(label)})' for label in labels)})", after=_WORD_END)

    def add_userinfo(self, userinfo: str) -> None:
        user, colon, password = userinfo.partition(":")
        if colon:
            self._add(userinfo, before="", after="(?=@)")
        self.add_value(password or user)
        header = f"{unquote(user)}:{unquote(password)}".encode("utf-8", "surrogateescape")
        self.add_value(base64.b64encode(header).decode("ascii"))

    def add_path_token(self, token: str, url_prefix: str) -> None:
        self._add(token, before="(?<=/)", after=r"(?![\w-])")
        self.add_value(token)
        with self._lock:
            self.url_prefixes = tuple(dict.fromkeys([*self.url_prefixes, url_prefix]))

    def _add(self, secret: str, *, before: str, after: str) -> None:
        with self._lock:
            for spelling in _spellings(secret):
                self._patterns[before + re.escape(spelling) + after] = spelling
            longest_first = sorted(self._patterns, key=lambda pattern: -len(self._patterns[pattern]))
            first_characters = "".join({re.escape(spelling[0]) for spelling in self._patterns.values()})
            # The look-ahead lets the search skip most of a long text quickly.
            self.pattern = re.compile(f"(?=[{first_characters}])(?:{'|'.join(longest_first)})")


def _spellings(secret: str) -> set[str]:
    """Return a secret as typed, percent-decoded and percent-encoded, and each as JSON and Python quote it."""
    decoded = unquote(secret)
    plain = {secret, decoded}
    plain.update(quote(decoded, safe=safe, errors="surrogateescape") for safe in ("", ":"))
    escaped = {json.dumps(text, ensure_ascii=ascii_only)[1:-1] for text in plain for ascii_only in (True, False)}
    quoted_by_python = {repr(text)[1:-1] for text in plain}
    return plain | escaped | quoted_by_python


@functools.cache
def _known() -> _KnownSecrets:
    known = _KnownSecrets()
    _add_variables(known, os.environ)
    return known


def may_be_secret(name: str) -> bool:
    """Say whether a variable is named so that its value must not be recorded."""
    return bool(_SECRET_VARIABLE.fullmatch(name) or _DOUBTFUL_VARIABLE.fullmatch(name))


def _holds_a_secret(name: str, value: str) -> bool:
    """Say whether a variable's value is to be hidden in all text, where a wrong guess would spoil a report."""
    if _SECRET_VARIABLE.fullmatch(name):
        return True
    if not may_be_secret(name) or _PATH.match(value):
        return False
    has_digit = any(map(str.isdecimal, value))
    return _looks_like_token(value) or (has_digit and bool(_SUFFIXED_SECRET_VARIABLE.fullmatch(name)))


def _add_variables(known: _KnownSecrets, variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if _holds_a_secret(name, value):
            known.add_variable(name, value)
            # A key of several lines is also printed line by line, and a token without its line break.
            for line in filter(_looks_like_token, value.splitlines()):
                known.add_value(line.strip())
        elif _URL_VARIABLE.fullmatch(name):
            for entry in re.split(r"\s+|,(?=\w+://)", value):
                _add_url(known, re.sub(r"^[\w.-]+=", "", entry))  # uv allows NAME=URL.
            if "@" in value and value.count("://") == 1:  # The password may hold a space.
                _add_url(known, value)
        else:
            _add_labelled(known, value)


def _add_labelled(known: _KnownSecrets, text: str) -> None:
    for found in _LABELLED_SECRET.finditer(text):
        if not _PATH.match(found["value"]):
            known.add_value(found["value"].strip("\"'"))


def _add_url(known: _KnownSecrets, url: str) -> None:
    parts = split_typed_url(url)
    if parts.userinfo:
        known.add_userinfo(parts.userinfo)
    if parts.scheme not in ("http", "https"):
        return
    segments = parts.location.partition("?")[0].split("/")
    for position in range(1, len(segments)):
        segment = segments[position]
        if segment and (segments[position - 1] in _BEFORE_TOKEN or _looks_like_token(segment)):
            known.add_path_token(segment, f"{parts.scheme}://{'/'.join(segments[: position + 1])}")


def _looks_like_token(segment: str) -> bool:
    """Tell a random string from a folder's name, such as `rocm-rel-7.2`, `gfx110X-dgpu` or `manylinux2014`."""
    if _UUID.search(segment):
        return True
    if len(segment) >= 10 and re.search("(?i)token|secret", segment):
        return True
    for word in re.findall(r"[A-Za-z0-9]{10,}", segment):
        capitals = len(re.findall("[A-Z]", word))
        digit_groups = len(re.findall(r"\d+", word))
        is_date_tag = re.fullmatch(r"\d+(?:a|rc)\d{8}", word) is not None
        if len(word) >= 20 or capitals >= 4 or (digit_groups >= 2 and not is_date_tag):
            return True
    return False


def remember_url(url: str) -> None:
    """Hide the password of an index, mirror or proxy from now on, and any token in its path."""
    _add_url(_known(), url)


def remember_variables(variables: Mapping[str, str]) -> None:
    """Hide the values of variables that are named like secrets, and the secrets in those that hold URLs."""
    _add_variables(_known(), variables)


def remember_command(arguments: Sequence[str]) -> None:
    """Hide the values of a command's options that are named like secrets."""
    _add_labelled(_known(), " ".join(arguments))


def hide_labelled_secrets(value: str) -> str:
    """Replace what follows `Bearer`, `password=`, `--token` and the like in a variable's value."""
    return _LABELLED_SECRET.sub(rf"\g<label>{HIDDEN}", value)


def redact(text: str) -> str:
    """Replace every secret in a text with `***`."""
    known = _known().pattern
    if known is not None:
        text = known.sub(HIDDEN, text)
    if "@" in text:
        text = _USERINFO.sub(f"{HIDDEN}@", text)
        text = _USERINFO_WITH_SLASH.sub(f"{HIDDEN}@", text)
    return _QUERY_SECRET.sub(rf"\1{HIDDEN}", text)


def restore_path_token(url: str) -> str:
    """Put the token back into the path of a redacted URL, if it begins like one that this process was given."""
    for prefix in sorted(_known().url_prefixes, key=len, reverse=True):
        redacted = f"{redact(prefix)}/"
        if url.startswith(redacted):
            return f"{prefix}/{url.removeprefix(redacted)}"
    return url
