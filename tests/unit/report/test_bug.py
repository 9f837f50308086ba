import socket
from pathlib import Path

import pytest

from rocm_matrix.commands.bug_report import report_all, report_failure
from rocm_matrix.report.bug import tracker
from rocm_matrix.results.types import Diagnosis
from rocm_matrix.util.errors import NoVerdict
from support import hosts
from support.results import LATER, bench, cell, check, save


@pytest.mark.parametrize(
    ("channel", "packages", "expected"),
    [
        ("multi-arch", {"torch": "2.12.0+rocm7.14.0", "rocm-sdk-core": "7.14.0"}, "ROCm/TheRock"),
        ("stable", {"torch": "2.9.1+rocm7.2.0.lw.git7e1940d4"}, "ROCm/legacy-rocm-build"),
        ("pytorch", {"torch": "2.9.1+rocm6.4"}, "pytorch/pytorch"),
        ("env", {"torch": "2.9.1+rocm6.4"}, "pytorch/pytorch"),
        ("env", {"torch": "2.11.0+cu130"}, "pytorch/pytorch"),
        ("local", {"torch": "2.9.1+rocm6.4"}, "whoever built"),
    ],
)
def test_the_tracker_is_that_of_the_wheels_maker(channel, packages, expected):
    assert expected in tracker(cell("failed", channel=channel, packages=packages))


def test_a_report_has_the_repro_the_install_line_and_the_settings_and_no_private_name(monkeypatch):
    monkeypatch.setenv("USER", "mallory")
    output = f"in /home/mallory/x.py on {socket.gethostname()} and on lab7, run by Mallory\n```"
    wrong = check(
        "model[text]", "failed", message="wrong values: aten.mm; reproduce it with repro-mm.py", output=output
    )
    failed = cell("failed", host="lab7.example.invalid", checks=(wrong,), settings={"MIOPEN_FIND_MODE": "2"})
    save(Path("out"), failed)
    hosts.put("out", f"cells/{failed.id}/repro-mm.py", "import torch  # the planted repro\n")

    report, others = report_failure(Path("out"), ())
    assert others == []
    assert "the planted repro" in report
    assert f"{failed.lock.files[0].url}#sha256=" in report
    assert "MIOPEN_FIND_MODE=2" in report
    assert "````text" in report
    assert "mallory" not in report.lower()
    assert "lab7" not in report
    assert f" {socket.gethostname()} " not in report


@pytest.mark.parametrize("result", [cell("error"), cell("failed", checks=(check("project[pytest]", "failed"),))])
def test_a_fault_of_the_host_or_the_project_is_not_reported_against_the_wheels(result):
    with pytest.raises(NoVerdict, match="no fault of the wheels"):
        report_failure(save(Path("out"), result), ())


def test_a_pass_can_be_described_without_its_hosts_name():
    passed = cell(host="lab7", checks=(bench(50), check("triton", "warning", message="no compiler on lab7")))
    report = report_all(save(Path("out"), passed), ())
    assert "50 TFLOP/s" in report
    assert "triton: no compiler on <host>" in report


def report_with(scripts, *checks):
    failed = cell("failed", checks=checks)
    save(Path("out"), failed)
    for name, text in scripts.items():
        hosts.put("out", f"cells/{failed.id}/{name}", text)
    return report_failure(Path("out"), ())[0]


def test_the_repro_of_the_earliest_failure_is_embedded():
    operators = ("mm", "add", "cos")
    scripts = {f"repro-{name}.py": f"torch.{name}()\n" for name in operators}
    checks = [check(f"shadow[{name}]", "failed", repros=(f"repro-{name}.py",)) for name in operators]
    report = report_with(scripts, *checks)
    assert "torch.mm()" in report
    assert "repro-cos.py    # attach this file" in report


def test_the_inputs_that_a_repro_reads_are_asked_for():
    wrong = check("shadow[mm]", "failed", repros=("repro-mm.py",))
    assert "attach repro-mm.pt" in report_with({"repro-mm.py": "torch.load('repro-mm.pt')\n"}, wrong)


def test_a_crash_of_a_program_is_not_offered_as_a_check_to_run():
    report = report_with({}, check("shadow[mm]", "failed", message="crashed with SIGSEGV, during mm()"))
    assert "--checks" not in report
    assert "left no script" in report


def test_a_cpu_torch_in_the_users_own_environment_is_not_reported_against_its_makers():
    diagnosis = Diagnosis(kind="wrong-torch-build", cause="A CPU build.", fix="Install another.")
    own = cell("failed", rocm="env", channel="env", checks=(check("tag", "failed", diagnosis=diagnosis),))
    with pytest.raises(NoVerdict, match="no fault of the wheels"):
        report_failure(save(Path("out"), own), ())


def test_the_newest_failure_in_a_folder_is_reported():
    save(Path("out/before"), cell("failed", checks=(check("conv2d", "failed"),)))
    save(Path("out"), cell("failed", run=LATER, checks=(check("attention", "failed"),)))
    report, others = report_failure(Path("out"), ())
    assert "attention" in report
    assert others == []
