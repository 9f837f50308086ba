"""A venv on top of a user's environment. It sees all of that one's packages, and takes the project's installs."""

from __future__ import annotations

import shutil
import zipfile
from pathlib import Path

from packaging.version import InvalidVersion, Version

from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.wheels.installed import Environment, InstalledPackage, describe_python, packages_in
from rocm_matrix.wheels.uv import Uv

_WHEEL = "Wheel-Version: 1.0\nGenerator: rocm-matrix placeholder\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
#: Python reads such files in alphabetical order, and the overlay's own editable installs must come first.
_PATH_FILE = "~rocm-matrix.pth"
#: setuptools appends the finder of an editable install, where an older copy in the environment would win.
_EDITABLES_FIRST = (
    "import sys; sys.meta_path.sort(key=lambda finder: not finder.__module__.startswith('__editable__'))\n"
)
#: Also a Python that ignores our variables, as under `-I`, must write no bytecode into the environment.
_NO_BYTECODE = "import sys; sys.dont_write_bytecode = sys.dont_write_bytecode or not sys.pycache_prefix\n"


def make_overlay(environment: Environment, interpreter: Path, uv: Uv) -> None:
    """Make the venv of `interpreter`.

    uv looks only at a venv's own site-packages. So each of the environment's packages is installed there as a
    placeholder: its metadata without any code. That also makes its programs, such as `pytest`, start this Python.
    """
    folder = interpreter.parents[1]
    options = ("--quiet", "--no-project", "--no-config", "--allow-existing")
    completed = uv.run("venv", *options, f"--python={environment.interpreter}", folder)
    packages = list(environment.installed().values())
    if completed.exit_code == 0:
        wheels = [_write_placeholder(package, folder) for package in packages if _has_valid_version(package)]
        (folder / "placeholders.txt").write_text("\n".join(wheel.as_uri() for wheel in wheels), encoding="utf-8")
        arguments = ("--no-deps", "--requirements=placeholders.txt", f"--python={interpreter}")
        completed = uv.pip("install", *arguments, offline=True, cwd=folder)
    if completed.exit_code != 0:
        raise NoVerdict(f"no venv for the project can be made on top of {environment.top}\n{completed.output}")

    sites = {Path(package.site) for package in packages}
    lines = [f"import site; site.addsitedir({str(site)!a})\n" for site in environment.search_path if site in sites]
    text = "".join([_EDITABLES_FIRST, _NO_BYTECODE, *lines])
    (_site_packages(interpreter) / _PATH_FILE).write_text(text, encoding="ascii")


def remove_placeholders(interpreter: Path) -> None:
    """Delete the placeholders that no install has replaced, so that programs find the real packages' metadata."""
    for package in packages_in([_site_packages(interpreter)]):
        if package.read("WHEEL") == _WHEEL:
            shutil.rmtree(package.info)


def _site_packages(interpreter: Path) -> Path:
    return Path(describe_python(interpreter, isolated=True).scheme["purelib"])


def _has_valid_version(package: InstalledPackage) -> bool:
    try:
        Version(package.version)
    except InvalidVersion:
        return False
    return True


def _write_placeholder(package: InstalledPackage, folder: Path) -> Path:
    """Write a wheel without code. It keeps only its extras' requirements: what is installed is taken to be whole."""
    stem = f"{package.name.replace('-', '_')}-{Version(package.version)}"
    metadata = ["Metadata-Version: 2.1", f"Name: {package.name}", f"Version: {package.version}"]
    metadata += [f"Requires-Dist: {need}" for need in package.requires if "extra" in need.partition(";")[2]]
    files = {
        "METADATA": "\n".join(metadata) + "\n",
        "WHEEL": _WHEEL,
        "entry_points.txt": package.read("entry_points.txt"),
    }
    files["RECORD"] = "".join(f"{stem}.dist-info/{name},,\n" for name in (*files, "RECORD"))
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in files.items():
            wheel.writestr(f"{stem}.dist-info/{name}", text)
    return path
