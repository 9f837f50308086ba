"""Stand-in packages with the real ones' names, versions and dependencies."""

import io
import tarfile
import tempfile
from pathlib import Path

from support import PYTHON
from support.binaries import fat_library, kpack, kpack_library, wheel_of

CP = f"cp{PYTHON.replace('.', '')}"
TORCH = Path(__file__).with_name("standin_torch.py").read_text(encoding="utf-8")
PLATFORMS = {"linux": "linux_x86_64", "windows": "win_amd64"}
SETUP = """
import os
from setuptools import setup
family = os.environ.get("ROCM_SDK_TARGET_FAMILY", {default!r})
libraries = "rocm-sdk-libraries" + (family and "-" + family)
extras = {{"libraries": [libraries + "=={version}"], "devel": ["rocm-sdk-devel=={version}"]}}
core = ["rocm-sdk-core=={version}"]
setup(name="rocm", version={version!r}, py_modules=[], install_requires=core, extras_require=extras)
"""
BACKEND = """
import importlib.util, os
def build_wheel(folder, *_, **__):
    assert importlib.util.find_spec("setuptools"), "the build requirements are missing"
    assert not os.environ.get("ROCM_SDK_TARGET_FAMILY"), "a multi-arch set has no family"
    with open(folder + "/{name}", "wb") as file:
        file.write({content!r})
    return "{name}"
"""


def wheel(name, version, files=None, *, requires=(), tag="py3-none-any"):
    """A file name, and a function that makes the file: a long index is then cheap."""

    def make():
        body = {f"{name.replace('-', '_')}/__init__.py": f"__version__ = {version!r}\n"} if files is None else files
        with tempfile.TemporaryDirectory() as folder:
            return wheel_of(Path(folder), name, version, body, requires=requires, tag=tag).read_bytes()

    return f"{name.replace('-', '_')}-{version}-{tag}.whl", make


def sdist(version, default_family=""):
    """A per-family one is built by setuptools, as the real ones are. The others spare each test that second."""

    def make():
        build = '[build-system]\nrequires = ["setuptools>=70.2"]\n'
        if default_family:
            members = {
                "setup.py": SETUP.format(version=version, default=default_family),
                "pyproject.toml": build + 'build-backend = "setuptools.build_meta"',
            }
        else:
            extras = [f'rocm-sdk-{extra}=={version}; extra == "{extra}"' for extra in ("libraries", "devel")]
            name, ready = wheel("rocm", version, {}, requires=[f"rocm-sdk-core=={version}", *extras])
            members = {
                "backend.py": BACKEND.format(name=name, content=ready()),
                "pyproject.toml": build + 'build-backend = "backend"\nbackend-path = ["."]',
            }
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w:gz") as archive:
            for name, text in members.items():
                member = tarfile.TarInfo(f"rocm-{version}/{name}")
                member.size, member.mtime = len(text), 1_700_000_000
                archive.addfile(member, io.BytesIO(text.encode()))
        return content.getvalue()

    return f"rocm-{version}.tar.gz", make


def native(os="linux", cp=CP):
    return f"{cp}-{cp}-{PLATFORMS[os]}"


def torch(version, *, requires=(), tag=None, hip="7.2.0", cuda=None, imports_as=None, code="", files=None):
    runtime = imports_as or version.replace(".lw.", ".")
    body = f"{TORCH}\n__version__ = {runtime!r}\nversion = SimpleNamespace(hip={hip!r}, cuda={cuda!r})\n{code}\n"
    files = {
        "torch/__init__.py": body,
        **({"torch/lib/libtorch_hip.so": fat_library("gfx1151")} if files is None else files),
    }
    return wheel("torch", version, files, requires=["filelock", *requires], tag=tag or native())


def plain_set(version, vision, audio, triton=None, *, tag=None, triton_name="triton", requires=(), **options):
    """As on repo.radeon.com and PyTorch's index."""
    tag = tag or native()
    return [
        torch(version, requires=[*requires, *([f"{triton_name}=={triton}"] if triton else [])], tag=tag, **options),
        *([wheel("torchvision", vision, requires=["torch", "numpy"], tag=tag)] if vision else []),
        *([wheel("torchaudio", audio, tag=tag)] if audio else []),
        *([wheel(triton_name, triton, tag=tag)] if triton else []),
    ]


