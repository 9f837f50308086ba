"""A Windows host under Wine 10, built from Debian's, conda-forge's and PyPI's packages.

Debian 12's own Wine cannot start uv.exe. So Debian 13's is unpacked into a folder, with every library that it needs,
and runs in a chroot of that folder. Nothing is installed on the host.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import tomli
from uv import find_uv_bin

from support import ROOT

DEBIAN_SUITE = "trixie"
DEBIAN_PACKAGES = ["wine", "wine64", "coreutils", "libc-bin"]
DEBIAN_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
PYTHON_VERSION = "3.12"
FOR_WINDOWS = ["--python-platform=windows", f"--python-version={PYTHON_VERSION}"]
TORCH = "torch==2.13.*"
CHECKOUT = r"Z:\project"
TORCH_WHEELS = r"Z:\w\wheels"

#: Mounts what the tree lacks, where only this command sees it, and runs the other arguments in the chroot.
ENTER_TREE = """
root=$1 project=$2
shift 2
mount --rbind /dev "$root/dev"
mount --rbind /proc "$root/proc"
mount --bind "$project" "$root/project"
if [ -d "$project/../shared" ]; then mount --bind -o ro "$project/../shared" "$root/shared"; fi
exec chroot "$root" "$@"
"""
VARIABLES = {
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "PATH": "/usr/bin",
    "XDG_RUNTIME_DIR": "/tmp",
    "WINEPREFIX": "/w/prefix",
    "WINESERVER": "/usr/lib/wine/wineserver64",
    "WINEPATH": r"Z:\w\py;Z:\w\py\Library\bin",
    "WINEDEBUG": "-all",
    # No debugger waits after a crash, no installer asks for Mono or Gecko, and NumPy gets Microsoft's C library.
    "WINEDLLOVERRIDES": "winedbg.exe,mscoree,mshtml=d;ucrtbase=n,b",
    "KMP_AFFINITY": "disabled",  # Wine does not describe the processors as Intel's OpenMP expects.
    "PYTHONPATH": rf"{CHECKOUT}\pipeline",
    "OMP_NUM_THREADS": "1",
    "PIP_NO_INDEX": "1",
    "PIP_FIND_LINKS": r"Z:\w\index",
    "ROCM_MATRIX_MIRROR": "file:///Z:/no-mirror",
    "UV_PYTHON_DOWNLOADS": "never",
}


class Ended(NamedTuple):
    code: int
    output: str


def build_host(folder):
    """Build the Windows host in a folder, or bring the one that is there up to date."""
    root = folder / "root"
    python_folder = root / "w/py"
    if not (folder / "built").exists():
        assert not root.exists(), f"{root} is not a finished Windows host. Delete it, or name another folder."
        root.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as apt_state:
            _unpack_wine(root, Path(apt_state))
        _install_python(python_folder)
        (folder / "built").touch()
    _install_dependencies(python_folder)
    _download_wheels(root / "w/index", TORCH, "numpy", "pip", "pytest", "setuptools")
    (root / "w/wheels").mkdir(exist_ok=True)
    for wheel in (root / "w/index").glob("torch-*.whl"):
        shutil.copy2(wheel, root / "w/wheels")
    return Wine(root)


def _unpack_wine(root, apt_state):
    """Unpack Wine and its dependencies under `root`, from the Debian mirror that the host uses."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]
    mirrors = subprocess.check_output(query, text=True).split()
    assert mirrors, "apt knows no Debian mirror. Run `apt-get update` first."

    for name in ("lists/partial", "archives/partial"):
        (apt_state / name).mkdir(parents=True, exist_ok=True)
    (apt_state / "status").touch()  # With nothing listed as installed, apt fetches every dependency.
    source = f"deb [signed-by={DEBIAN_KEYRING}] {mirrors[0]} {DEBIAN_SUITE} main\n"
    (apt_state / "sources.list").write_text(source, encoding="utf-8")
    apt = [
        "apt-get",
        "-qq",
        f"-oDir::Cache={apt_state}",
        f"-oDir::State::lists={apt_state}/lists",
        f"-oDir::State::status={apt_state}/status",
        f"-oDir::Etc::sourcelist={apt_state}/sources.list",
        "-oDir::Etc::sourceparts=-",
    ]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "-y", "--download-only", "--no-install-recommends", *DEBIAN_PACKAGES], check=True)

    for package in (apt_state / "archives").glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    for name in ("bin", "lib", "lib64", "sbin"):
        (root / name).symlink_to(f"usr/{name}")
    for name in ("dev", "proc", "tmp", "project", "shared"):
        (root / name).mkdir(exist_ok=True)
    _add_zlib(root)


