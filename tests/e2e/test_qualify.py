import datetime
import hashlib
import json
from pathlib import Path

from support import ROOT
from support.fleet import on_host
from support.results import bench, cell, check, hostile, save


def test_the_shipped_policy_and_its_sign_off():
    release = {"rocm": "7.14", "channel": "multi-arch", "started": datetime.datetime.now().astimezone().isoformat()}
    targets = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1151", "gfx1201")
    save(Path("evidence/audit"), *(cell("resolved", action="audit", gfx=gfx, **release) for gfx in targets))
    checks = (check(), check("conv2d"), check("train"))
    save(Path("evidence/a"), cell(checks=checks, **release))
    ended = on_host(".", "qualify", "evidence", "--matrix", "release")
    assert ended.returncode == 1
    assert "Blocking\n  rocm7_14-multi_arch-gfx942-linux-py3_12" in ended.stdout

    save(Path("evidence/b"), cell(gfx="gfx942", host="beta", checks=checks, **release))
    assert on_host(".", "qualify", "evidence", "--matrix", "release").returncode == 0
    digest = hashlib.sha256((ROOT / "matrices/release.toml").read_bytes()).hexdigest()
    for name in ("signoff.md", "signoff.json"):
        text = Path("evidence", name).read_text(encoding="utf-8")
        for part in ("Qualified. Required cells: 2 run, 4 by audit", digest, "a" * 64, "beta"):
            assert part in text


def test_without_a_policy():
    assert on_host(".", "qualify", save(Path("good"), cell())).returncode == 0
    assert on_host(".", "qualify", save(Path("bad"), hostile()), "--out", "signed").returncode == 1
    assert json.loads(Path("signed/signoff.json").read_text(encoding="utf-8"))["passed"] is False
    assert "<script>" not in Path("signed/signoff.md").read_text(encoding="utf-8")
    assert on_host(".", "qualify", "absent").returncode == 2


def test_the_baseline_lies_beside_the_matrix_file():
    Path("policy").mkdir()
    Path("policy/m.toml").write_text(
        '[matrix]\nrocm = "7.2"\ngfx = "gfx1151"\nos = "linux"\n[policy]\nbaseline = "last"\n', encoding="utf-8"
    )
    arguments = ("qualify", save(Path("new"), cell(checks=(bench(70),))), "--matrix", "policy/m.toml")
    ended = on_host(".", *arguments)
    assert ended.returncode == 2
    assert "policy.baseline" in ended.stderr
    save(Path("policy/last"), cell(checks=(bench(100),)))
    ended = on_host(".", *arguments)
    assert ended.returncode == 1
    assert "(-30.0%)" in ended.stdout
