"""Removing user and host names from text that is to be posted in public."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Iterable

from rocm_matrix.files import home
from rocm_matrix.report import wording

_HOME_FOLDER = re.compile(r"(?i)([/\\](?:home|Users)[/\\]+)[^/\\\s\"']+")
# A wheel's address is matched whole and kept, or a host called `amd` would spoil it.
_WHEEL_ADDRESS = r"https://\S+?\.(?:whl|tar\.gz)"


def without_home(text: str) -> str:
    """Hide the user's name where it is part of a home folder."""
    own_home = str(home() or "")
    if len(own_home) > 1:
        text = re.sub(rf"{re.escape(own_home)}(?![\w.-])", "~", text)
    return _HOME_FOLDER.sub(r"\1<user>", text)


def anonymous(text: str, hosts: Iterable[str] = (), mirror: str = "") -> str:
    """Hide this user, this host and the other `hosts`. Addresses under `mirror` become the public ones again."""
    text = wording.clean(text)
    if mirror:
        text = text.replace(f"{mirror}/", "https://")
    masks = _masks([socket.gethostname(), *hosts])
    longest_first = sorted(masks, key=len, reverse=True)
    names = "|".join(map(re.escape, longest_first))
    pattern = rf"(?i){_WHEEL_ADDRESS}|(?<![A-Za-z0-9+])(?:{names})(?![A-Za-z0-9])"
    return re.sub(pattern, lambda match: masks.get(match[0].lower(), match[0]), without_home(text))


def _masks(hosts: Iterable[str]) -> dict[str, str]:
    """Map each private name, in lower case, to what replaces it."""
    users = [os.environ.get(variable, "") for variable in ("USER", "USERNAME", "LOGNAME")]
    own_home = home()
    if own_home:
        users.append(own_home.name)
    masks = {user.lower(): "<user>" for user in users if user}
    for host in filter(None, hosts):
        masks[host.lower()] = "<host>"
        masks[host.lower().partition(".")[0]] = "<host>"
    return masks
