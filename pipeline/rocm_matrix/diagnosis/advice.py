"""Wording a cause and its fix for one log: its system, its GPU, and the package or library that it names."""

from __future__ import annotations

from string import Template

from msgspec.structs import replace

from rocm_matrix.diagnosis.log_details import LogDetails
from rocm_matrix.diagnosis.signatures import Signature, load_addons, load_kinds, system_packages
from rocm_matrix.records.results import Diagnosis

_INSTALL_COMMANDS = {"apt": "apt install", "dnf": "dnf install", "pacman": "pacman -S"}
_ANY_TARGET = "gfxNNNN"
_ANY_ADDON_FIX = (
    "Install a ROCm build of $addon for this torch, build it from source against this torch, or uninstall it."
)


def worded(kind: str, system: str | None, signature: Signature | None = None) -> Diagnosis:
    """Give the words of a kind, or a signature's closer ones. They may still hold placeholders."""
    general = load_kinds()[kind]
    diagnosis = Diagnosis(kind=kind, cause=general.cause, fix=general.fix_on(system), tell=general.tell)
    if signature is None:
        return diagnosis
    return replace(diagnosis, cause=signature.cause or diagnosis.cause, fix=signature.fix_on(system) or diagnosis.fix)


def filled(diagnosis: Diagnosis, details: LogDetails, gfx: str | None, addon: str | None) -> Diagnosis:
    """Put a log's own values in place of the placeholders, which failure-kinds.toml lists."""
    values = {
        "gfx": gfx or _ANY_TARGET,
        "addon": addon or "the add-on",
        "addon_fix": addon_fix(addon or "the add-on", gfx),
        "library": details.library or "the library",
        "install": _install_advice(details),
    }
    cause = Template(diagnosis.cause).safe_substitute(values)
    return replace(diagnosis, cause=cause, fix=Template(diagnosis.fix).safe_substitute(values))


def addon_fix(name: str, gfx: str | None) -> str:
    """Say what to do about an add-on that does not fit the installed torch."""
    addon = load_addons().get(name)
    fix = addon.fix if addon else _ANY_ADDON_FIX
    return Template(fix).safe_substitute(addon=name, gfx=gfx or _ANY_TARGET)


def _install_advice(details: LogDetails) -> str:
    packages = system_packages(details.library or "")
    if details.installer in packages:
        packages = {details.installer: packages[details.installer]}
    commands = [f"`sudo {_INSTALL_COMMANDS[installer]} {package}`" for installer, package in packages.items()]
    if not commands:
        return f"Install the system package that holds {details.library or 'the library named in the output'}"
    return f"Run {' or '.join(commands)}"
