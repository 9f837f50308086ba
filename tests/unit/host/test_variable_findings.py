"""What is said of visibility variables and overrides, and whether the advice works."""

import re

import pytest

from rocm_matrix.host.findings import why_hidden
from rocm_matrix.host.findings.variables import override_findings, visibility_findings
from rocm_matrix.host.visibility import visible_gpus
from rocm_matrix.results.host import Gpu, Host
from support import on_linux
from support.hosts import sysroot

pytestmark = on_linux
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def set_all(monkeypatch, variables):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))


@pytest.mark.parametrize(
    "variables",
    [
        "HIP_VISIBLE_DEVICES=1",
        "HIP_VISIBLE_DEVICES=1,1,0",
        "HIP_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=1",
        "ROCR_VISIBLE_DEVICES=1 HIP_VISIBLE_DEVICES=0",
        "ROCR_VISIBLE_DEVICES=GPU-0000000000000001",
    ],
)
def test_sound_visibility_has_no_finding(root, host, monkeypatch, variables):
    sysroot(root, "gfx1036", "gfx1100")
    set_all(monkeypatch, variables)
    assert host().findings == ()


@pytest.mark.parametrize(
    ("variables", "kind", "advice"),
    [
        ("", "igpu-selected", "Set HIP_VISIBLE_DEVICES=1."),
        ("HIP_VISIBLE_DEVICES=0", "igpu-selected", "Set HIP_VISIBLE_DEVICES=1."),
        ("CUDA_VISIBLE_DEVICES=0,1", "igpu-selected", "Set CUDA_VISIBLE_DEVICES=1."),
        ("ROCR_VISIBLE_DEVICES=0", "igpu-selected", "Set ROCR_VISIBLE_DEVICES=1."),
        ("HIP_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=0", "visibility-conflict", "set CUDA_VISIBLE_DEVICES=1."),
        ("HIP_VISIBLE_DEVICES=1 GPU_DEVICE_ORDINAL=0,1", "visibility-conflict", "set GPU_DEVICE_ORDINAL=1."),
        ("ROCR_VISIBLE_DEVICES=1 HIP_VISIBLE_DEVICES=1", "visibility-conflict", "Set HIP_VISIBLE_DEVICES=0."),
        ("HIP_VISIBLE_DEVICES=2", "visibility-conflict", "Set HIP_VISIBLE_DEVICES=1."),
        ("CUDA_VISIBLE_DEVICES=-1", "visibility-conflict", "Set CUDA_VISIBLE_DEVICES=1."),
        ("ROCR_VISIBLE_DEVICES=", "visibility-conflict", "Set ROCR_VISIBLE_DEVICES=1."),
    ],
)
def test_the_advice_gives_the_value_that_shows_the_discrete_gpu(root, host, monkeypatch, variables, kind, advice):
    sysroot(root, "gfx1036", "gfx1100")
    set_all(monkeypatch, variables)
    (finding,) = host().findings
    assert finding.kind == kind
    assert advice in finding.fix

    set_all(monkeypatch, re.search(r"\w+=\w+", advice)[0])
    advised = host()
    assert advised.findings == ()
    assert visible_gpus(advised.gpus, advised.env)[0].gfx == "gfx1100"


def test_an_index_counts_only_the_gpus_whose_render_nodes_are_there(root, host):
    sysroot(root, "gfx1036", "gfx1201", "gfx1100")
    (root / "dev/dri/renderD129").unlink()
    (finding,) = host().findings
    assert "Set HIP_VISIBLE_DEVICES=1." in finding.fix
    assert "--device /dev/dri/renderD129" in why_hidden(host(), "gfx1201").fix
    assert why_hidden(host(), "gfx1100") is None


@pytest.mark.parametrize(
    ("value", "meant"),
    [
        ("", None),
        ("gfx1030", "10.3.0"),
        ("11.0", "11.0.0"),
        ("9.0.a", "9.0.10"),
        ("11.0.9", None),
        ("10.3.0 ", "10.3.0"),
    ],
)
def test_an_override_that_the_runtime_refuses_is_an_error(root, host, monkeypatch, value, meant):
    sysroot(root, "gfx1031")
    monkeypatch.setenv(OVERRIDE, value)
    (finding,) = host().findings
    assert finding.severity == "error"
    assert why_hidden(host(), "gfx1031") == finding
    assert re.findall(rf"{OVERRIDE}=([0-9.]+)\.$", finding.fix) == list(filter(None, [meant]))


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        (f"{OVERRIDE}=10.3.0", "makes gfx1031, gfx1100 appear as gfx1030"),
        (f"{OVERRIDE}_1=10.3.0", "makes gfx1031 appear as gfx1030"),
        (f"{OVERRIDE}_0=10.3.0", f"use {OVERRIDE}_1 for the gfx1031"),
    ],
)
def test_an_override_warns(root, host, monkeypatch, variables, words):
    sysroot(root, "gfx1031", "gfx1100")
    set_all(monkeypatch, variables)
    (finding,) = host().findings
    assert finding.severity == "warning"
    assert words in f"{finding.message} {finding.fix}"


def test_an_override_with_the_gpus_own_target_is_no_finding(root, host, monkeypatch):
    sysroot(root, "gfx1031")
    monkeypatch.setenv(OVERRIDE, "10.3.1")
    assert host().findings == ()


def test_an_index_is_not_held_against_the_order_of_windows_adapters():
    gpus = (Gpu(gfx="gfx1100", source="adapter"), Gpu(gfx="gfx1036", integrated=True, source="adapter"))
    windows = Host(name="pc", os="windows", gpus=gpus, env={"HIP_VISIBLE_DEVICES": "1"})
    assert list(visibility_findings(windows)) == []
    assert why_hidden(windows, "gfx1100") is None


def test_windows_ignores_an_override():
    windows = Host(name="pc", os="windows", gpus=(Gpu(gfx="gfx1031"),), env={OVERRIDE: "gfx1030"})
    (finding,) = override_findings(windows)
    assert finding.severity == "warning"
    assert "no effect on Windows" in finding.message
