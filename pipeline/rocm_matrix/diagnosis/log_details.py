"""One pass over a log: its phrases, and what it says of the system, the GPU and the packages."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from packaging.utils import canonicalize_name

from rocm_matrix.diagnosis.known_bugs import BuildFacts, load_known_bugs
from rocm_matrix.diagnosis.search import PhraseSearch, Scan, plain_lines
from rocm_matrix.diagnosis.signatures import addon_of_module, load_signatures
from rocm_matrix.host.catalog import target_by_name
from rocm_matrix.util.text import first_group

# Every pattern starts with plain text, or is tried only where such text is, which keeps a large log quick to read.
_SYSTEM_MARKS = {
    "wsl": ("WSL environment", "microsoft-standard", "/dev/dxg", "/usr/lib/wsl", "librocdxg", "WSL2"),
    "windows": (
        "WinError",
        "\\site-packages",
        ".dll",
        "python.exe",
        "win_amd64",
        "Windows fatal",
        "Microsoft Windows",
        "Windows 1",
        "Platform: Windows",
        ":\\Users\\",
    ),
    "linux": (
        "/site-packages/",
        "/dist-packages/",
        ".so:",
        ".so.",
        "/opt/rocm",
        "core dumped",
        "linux_x86_64",
        "Platform: Linux",
        "[gfxhub]",
    ),
}
_INSTALLER_MARKS = {
    "apt": ("Ubuntu", "Debian", "Linux Mint", "/dist-packages/"),
    "dnf": ("Fedora", "Red Hat", "Rocky Linux", "AlmaLinux", "Nobara"),
    "pacman": ("Arch Linux", "Manjaro", "CachyOS", "EndeavourOS", "-arch1-"),
}
_OWN_TARGET = re.compile(
    r"(?:AMD arch: |GPU arch : |unsupported target: '|gcnArchName[=:] ?'?|Graphics \()(gfx\w{3,4})"
)
_ANY_TARGET = re.compile(r"gfx(?:9[0-9][0-9a-f]|1[0-9]{3})(?![0-9A-Za-z])")
_PRODUCT = re.compile(r"Radeon[^\n,:]{1,40}")
_TAGGED_TORCH = re.compile(r"orch(?:[ =:-]{1,3}|\[device-\w{1,10}\]==)(2\.[0-9][\w.]{1,30}\+rocm[\w.]{0,60}\w)")
_RELEASE = re.compile(r"ROCm(?: [Vv]ersion)?:? \(?([0-9]{1,2}(?:\.|, )[0-9]{1,2}(?:\.[0-9](?![0-9]))?)")
#: From its level to the end of its line. A launcher may put a level before each line of a traceback, too.
_REMARK = re.compile(
    r"(?:WARNING|INFO|DEBUG|UserWarning|RuntimeWarning)[ \]:\[]"
    r"(?!\W{0,10}[\w.]{0,60}(?:Error|Exception): |[^\n]{0,100}Traceback \(most)[^\n]{0,2000}"
)
_FRAME = re.compile(r'File "?[^"\n]{0,300}?(?:site|dist)-packages[\\/]{1,2}([A-Za-z]\w{0,60})')
#: More targets than this are a list of what a build holds.
_MOST_TARGETS = 8
_MISSING_LIBRARY = re.compile(r"(lib[\w+-]{1,60}\.so[.0-9]{0,12}): cannot open shared object")
_LOAD_ERRORS = (
    "undefined symbol",
    "cannot open shared object",
    "DLL load failed",
    "Could not load this library",
    "WinError 12",
    "Could not find module",
)
_MODULE_IN_PATH = re.compile(r"(?:site|dist)-packages[\\/]{1,2}([A-Za-z_]\w{0,60})")
_IMPORTED_MODULE = re.compile(r"issue occurred while importing '([\w-]{1,60})'")
#: Their files are the wheel set's own, or plain Python's business.
_NOT_ADDONS = re.compile(r"torch|torchvision|torchaudio|triton|functorch|_?rocm\w*|numpy|pip|setuptools")
#: How far above an error its traceback is read.
_TRACEBACK_CHARACTERS = 3000
_MOST_LOAD_ERRORS = 200
_NAME = r"(?:pytorch|torch|triton|rocm|amd|nvidia)[\w.-]{0,60}"
_VERSION = r"[0-9][\w.+]{0,100}"
_LISTED = re.compile(
    rf"\n[ \t]{{0,20}}(?:\[pip3?\] |\[conda\] |\+ )?({_NAME})(?:==|[ \t]{{1,80}})({_VERSION})"
    r"(?:[ \t]{1,80}(?:pypi_0[ \t]{1,80}pypi|[/(]\S{0,300}|[A-Za-z]:\\\S{0,300}))?[ \t\r]{0,200}$",
    re.MULTILINE,
)
_FROM_A_URL = re.compile(rf"({_NAME}) @ \S{{0,300}}?/\w{{1,60}}-([0-9][\w.+%]{{0,100}})-")
_SHOWN = re.compile(rf"Name: ({_NAME})\s{{1,10}}Version: ({_VERSION})")
_TORCH_VERSION = re.compile(rf"orch [Vv]ersion: ({_VERSION})")
_INSTALLED_LINE = re.compile(r"Successfully installed ([^\n]{0,5000})")
_INSTALLED_WORD = re.compile(rf"(?<!\S)({_NAME})-({_VERSION})")
_MOST_PACKAGES = 200


class LogDetails:
    """Collects the details, piece by piece."""

    def __init__(self) -> None:
        #: The first shared library that the loader did not find.
        self.library: str | None = None
        #: The first package outside the wheel set whose native code did not load.
        self.addon: str | None = None
        #: The versions of torch, its companions and ROCm's packages. A later listing overrules an earlier one.
        self.packages: dict[str, str] = {}
        #: The last package outside the wheel set that a traceback passes through.
        self.caller: str | None = None
        self._own_target: str | None = None
        self._product_target: str | None = None
        self._targets: set[str] = set()
        self._tagged_torch: str | None = None
        self._release: str | None = None
        self._last_lines = ""
        self._systems: set[str] = set()
        self._installers: set[str] = set()

    @property
    def system(self) -> str | None:
        """`linux`, `windows` or `wsl`, if the log shows one of them alone."""
        if "wsl" in self._systems:
            return "wsl"
        return _only(self._systems)

    @property
    def gfx(self) -> str | None:
        """The target that the log calls its own, or else the only one that it names, or that of its GPU's name."""
        return self._own_target or _only(self._targets) or self._product_target

    @property
    def build(self) -> BuildFacts:
        """What the log shows of the build, and of where it ran."""
        torch = self.packages.get("torch") or self._tagged_torch
        build = BuildFacts(self.gfx, "linux" if self.system == "wsl" else self.system, torch=torch)
        # Banners give HIP's version, or the system's ROCm, so torch's own tag comes first.
        return build if build.rocm else build._replace(release=self._release)

    @property
    def installer(self) -> str | None:
        """The system's package manager: `apt`, `dnf` or `pacman`."""
        return _only(self._installers)

    def read(self, text: str) -> None:
        """Take in some whole lines."""
        text = self._last_lines + text  # A traceback or a listing may have begun in the piece before.
        self._last_lines = text
        if len(text) > _TRACEBACK_CHARACTERS:
            self._last_lines = text[-_TRACEBACK_CHARACTERS:].partition("\n")[2]
        self._systems.update(_marked(text, _SYSTEM_MARKS))
        self._installers.update(_marked(text, _INSTALLER_MARKS))
        self._read_build(text)
        if "-packages" in text:
            callers = [module for module in _FRAME.findall(text) if not _NOT_ADDONS.fullmatch(module)]
            self.caller = addon_of_module(callers[-1]) if callers else self.caller
        if self.library is None and "cannot open shared object" in text:
            self.library = first_group(_MISSING_LIBRARY, text)
        if self.addon is None:
            self.addon = _addon_that_failed_to_load(text)
        if "orch" in text:
            for name, version in _listed_packages(f"\n{text}"):
                if len(self.packages) < _MOST_PACKAGES:
                    self.packages[canonicalize_name(name)] = version.replace("%2B", "+")

    def _read_build(self, text: str) -> None:
        if self._own_target is None and "gfx" in text:
            self._own_target = first_group(_OWN_TARGET, text)
            if len(self._targets) < _MOST_TARGETS:
                self._targets.update(_ANY_TARGET.findall(text))
        product = _PRODUCT.search(text)
        if product and self._product_target is None:
            self._product_target = target_by_name(product[0])
        self._tagged_torch = self._tagged_torch or first_group(_TAGGED_TORCH, text)
        release = first_group(_RELEASE, text)
        if release and self._release is None:
            self._release = release.replace(", ", ".")


