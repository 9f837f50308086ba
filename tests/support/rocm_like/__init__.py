"""A torch that acts like a ROCm build: real CPU torch, with a `cuda` device and the real HIP runtime's virtual GPUs.

Torch's own C++ chooses the `miopen_*` operators and fused attention, as on a Radeon. The kernels behind them run on the
CPU, so this proves nothing about AMD's kernels or their speed. It has no Triton, no collectives and no limit to its
memory, and a process in which it is imported needs Linux.

Its wheel is thin. It holds `inside/` and a `torch/__init__.py` which, on the first import, links to the files of the
real torch that it was built against. So a wheel set installs in a moment, and works only on the machine that built it.

In a test, the `rocm_like` fixture is a `Build`:

    variables = RDNA4.write(tmp_path / "sysroot")
    replica.publish(MULTI_ARCH, rocm_like.wheel_set("7.14.0", RDNA4))   # to install it, or
    python = rocm_like.make_venv(tmp_path / "env", RDNA4)               # to have it installed

Elsewhere, with `tests` and `pipeline` on the path, and TESTS_HIP_LIBRARY set as in `.ci/run`:

    python, variables = ready(folder, python_with_cpu_torch, Host("gfx1036", compute_units=2))

`python -m support.rocm_like FOLDER PYTHON_WITH_CPU_TORCH` does that for each of `HOSTS`, and says how to start them.
Under TESTS_MIOPEN_TRACE=FILE, every call that MIOpen would serve is appended to that file as a line of JSON.
"""

import dataclasses
import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import filelock

from support import environments, hosts, standins, virtual_gpus

HERE = Path(__file__).parent
_DESCRIBE_TORCH = """
import importlib.metadata, json
torch = importlib.metadata.distribution("torch")
print(json.dumps([str(torch.locate_file("torch")), torch.version.partition("+")[0]]))
"""


@dataclasses.dataclass(frozen=True)
class Host:
    """A machine with one GPU, and the faults that builds have on it. `inside/faults.py` names them."""

    gfx: str = "gfx1100"
    faults: tuple[str, ...] = ()
    #: Checks size their work by the GPU, so a small one also keeps them short on the CPU.
    compute_units: int = 2
    memory: int = 2 << 30
    #: Whether it has the C++ headers with which MIOpen compiles its kernels.
    has_headers: bool = True
    #: Whether its torch looks like a release that is too old for workarounds.
    has_old_torch: bool = False

    def write(self, folder):
        """Write the host's files, and return the variables under which rocm-matrix and torch see it."""
        folder = Path(folder).absolute()
        virtual_gpus.make_host(folder, self.gfx, compute_units=self.compute_units, memory=self.memory)
        hosts.put(folder, "usr/include/stdio.h")
        if self.has_headers:
            hosts.put(folder, "usr/include/c++/12/type_traits")
        return {"ROCM_MATRIX_SYSROOT": str(folder), "FAKE_KFD": str(folder)}


SOUND = Host()
RDNA4 = Host("gfx1201", ("tall-float32-product", "large-batch-solve", "long-lstm"))
GFX1151 = Host("gfx1151", ("large-attention-scores",))
#: Some nightlies were worse there: no image decoder was right with them.
GFX1151_NIGHTLY = Host("gfx1151", ("wide-attention-heads",))
RDNA2 = Host("gfx1030", ("no-int8-product", "miopen-nan"))
#: Windows without MSVC, as far as Linux can act it out: its faults, on a host that lacks the headers.
NO_HEADERS = Host("gfx1200", ("grouped-product-crash",), has_headers=False)
HOSTS = {"sound": SOUND, "rdna4": RDNA4, "gfx1151": GFX1151, "rdna2": RDNA2, "no-headers": NO_HEADERS}