def _add_zlib(root):
    """Copy MinGW's zlib1.dll and mark it as one of Wine's own, as libwine's installation script does."""
    library = bytearray((root / "usr/x86_64-w64-mingw32/lib/zlib1.dll").read_bytes())
    library[64:96] = b"Wine builtin DLL".ljust(32, b"\0")
    (root / "usr/lib/x86_64-linux-gnu/wine/x86_64-windows/zlib1.dll").write_bytes(library)


def _install_python(folder):
    create = ["micromamba", "create", "-qy", "--prefix", folder, "--platform=win-64", "--channel=conda-forge"]
    subprocess.run([*create, f"python={PYTHON_VERSION}"], check=True)
    # On Linux, micromamba puts pip there. To Windows, that is the same name as the standard library's `Lib`.
    shutil.rmtree(folder / "lib", ignore_errors=True)


def _install_dependencies(python_folder):
    """Install what the project and its tests depend on, which includes uv.exe."""
    project = tomli.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["test"]]
    packages = python_folder / "Lib/site-packages"
    install = [find_uv_bin(), "pip", "install", "--quiet", *FOR_WINDOWS, f"--target={packages}"]
    subprocess.run([*install, *requirements], check=True)
    shutil.copy(packages / "bin/uv.exe", python_folder / "Scripts")


def _download_wheels(folder, *requirements):
    """Download Windows wheels, so that nothing under Wine needs the network."""
    # pip evaluates markers for the host, so uv finds the dependencies.
    resolve = [find_uv_bin(), "pip", "compile", "--quiet", "--no-header", "--no-annotate", *FOR_WINDOWS, "-"]
    pins = subprocess.check_output(resolve, input="\n".join(requirements), text=True).split()
    platform = ["--platform=win_amd64", f"--python-version={PYTHON_VERSION}", "--only-binary=:all:"]
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", *platform, f"--dest={folder}"]
    subprocess.run([*download, *pins], check=True)


class Wine:
    """Runs programs under Wine. Drive Z: is the tree, with the checkout at Z:\\project."""

    def __init__(self, root):
        self.root = root

    def windows_path(self, path):
        """Give the name that a path inside the tree has under Wine."""
        return str(PureWindowsPath("Z:/", path.relative_to(self.root)))

    def empty_folder(self, name):
        """Make a folder to work in, in place of that of an earlier run."""
        folder = self.root / "w/work" / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    def rocm_matrix(self, *arguments, cwd, env=None):
        """Run the command line, with its cache in the folder that it runs in."""
        cache = {"ROCM_MATRIX_CACHE": self.windows_path(cwd / "cache")}
        return self.python("-m", "rocm_matrix", *arguments, cwd=cwd, env=cache | (env or {}))

    def python(self, *arguments, cwd, env=None, timeout=1800):
        """Run the Windows Python in a folder of the tree. Its output and its errors come back as one text."""
        command = ["/usr/lib/wine/wine64", r"Z:\w\py\python.exe", *arguments]
        return self._run(command, cwd, env or {}, timeout)

    def stop(self):
        """End every process under Wine."""
        self._run(["/usr/lib/wine/wineserver64", "--kill"], self.root, {}, 60)

    def _run(self, command, cwd, env, timeout):
        variables = [f"{name}={value}" for name, value in (VARIABLES | env).items()]
        enter = ["unshare", "--mount", "sh", "-ec", ENTER_TREE, "sh", self.root, ROOT]
        start = ["/usr/bin/env", "-i", f"--chdir=/{cwd.relative_to(self.root)}", *variables]
        # A file, because Wine's own services would keep a pipe open.
        with tempfile.TemporaryFile() as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            whole_command = [*enter, *start, *command]
            ended = subprocess.run(whole_command, start_new_session=True, timeout=timeout, check=False, **streams)
            output.seek(0)
            return Ended(ended.returncode, output.read().decode(errors="replace").replace("\r\n", "\n"))