def _only(names: set[str]) -> str | None:
    if len(names) != 1:
        return None
    return next(iter(names))


def _marked(text: str, marks_by_name: dict[str, tuple[str, ...]]) -> Iterator[str]:
    for name, marks in marks_by_name.items():
        if any(mark in text for mark in marks):
            yield name


def _addon_that_failed_to_load(text: str) -> str | None:
    for words in _LOAD_ERRORS:
        position = text.find(words)
        for _ in range(_MOST_LOAD_ERRORS):
            if position < 0:
                break
            module = _module_at_fault(text, position)
            if module and not _NOT_ADDONS.fullmatch(module):
                return addon_of_module(module)
            position = text.find(words, position + 1)
    return None


def _module_at_fault(text: str, position: int) -> str | None:
    """Name the module whose file a load error's line names or, failing that, the one that tried to load it."""
    before = text[max(position - _TRACEBACK_CHARACTERS, 0) : position]
    traceback, _, line_start = before.rpartition("\n")
    line_end = text[position : position + _TRACEBACK_CHARACTERS].partition("\n")[0]
    line = line_start + line_end
    on_the_line = _IMPORTED_MODULE.search(line) or _MODULE_IN_PATH.search(line)
    if on_the_line:
        return on_the_line[1]
    frames = [line for line in traceback.rpartition("Traceback")[2].splitlines() if line.lstrip().startswith("File ")]
    for frame in reversed(frames):
        is_the_loader = re.search(r"torch[\\/]_ops\.py", frame)  # It loads the libraries of other packages.
        module = _MODULE_IN_PATH.search(frame)
        if module and not is_the_loader:
            return module[1]
    return None


