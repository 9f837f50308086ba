"""Bug reports that are ready to paste, and name neither their user nor the host."""

from __future__ import annotations

import os
import re
import socket
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from rocm_matrix.matrix.catalog import load_catalog, read_facts
from rocm_matrix.matrix.cell import ENV, LOCAL, is_amd
from rocm_matrix.matrix.versions import read_tag
from rocm_matrix.probe.checks import CHECKS
from rocm_matrix.probe.registry import SUITES
from rocm_matrix.report import wording
from rocm_matrix.report.markdown import fenced
from rocm_matrix.report.problems import troubles
from rocm_matrix.report.workarounds import name_operators
from rocm_matrix.results import check_id
from rocm_matrix.results.changes import version_changes
from rocm_matrix.results.check_id import STAGES
from rocm_matrix.results.types import CellResult, Check
from rocm_matrix.util.files import home
from rocm_matrix.util.shells import command_line, long_command
from rocm_matrix.util.text import clean, shorten

# GitHub takes 65,536 characters in an issue.
_MOST_CHECKS = 8
_LONGEST_OUTPUT = 3000
_MOST_REPROS = 2
_LONGEST_REPRO = 15_000
# PyTorch's own builds name a release without its patch number, and no commit.
_PYTORCH_TAG = re.compile(r"\+rocm\d+\.\d+$")
Sections = Mapping[str, Sequence[str]]
_HOME_FOLDER = re.compile(r"(?i)([/\\](?:home|Users)[/\\]+)[^/\\\s\"']+")
# A wheel's address is matched whole and kept, or a host called `amd` would spoil it.
_WHEEL_ADDRESS = r"https://\S+?\.(?:whl|tar\.gz)"


#: Machines and users are often named after what they run. Hiding such a name would spoil the report's own text.
_OWN_WORDS = frozenset(
    "amd radeon ryzen instinct rocm rocr hip hsa miopen rocblas triton torch pytorch python pip cuda gpu cpu "  # noqa: SIM905
    "linux windows wsl kernel driver host user matrix check env venv install sdk test bench".split()
)


def can_be_reported(cell: CellResult) -> bool:
    """Say whether a cell shows a fault of the wheels, and not one of the user's own project or build command."""
    return bool(_failures(cell))


def tracker(cell: CellResult) -> str:
    """Say where a fault in this cell's wheels is reported."""
    trackers = read_facts("trackers", dict[str, str])
    torch = cell.packages.get("torch", "")
    if cell.channel == LOCAL:
        return "whoever built these wheels"
    if cell.channel.startswith("pytorch") or read_tag(torch).platform != "rocm":
        return trackers["pytorch"]
    if any(name.startswith("rocm-sdk") for name in cell.packages):
        return trackers["therock"]
    if _PYTORCH_TAG.search(torch):
        return trackers["pytorch"]
    return trackers["amd"]


def failure_report(cell: CellResult, repros: Mapping[str, str], mirror: str) -> str:
    """Write the report of a failed cell. `repros` are the scripts that its failures left, by file name."""
    failures = _failures(cell)
    sections = {
        "What fails": [_subject(cell), "", *_describe(failures)],
        "To install these wheels": _install_lines(cell),
        "Settings": _settings(cell),
        "To reproduce": _repro_commands(cell, failures, repros),
        "Host": _host(cell),
    }
    return _addressed(cell, _render(cell, sections, repros, mirror))


def full_report(cell: CellResult, mirror: str) -> str:
    """Write all that a cell showed, whatever its status, for the makers of this tool."""
    counts = Counter(check.status for check in cell.checks)
    tally = ", ".join(f"{number} {status}" for status, number in counts.most_common())
    sections = {
        "Result": [_subject(cell), f"{cell.id}: {cell.status} after {cell.seconds:.0f} s ({tally})", cell.reason],
        "Problems": _describe(troubles(cell)),
        "Rates": [f"{check.name}: {wording.rate(check.benchmark)}" for check in cell.checks if check.benchmark],
        "Wheels": _install_lines(cell),
        "Settings": _settings(cell),
        "Host": _host(cell),
    }
    return _render(cell, sections, {}, mirror)