class Build:
    """The compiled parts, in a folder that keeps them for as long as their sources and the real torch stay the same."""

    def __init__(self, folder, torch_python):
        described = subprocess.run([torch_python, "-c", _DESCRIBE_TORCH], stdout=subprocess.PIPE, check=True).stdout
        real_torch, self._version = json.loads(described)
        self._real_torch = Path(real_torch)
        self._python = torch_python
        inputs = [(HERE / "device.cpp").read_bytes(), (virtual_gpus.HERE / "fake_kfd.c").read_bytes(), described]
        self._folder = Path(folder).absolute() / hashlib.sha256(b"".join(inputs)).hexdigest()[:12]
        self._library = self._folder / "librocm_like.so"
        self._folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self._folder / "lock"):
            self._hip_variables = virtual_gpus.build_driver(self._folder)
            if not self._library.exists():
                self._link_dependencies()
                self._compile()

    def _link_dependencies(self):
        """Collect what real torch's environment holds besides torch, without the metadata that would list it."""
        folder = self._folder / "dependencies"
        folder.mkdir(exist_ok=True)
        for path in self._real_torch.parent.iterdir():
            is_wanted = path.name not in ("torch", "triton", "pip") and path.suffix not in (".dist-info", ".pth")
            if is_wanted and not (folder / path.name).exists():
                (folder / path.name).symlink_to(path)

    def _compile(self):
        libraries = self._real_torch / "lib"
        unfinished = self._library.with_suffix(".part")
        compiling = ["c++", "-std=c++20", "-shared", "-fPIC", f"-I{self._real_torch}/include", HERE / "device.cpp"]
        linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lc10", "-ltorch_cpu", "-o", unfinished]
        subprocess.run([*compiling, *linking], check=True)
        unfinished.rename(self._library)

    def wheel_set(self, release, host):
        """Return a multi-arch set of this ROCm release, with the host's target and faults, for `Replica.publish`."""
        facts = {
            "VERSION": f"{self._version}+rocm{release}",
            "RELEASE": release,
            "FAULTS": host.faults,
            "REAL_TORCH": str(self._real_torch),
            "DEVICE_LIBRARY": str(self._library),
            "HIP_VARIABLES": self._hip_variables,
        }
        modules = [*HERE.glob("inside/*.py"), virtual_gpus.HERE / "hip_devices.py"]
        files = {f"_rocm_like/{path.name}": path.read_bytes() for path in modules}
        files["_rocm_like/build.py"] = "".join(f"{name} = {value!r}\n" for name, value in facts.items())
        # They come first on the path, since the replica's index has only a stand-in for NumPy.
        files["rocm_like.pth"] = f"import sys; sys.path.insert(0, {str(self._folder / 'dependencies')!r})\n"
        files["torch/__init__.py"] = "from _rocm_like.start import become_torch\nbecome_torch(globals())\n"
        if host.has_old_torch:
            real = str(self._real_torch / "library.py")
            files["torch/library.py"] = f"exec(compile(open({real!r}, 'rb').read(), {real!r}, 'exec'))\n"
        vision = {"torchvision/__init__.py": "from _rocm_like.vision import ops\n"}
        return standins.multi_arch_set_around(release, self._version, host.gfx, files, vision)

    def make_venv(self, path, host, release="7.14.0"):
        """Make a venv that holds such a set, and return its Python."""
        path = Path(path).absolute()
        environments.uv("venv", "--clear", "--no-project", f"--python={self._python}", path)
        wheels = standins.write(path / "wheels", self.wheel_set(release, host)).glob("*.whl")
        environments.uv("pip", "install", f"--python={path}", "--no-deps", "--no-cache", "--offline", *wheels)
        return path / "bin" / "python"


def ready(folder, torch_python, host=SOUND):
    """Return a Python with the ROCm-like torch, and the variables to add for it. `folder` keeps what is compiled."""
    own = Path(folder, f"{host.gfx}-{hashlib.sha256(repr(host).encode()).hexdigest()[:6]}")
    shutil.rmtree(own, ignore_errors=True)
    return Build(folder, torch_python).make_venv(own / "env", host), host.write(own / "host")
