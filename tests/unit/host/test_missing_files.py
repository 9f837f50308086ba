"""The C++ headers and the paths in variables: what is found before a download, and who is blamed after it."""

import pytest

from rocm_matrix.diagnosis.causes import diagnosed, shows_host_fault
from rocm_matrix.host import headers, programs
from rocm_matrix.host.findings import missing_files
from rocm_matrix.results.host import Gpu, Host
from rocm_matrix.results.types import Check
from support import on_linux
from support.hosts import put, sysroot

GCC_11 = ["usr/lib/gcc/x86_64-linux-gnu/11/crtbegin.o", "usr/include/c++/11/type_traits"]
GENTOO = "usr/lib/gcc/x86_64-pc-linux-gnu/14"
MSVC = "VC/Tools/MSVC/14.44.35207/include"
NO_HEADER = "MIOpen(HIP): Warning [BuildHip] miopen_type_traits.hpp:151:10: fatal error: 'type_traits' file not found"
NO_TENSILE = "rocBLAS error: Cannot read /gone/TensileLibrary.dat: No such file or directory for GPU arch : gfx1100"


def of_kind(host, kind):
    return [finding for finding in host.findings if finding.kind == kind]


def after(output, host=None, failure="raised"):
    check = Check(name="batchnorm", status="failed", failure=failure, message="RuntimeError", output=output)
    return diagnosed(check, host=host, packages={}, gfx="gfx1100")


@on_linux
@pytest.mark.parametrize(
    ("files", "package"),
    [
        ([], None),
        (GCC_11, None),
        (["usr/lib/gcc/x86_64-pc-linux-gnu/15.2.1/crtbegin.o", "usr/include/c++/15.2.1/type_traits"], None),
        ([f"{GENTOO}/crtbegin.o", f"{GENTOO}/include/g++-v14/type_traits", "usr/include/stdio.h"], None),
        (["usr/include/stdio.h"], "g++"),
        ([*GCC_11, "usr/lib/gcc/x86_64-linux-gnu/12/crtbegin.o"], "libstdc++-12-dev"),
    ],
)
def test_linux_needs_the_headers_of_its_newest_gcc(root, host, files, package):
    sysroot(root, "gfx1100")
    for name in files:
        put(root, name, "")
    found = of_kind(host(), "missing-headers")
    assert [(finding.severity, package in finding.fix) for finding in found] == ([("warning", True)] if package else [])


def test_msvc_is_found_in_its_usual_place_elsewhere_or_by_a_prompts_variable(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "ask", lambda *_, **__: "")
    variables = {"ProgramFiles(x86)": str(tmp_path)}
    put(tmp_path, "Microsoft Visual Studio/2022/Community/Common7/devenv.exe", "")
    put(tmp_path, f"other/{MSVC}/type_traits", "")
    assert not headers.has_msvc_headers(variables)
    assert headers.has_msvc_headers({"INCLUDE": str(tmp_path / "other" / MSVC)})
    with monkeypatch.context() as patched:
        patched.setattr(programs, "ask", lambda *_, **__: f"{tmp_path / 'other'}\r\n")
        assert headers.has_msvc_headers(variables)
    put(tmp_path, f"Microsoft Visual Studio/2022/BuildTools/{MSVC}/type_traits", "")
    assert headers.has_msvc_headers(variables)


def test_windows_without_msvc_is_warned():
    (finding,) = missing_files.findings(Host(name="pc", os="windows", gpus=(Gpu(gfx="gfx1200"),), cxx_headers=False))
    assert finding.severity == "warning"
    assert "Visual Studio" in finding.fix


@on_linux
def test_only_paths_that_surely_do_not_exist_are_named(root, host, monkeypatch):
    sysroot(root, "gfx1100")
    put(root, "here/file", "")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/here::/gone:relative:/usr/$LIB:/gone")
    monkeypatch.setenv("ROCM_PATH", "/here")
    monkeypatch.setenv("HIP_PATH", "/old/hip")
    found = of_kind(host(), "missing-path")
    assert [(finding.severity, finding.message) for finding in found] == [
        ("warning", "LD_LIBRARY_PATH names /gone, which does not exist."),
        ("warning", "HIP_PATH names /old/hip, which does not exist."),
    ]


def test_missing_headers_are_the_hosts_error_and_other_compile_errors_are_not():
    assert shows_host_fault(NO_HEADER)
    assert (after(NO_HEADER).status, after(NO_HEADER).failure) == ("error", None)
    assert after(NO_HEADER, failure="wrong").status == "failed"
    assert after("MIOpen(HIP): Error [BuildHip] error: invalid operand for instruction").status == "failed"


@on_linux
def test_a_missing_path_takes_the_blame_only_for_what_it_explains(root, host, monkeypatch):
    sysroot(root, "gfx1100")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/gone")
    assert after(NO_TENSILE, host(), "crashed").status == "failed"
    assert after("libMIOpen.so.1: cannot open shared object file", host()).status == "failed"
    monkeypatch.setenv("ROCBLAS_TENSILE_LIBPATH", "/gone")
    check = after(NO_TENSILE, host(), "crashed")
    assert check.status == "error"
    assert check.diagnosis.fix.startswith("Unset ROCBLAS_TENSILE_LIBPATH")