def regression_report(
    good: CellResult,
    bad: CellResult,
    culprit: Check | None,
    untested: Sequence[str],
    unsteady: Sequence[str],
    mirror: str,
) -> str:
    """Write the report of a `bisect`.

    `untested` are the builds between the two that could not be judged, and `unsteady` those that were judged both ways.
    """
    regression = [
        f"target:    {bad.gfx_label}, {bad.os}, Python {bad.python}",
        f"last good: torch {good.packages.get('torch')}",
        f"first bad: torch {bad.packages.get('torch')}",
    ]
    regression += [f"between them, and untestable: torch {version}" for version in untested]
    regression += [f"both good and bad in repeated runs: torch {version}" for version in unsteady]
    sections = {
        "Regression": regression,
        "What fails": _describe([culprit] if culprit else []),
        "What changed": _changed_packages(good, bad),
        "Settings": _settings(bad),
        "Host": _host(bad),
        "The first bad wheel set": _install_lines(bad),
    }
    return _addressed(bad, _render(bad, sections, {}, mirror))


def _failures(cell: CellResult) -> list[Check]:
    if cell.channel == ENV and any(map(_is_of_another_build, cell.checks)):
        return []
    own = (check_id.PROJECT, check_id.BUILD)
    return [check for check in cell.checks if check.status == "failed" and check.id.name not in own]


def _is_of_another_build(check: Check) -> bool:
    """Say whether a check found a CPU or CUDA torch. In the user's own environment, that is no fault of its makers."""
    return check.status == "failed" and check.diagnosis is not None and check.diagnosis.kind == "wrong-torch-build"


def _addressed(cell: CellResult, report: str) -> str:
    """Name the tracker in a comment, which does not show once the report is posted."""
    return f"<!-- Report this to {tracker(cell)} -->\n\n{report}"


def _render(cell: CellResult, sections: Sections, repros: Mapping[str, str], mirror: str) -> str:
    hosts = [cell.host.name] if cell.host else []
    blocks = []
    for title, lines in sections.items():
        if lines:
            text = anonymous("\n".join(lines), hosts, mirror).strip()
            blocks.append(f"### {title}\n\n{fenced(text)}")
    for name, script in _embedded(repros).items():
        # A user's name could be any word of the code, so only paths are changed here.
        blocks.append(f"### {name}\n\n{fenced(without_home(script).strip(), 'python')}")
    return "\n\n".join(blocks) + "\n"


def _embedded(repros: Mapping[str, str]) -> dict[str, str]:
    short_enough = [name for name, script in repros.items() if len(script) <= _LONGEST_REPRO]
    return {name: repros[name] for name in short_enough[:_MOST_REPROS]}


def _subject(cell: CellResult) -> str:
    device = wording.device(cell) or cell.gfx_label
    return f"torch {cell.packages.get('torch', '(none)')} on {device}, {cell.os}, Python {cell.python}"


def _describe(failures: Sequence[Check]) -> list[str]:
    lines = [f"{check.name}: {check.message}" for check in failures[:_MOST_CHECKS]]
    if len(failures) > _MOST_CHECKS:
        lines.append(f"also: {', '.join(check.name for check in failures[_MOST_CHECKS:])}")
    bugs = [check.diagnosis.known_bug for check in failures if check.diagnosis and check.diagnosis.known_bug]
    lines += [f"may be the known bug: {wording.known_bug(bug)}" for bug in dict.fromkeys(bugs)]
    outputs = [check.output for check in failures if check.output]
    if outputs:
        lines += ["", shorten(outputs[0], _LONGEST_OUTPUT)]
    return lines


def _install_lines(cell: CellResult) -> list[str]:
    if cell.lock is None:
        return [f"(found in the environment: {wording.main_packages(cell)})"]
    requirements = []
    for file in cell.lock.wheel_set:
        address = file.url.partition("?")[0]
        requirements.append(f"{address}#sha256={file.sha256}" if file.sha256 else address)
    variables = [f"# with {name}={value}" for name, value in cell.lock.build_env.items()]
    return [*variables, long_command("python -m pip install", requirements, wording.shell_of(cell))]


