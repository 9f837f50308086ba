"""Files that real compilers made. The expected targets were listed with LLVM's own tools."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from rocm_matrix.audit.byte_reader import ByteReader, open_member
from rocm_matrix.audit.library import read_library
from support.binaries import KERNEL


def targets(names):
    return {f"gfx{name}" for name in names.split()}


ROCM_6_4 = targets("908 90a 942 1030 1100 1101 1102 1103 1150 1151 1152 1153 1200 1201")
ROCM_7_0 = ROCM_6_4 | targets("950")
ROCM_7_14 = ROCM_7_0 | targets("1010 1011 1012 1031 1032 1033 1034 1035 1036 1250")
JAX = ROCM_7_14 | targets("900 906")
WINDOWS = ROCM_7_14 - targets("942 950 1250")
PUBLISHED = {
    ("bitsandbytes==0.50.2", "manylinux_2_24_x86_64"): {
        "libbitsandbytes_rocm64.so": [ROCM_6_4] * 2,
        "libbitsandbytes_rocm70.so": [ROCM_7_0] * 2,
        "libbitsandbytes_rocm71.so": [ROCM_7_0] * 2,
        "libbitsandbytes_rocm72.so": [ROCM_7_0] * 2,
        "libbitsandbytes_rocm714.so": [ROCM_7_14] * 2,
        "libbitsandbytes_rocm715.so": [ROCM_7_14] * 2,
    },
    ("bitsandbytes==0.50.2", "win_amd64"): {
        "libbitsandbytes_rocm72.dll": [targets("1100 1101 1102 1150 1151 1200 1201")] * 2,
        "libbitsandbytes_rocm714.dll": [WINDOWS] * 2,
        "libbitsandbytes_rocm715.dll": [WINDOWS] * 2,
    },
    ("jax-rocm7-plugin==0.12.1", "manylinux_2_27_x86_64"): {
        "_linalg.so": [JAX],
        "_prng.so": [JAX],
        "_math.so": [JAX] * 2,
        "_solver.so": [JAX] * 2,
    },
}
KERNEL_SOURCE = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, __SIZE_TYPE__, void*);
extern "C" __attribute__((global)) void NAME(int* value) { *value = 7; }
"""
needs_clang = pytest.mark.skipif(
    not all(map(shutil.which, ["clang++-22", "clang-offload-bundler-22", "lld-link-22"])),
    reason="needs clang-22, clang-tools-22 and lld-22",
)


@pytest.mark.parametrize(("package", "platform"), PUBLISHED)
def test_published_wheels(package, platform, tmp_path, wheel, audit):
    options = ["--no-deps", "--platform", platform, "--python-version", "3.12", "--retries", "1", "--dest", "got"]
    command = [sys.executable, "-m", "pip", "download", *options, package]
    if subprocess.run(command, capture_output=True, timeout=600, check=False).returncode:
        pytest.skip(f"pip could not fetch {package}")
    (path,) = (tmp_path / "got").iterdir()
    expected = PUBLISHED[package, platform]
    with ZipFile(path) as archive, path.open("rb") as stream:
        members = {Path(m.filename).name: m for m in archive.infolist() if m.filename.endswith((".so", ".dll"))}
        reader = ByteReader(stream, path.stat().st_size)
        found = {name: read_library(open_member(reader, member)) for name, member in members.items()}
        name, bundles = next(iter(expected.items()))
        as_torch = wheel("torch", "2.9.1+rocm7.2", {KERNEL: archive.read(members[name])})
    path.unlink()
    assert not any(library.problem for library in found.values())
    assert not any(library.exec_stack for library in found.values())
    assert {name: list(map(set, each.bundles)) for name, each in found.items() if each.bundles} == expected
    assert {gfx for gfx in JAX if audit(as_torch, gfx=gfx)["device-code"].status == "passed"} == bundles[0]


def compile_unit(name, built, *options, env=None):
    Path(f"{name}.hip").write_text(KERNEL_SOURCE.replace("NAME", name), encoding="utf-8")
    command = ["clang++-22", "-x", "hip", "-nogpulib", "-nogpuinc", "-no-hip-rt", "-O2", "-c", f"{name}.hip", *options]
    command += [*(f"--offload-arch={target}" for target in built), "-o", f"{name}.o"]
    subprocess.run(command, check=True, timeout=120, env={**os.environ, **(env or {})})
    return f"{name}.o"


@needs_clang
@pytest.mark.parametrize("windows", [False, True])
def test_compiled_units_with_generic_targets_and_partial_coverage(windows, wheel, audit):
    host = "--target=x86_64-pc-windows-msvc" if windows else "-fPIC"
    units = [
        compile_unit("a", ["gfx1151", "gfx90a:xnack+"], host),
        compile_unit("b", ["gfx11-generic"], host, "--offload-compress"),
        compile_unit("c", ["gfx942"], host, "--offload-compress", env={"COMPRESSED_BUNDLE_FORMAT_VERSION": "2"}),
    ]
    if windows:
        link = ["lld-link-22", "/dll", "/noentry", "/nodefaultlib", "/force:unresolved", "/opt:noref", "/out:linked"]
    else:
        link = ["ld.lld-22", "-shared", "-o", "linked"]
    subprocess.run([*link, *units], check=True, timeout=120, capture_output=True)
    path = wheel("torch", "2.9.1+rocm7.2", {KERNEL: Path("linked").read_bytes()})
    for gfx, covered in {"gfx1151": 2, "gfx1100": 1, "gfx90a": 1, "gfx942": 1, "gfx950": 0, "gfx1200": 0}.items():
        check = audit(path, gfx=gfx)["device-code"]
        assert check.message.startswith(f"{covered} of 3 bundles")
        assert check.status == ("passed" if covered else "failed")


@needs_clang
@pytest.mark.parametrize(("option", "status"), [("execstack", "warning"), ("noexecstack", "passed")])
def test_a_linked_library_that_asks_for_an_executable_stack(option, status, wheel, audit):
    unit = compile_unit("a", ["gfx1151"], "-fPIC")
    subprocess.run(["ld.lld-22", "-shared", "-z", option, "-o", "linked", unit], check=True, timeout=120)
    assert audit(wheel("torch", "2.9.1+rocm7.2", {KERNEL: Path("linked").read_bytes()}))["exec-stack"].status == status
