"""Taking URLs apart: credentials, file names and local paths."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit
from urllib.request import url2pathname

from rocm_matrix.redaction import remember_url, split_typed_url


def read_typed_url(url: str) -> str:
    """Return a user's URL with its password percent-encoded, and keep its secrets out of all text from now on."""
    remember_url(url)
    scheme, userinfo, location = split_typed_url(url)
    if not userinfo:
        return url
    user, colon, password = userinfo.partition(":")
    encoded = f"{_encode(user)}{colon}{_encode(password)}"
    return f"{scheme or 'http'}://{encoded}@{location}"  # A proxy may be written without a scheme.


def _encode(text: str) -> str:
    return quote(unquote_to_bytes(os.fsencode(text)), safe="")


def split_credentials(url: str) -> tuple[str, tuple[str, str] | None]:
    """Return a well-formed URL without its credentials, and its user and password if it has any."""
    parts = urlsplit(url)
    userinfo, at_sign, host = parts.netloc.rpartition("@")
    if not at_sign:
        return url, None
    user, _, password = userinfo.partition(":")
    return parts._replace(netloc=host).geturl(), (unquote(user), unquote(password))


def is_well_formed(url: str) -> bool:
    """Return whether a text is an http, https or file URL that can be requested."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return False
    if parts.scheme == "file":
        return True
    return parts.scheme in ("http", "https") and bool(parts.hostname) and port != 0


def without_query(url: str) -> str:
    """Return a URL without its query and fragment, and so without the signature of a signed link."""
    return url.partition("#")[0].partition("?")[0]


def filename_of(url: str) -> str:
    """Return the name of the file that a URL or a link ends with."""
    return unquote(without_query(url).rpartition("/")[2])


def local_path(url: str) -> Path | None:
    """Return the path of a `file:` URL, or None for any other URL."""
    if not url.lower().startswith("file:"):
        return None
    # Such URLs have no query or fragment here, so a `#` that was not encoded belongs to a folder's name.
    parts = urlsplit(url.replace("#", "%23").replace("?", "%3F"))
    path = parts.path
    if parts.netloc not in ("", "localhost"):
        path = f"//{parts.netloc}{path}"
    if sys.platform == "win32":
        return Path(url2pathname(path))
    return Path(os.fsdecode(unquote_to_bytes(os.fsencode(path))))  # The bytes of the name, in any locale.