def _rocblas(gfx):
    return {f"_rocm_sdk_libraries/lib/rocblas/library/TensileLibrary_lazy_{gfx}.dat": "kernels"}


def family_set(release, base="2.11.0", vision="0.26.0", audio="2.11.0", *, family="gfx1151", **options):
    sdk, local = "py3-none-linux_x86_64", f"+rocm{release}"
    needs = [f"rocm[libraries]=={release}"]
    return [
        *plain_set(base + local, vision and vision + local, audio + local, f"3.6.0{local}", requires=needs, **options),
        sdist(release, "gfx94X-dcgpu"),
        wheel("rocm-sdk-core", release, tag=sdk),
        wheel(f"rocm-sdk-libraries-{family.lower()}", release, _rocblas("gfx1151"), tag=sdk),
    ]


def multi_arch_set(
    release, base="2.12.0", vision="0.27.0", audio="2.11.0", *, targets=("gfx1151",), shared=None, os="linux", **options
):
    """`shared` is the name of a shared device wheel that torch's extras ask for."""
    local, tag, sdk = f"+rocm{release}", native(os), f"py3-none-{PLATFORMS[os]}"
    version, triton = base + local, f"3.7.1+git0263a6a6.rocm{release}"

    def extras(package, at, more=()):
        named = [(f"amd-{package}-device-{name}", gfx) for gfx in targets for name in (gfx, *more)]
        return [f'{name}=={at}; extra == "device-{extra}"' for name, gfx in named for extra in (gfx, "all")]

    needs = [f"rocm[libraries]=={release}", "rocm-bootstrap", *extras("torch", version, [shared] if shared else [])]
    library = {"torch/lib/libtorch_hip.so": kpack_library()}
    files = [
        torch(version, requires=[*needs, *[f"triton=={triton}"] * (os == "linux")], tag=tag, files=library, **options),
        wheel("torchvision", vision + local, requires=["torch", *extras("torchvision", vision + local)], tag=tag),
        wheel("torchaudio", audio + local, tag=tag),
        *[wheel("triton", triton, tag=tag)] * (os == "linux"),
        sdist(release),
        wheel("rocm-bootstrap", "0.3.0"),
        wheel("rocm-sdk-core", release, tag=sdk),
        wheel("rocm-sdk-libraries", release, tag=sdk),
        *[wheel(f"amd-torch-device-{shared}", version, requires=[f"torch=={version}"], tag=tag)] * bool(shared),
    ]
    for gfx in targets:
        device = [f"torch=={version}", f"rocm-sdk-device-{gfx}=={release}"]
        code = {f"torch/.kpack/torch_{gfx}.kpack": kpack(gfx)}
        files += [
            wheel(f"amd-torch-device-{gfx}", version, code, requires=device, tag=tag),
            wheel(f"amd-torchvision-device-{gfx}", vision + local, tag=tag),
            wheel(
                f"rocm-sdk-device-{gfx}", release, _rocblas(gfx), requires=[f"rocm-sdk-libraries=={release}"], tag=sdk
            ),
        ]
    return files


def multi_arch_set_around(release, base, gfx, torch_files, vision_files):
    """A multi-arch set whose torch and torchvision have these files. It has no stand-in that they would import."""
    version = f"{base}+rocm{release}"
    needs = [f"rocm[libraries]=={release}", f'amd-torch-device-{gfx}=={version}; extra == "device-{gfx}"']
    vision = f"0.{int(base.split('.')[1]) + 15}.0"
    others = multi_arch_set(release, base, vision, targets=[gfx])
    vision += f"+rocm{release}"
    vision_needs = ["torch", f'amd-torchvision-device-{gfx}=={vision}; extra == "device-{gfx}"']
    return [
        wheel("torch", version, torch_files, requires=needs, tag=native()),
        wheel("torchvision", vision, vision_files, requires=vision_needs, tag=native()),
        *(file for file in others if file[0].startswith(("rocm", "amd_"))),
    ]


def without(files, prefix):
    kept = [file for file in files if not file[0].startswith(prefix)]
    assert len(kept) < len(files)
    return kept


def write(folder, files):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, make in files:
        Path(folder, name).write_bytes(make())
    return Path(folder)