def _settings(cell: CellResult) -> list[str]:
    if cell.settings is None:
        return []
    settings = cell.settings | cell.gpu_choice
    lines = [f"{name}={value}" for name, value in settings.items()]
    if cell.workarounds:
        lines.append(f"workarounds for {name_operators(cell.workarounds)}; a repro script runs without them")
    return lines or ["none"]


def _repro_commands(cell: CellResult, failures: Sequence[Check], repros: Mapping[str, str]) -> list[str]:
    embedded = _embedded(repros)
    lines = [f"python {name}    # below; exits with 1 on a faulty build" for name in embedded]
    lines += [f"python {name}    # attach this file" for name in repros if name not in embedded]
    for name, script in repros.items():
        inputs = name.removesuffix(".py") + ".pt"
        if inputs in script:
            lines.append(f"# attach {inputs} too: it holds the inputs that {name} reads")
    if lines:
        return lines
    if any(check.id.name == check_id.SHADOW for check in failures):
        return ["# The call above was made by a program that is not included here, and it left no script."]
    names = [str(check.id.on_gpu(None)) for check in failures if check.id.name not in check_id.STAGES]
    words = ["rocm-matrix", "check", "--env", ".venv"]
    words += ["--checks", ",".join(names[:_MOST_CHECKS])] if names else ["--suite", "smoke"]
    return [command_line(words, wording.shell_of(cell))]


def _changed_packages(good: CellResult, bad: CellResult) -> list[str]:
    return [f"{name}: {old or 'absent'} -> {new or 'absent'}" for name, old, new in version_changes(good, bad)]


def _host(cell: CellResult) -> list[str]:
    host = cell.host
    if host is None:
        return []
    lines = [f"GPU: {gpu.name or ''} {gpu.gfx}, firmware {gpu.firmware or 'unknown'}" for gpu in host.gpus]
    if not lines:
        lines.append("GPU: no AMD GPU was detected")
    facts = {
        "kernel": host.kernel,
        "driver": host.driver,
        "system ROCm": host.system_rocm,
        "glibc": host.glibc,
        "WSL": host.wsl,
        **host.env,
    }
    return lines + [f"{name}: {value}" for name, value in facts.items() if value]


def without_home(text: str) -> str:
    """Hide the user's name where it is part of a home folder."""
    own_home = str(home() or "")
    if len(own_home) > 1:
        text = re.sub(rf"{re.escape(own_home)}(?![\w.-])", "~", text)
    return _HOME_FOLDER.sub(r"\1<user>", text)


def anonymous(text: str, hosts: Iterable[str] = (), mirror: str = "") -> str:
    """Hide this user, this host and the other `hosts`. Addresses under `mirror` become the public ones again."""
    text = clean(text)
    if mirror:
        text = text.replace(f"{mirror}/", "https://")
    masks = _masks([socket.gethostname(), *hosts], _OWN_WORDS | _words_of_checks_and_catalog())
    longest_first = sorted(masks, key=len, reverse=True)
    names = "|".join(map(re.escape, longest_first)) or "(?!)"
    pattern = rf"(?i){_WHEEL_ADDRESS}|(?<![A-Za-z0-9+])(?:{names})(?![A-Za-z0-9])"
    return re.sub(pattern, lambda match: masks.get(match[0].lower(), match[0]), without_home(text))


def _masks(hosts: Iterable[str], own_words: Collection[str]) -> dict[str, str]:
    """Map each private name, in lower case, to what replaces it. One of `own_words` tells nothing of its owner."""
    users = [os.environ.get(variable, "") for variable in ("USER", "USERNAME", "LOGNAME")]
    own_home = home()
    if own_home:
        users.append(own_home.name)
    masks = {user.lower(): "<user>" for user in users if user}
    for host in filter(None, hosts):
        masks[host.lower()] = "<host>"
        masks[host.lower().partition(".")[0]] = "<host>"
    return {name: mask for name, mask in masks.items() if name not in own_words and not is_amd(name)}


def _words_of_checks_and_catalog() -> set[str]:
    return {*(spec.base_name for spec in CHECKS.values()), *STAGES, *SUITES, *load_catalog().channels}
