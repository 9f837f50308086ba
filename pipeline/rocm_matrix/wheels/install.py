"""Installing exactly the bytes of fetched files, in one step."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from rocm_matrix.util import process, threads
from rocm_matrix.util.errors import NoVerdict
from rocm_matrix.util.files import long_path
from rocm_matrix.util.live import Say
from rocm_matrix.wheels.fetch import Fetched
from rocm_matrix.wheels.installed import describe_python
from rocm_matrix.wheels.pylock import format_pylock
from rocm_matrix.wheels.uv import Uv
from rocm_matrix.wheels.verify import InstallFolders, find_differences, wheel_contents


def install(fetched: Fetched, uv: Uv, interpreter: Path, *options: str, say: Say | None = None) -> process.Completed:
    """Install the files with uv, and compare what was installed with the wheels.

    No index is consulted, so nothing but these files can get in. If uv fails or a file differs, the caches are
    suspected first: everything is checked, unpacked and installed once more. What is then still different raises
    NoVerdict, and a failure of uv that is returned is not the caches' fault. `options` are passed to `uv pip install`.
    """
    folders = install_folders(interpreter, options)
    already_there = folders.list_files()
    contents = threads.start(lambda: wheel_contents(fetched, folders))  # While uv works.
    completed = _run_uv(fetched, uv, interpreter, options)
    if completed.exit_code is None:
        return completed
    if completed.exit_code == 0:
        differences = find_differences(contents.result(), folders, already_there)
        if not differences:
            return completed
        if say:
            say(f"{_describe(differences)}, so the cache was damaged or edited: unpacking again")

    contents.result()  # Windows cannot replace a wheel that is being read.
    fetched.recheck()
    uv.empty_cache()
    # What the first try left, perhaps without a readable RECORD, would get in the way.
    _remove(folders, folders.list_files() - already_there)
    completed = _run_uv(fetched, uv, interpreter, [*options, "--reinstall"])
    if completed.exit_code != 0:
        return completed
    differences = find_differences(wheel_contents(fetched, folders), folders, already_there)
    if differences:
        raise NoVerdict(
            f"{_describe(differences)}, also after unpacking again. "
            "Check the disk, and whether a virus scanner changes or removes files."
        )
    return completed


def install_folders(interpreter: Path, options: Sequence[str] = ()) -> InstallFolders:
    """Return where `uv pip install` puts files for an interpreter and options."""
    values = dict(option.partition("=")[::2] for option in options)

    scheme = describe_python(interpreter, isolated=True).scheme
    folders = [Path(scheme[key]) for key in ("purelib", "platlib", "data")]
    if "--prefix" in values:
        folders = [Path(values["--prefix"]) / folder.relative_to(scheme["data"]) for folder in folders]
    purelib, platlib, data = (long_path(folder.resolve()) for folder in folders)
    return InstallFolders(purelib, platlib, data)


def _run_uv(fetched: Fetched, uv: Uv, interpreter: Path, options: Sequence[str]) -> process.Completed:
    with tempfile.TemporaryDirectory(prefix="rocm-matrix-") as name:
        work = Path(name)
        (work / "pylock.toml").write_text(format_pylock(fetched.lock.installed, fetched.paths), encoding="utf-8")
        build_tools = work / "tools"
        build_tools.mkdir()
        for file in fetched.lock.files:
            if file.role == "build":
                shutil.copy2(fetched.paths[file.url], build_tools)
        arguments = ["install", "--requirements=pylock.toml", "--preview-features=pylock", f"--python={interpreter}"]
        return uv.pip(*arguments, *options, offline=True, links=build_tools, env=fetched.lock.build_env, cwd=work)


def _remove(folders: InstallFolders, paths: set[str]) -> None:
    """Delete files, and the .dist-info folders that they were in."""
    for path in map(Path, paths):
        if path.parent.suffix == ".dist-info" and path.parent.parent in (folders.purelib, folders.platlib):
            shutil.rmtree(path.parent, ignore_errors=True)
        with contextlib.suppress(OSError):
            path.unlink()


def _describe(differences: list[str]) -> str:
    first = "/".join(Path(differences[0]).parts[-2:])
    if len(differences) == 1:
        return f"the installed {first} is not as in the wheels"
    return f"the installed {first} and {len(differences) - 1} more files are not as in the wheels"