def _listed_packages(text: str) -> list[tuple[str, str]]:
    """Read `pip list`, `freeze`, `show` and `install`, their uv and conda forms, `collect_env`, and banners."""
    placed = [(match.start(), "torch", match[1]) for match in _TORCH_VERSION.finditer(text)]
    patterns = [_LISTED, _SHOWN]
    if " @ " in text:
        patterns.append(_FROM_A_URL)
    for pattern in patterns:
        placed += [(match.start(), match[1], match[2]) for match in pattern.finditer(text)]
    for line in _INSTALLED_LINE.finditer(text):
        placed += [(line.start(), name, version) for name, version in _INSTALLED_WORD.findall(line[1])]
    return [(name, version) for _, name, version in sorted(placed)]


class Reading(NamedTuple):
    """What a log holds. A *remark* is a line at the level WARNING, INFO or DEBUG, or one of Python's warnings."""

    phrases: set[str]
    #: Those of `phrases` that are outside the remarks, or on the last line.
    stated: set[str]
    #: Whether any line looks like a failure, known or not. A remark after which the program went on does not.
    has_failure: bool
    #: Whether the program is seen to get on with its work.
    went_on: bool
    details: LogDetails

    def has_any(self, phrases: Iterable[str]) -> bool:
        return not self.phrases.isdisjoint(phrases)


def read_log(pieces: Iterable[str]) -> Reading:
    """Read a log that comes in pieces, holding only one at a time."""
    details = LogDetails()
    without_remarks, with_remarks = Scan(_phrase_search()), Scan(_phrase_search())
    fails_outside_remarks = fails_anywhere = False
    last_line = ""
    for lines in plain_lines(pieces):
        text = _without_harmless_lines(lines)
        details.read(text)
        last_line = text.rstrip().rpartition("\n")[2] or last_line
        rest, remarks = _REMARK.subn("", text)
        without_remarks.feed(rest)
        fails_outside_remarks = fails_outside_remarks or _has_failure_mark(rest)
        if remarks:
            with_remarks.feed(text)
            fails_anywhere = fails_anywhere or _has_failure_mark(text)
    if _REMARK.search(last_line):
        without_remarks.feed(last_line)
    stated = without_remarks.finish()
    phrases = stated | with_remarks.finish()
    ends_calmly = "INFO" in last_line and not _has_failure_mark(last_line)
    went_on = ends_calmly or not phrases.isdisjoint(load_signatures().went_on)
    has_failure = fails_outside_remarks or (fails_anywhere and not went_on)
    return Reading(phrases, stated, has_failure, went_on, details)


def _has_failure_mark(text: str) -> bool:
    return any(re.search(mark, text) for mark in load_signatures().failure_marks)


def _without_harmless_lines(text: str) -> str:
    for start in load_signatures().harmless_lines:
        if start in text:
            text = re.sub(rf"{re.escape(start)}[^\r\n]{{0,600}}", "", text)
    return text


@functools.cache
def _phrase_search() -> PhraseSearch:
    catalog = load_signatures()
    phrases = list(catalog.went_on)
    for signature in catalog.signatures:
        phrases += [*signature.phrases, *signature.needs, *signature.unless]
    for bug in load_known_bugs():
        phrases += bug.phrases
    return PhraseSearch(phrases, catalog.harmless)
