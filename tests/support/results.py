"""Made-up results for the tests of merging, reports, comparison and the gate. None of them was measured."""

from msgspec.structs import replace

from rocm_matrix.matrix.cell import cell_id
from rocm_matrix.report.signoff import make_signoff
from rocm_matrix.results import storage
from rocm_matrix.results.gate import apply_gate
from rocm_matrix.results.host import Host
from rocm_matrix.results.lock import Lock, LockedFile
from rocm_matrix.results.types import SCHEMA, Benchmark, CellResult, Check, Device, Diagnosis, Results
from rocm_matrix.results.upgrade import upgrade_cell

RUN = "20260101T000000-a"
LATER = "20260102T000000-a"
STARTED = "2026-01-01T00:00:00Z"
DIAGNOSIS = Diagnosis(kind="planted-kind", cause="A planted cause.", fix="A planted fix.")
HOSTILE = "<script>alert(1)</script> ]]> [bold]x[/] [a](https://b.invalid) | `*&amp; \x1b[31m\x00\x07\u202e \u6f22"


def check(name="gemm[float16]", status="passed", **fields):
    wrong = {"message": f"{name} went wrong", "diagnosis": DIAGNOSIS} if status not in ("passed", "skipped") else {}
    return Check(name=name, status=status, **wrong | fields)


def rate(median=100.0, spread=0.01, work="4096x4096"):
    samples = tuple(median * (1 + spread * step) for step in (-1, -0.5, -0.5, 0, 0, 0, 0.5, 0.5, 1))
    return Benchmark(unit="TFLOP/s", work=work, samples=samples, median=median, spread=spread)


def bench(*arguments, name="bench[gemm-float16]", **fields):
    return check(name, benchmark=rate(*arguments, **fields))


def lock(name="cell", torch="2.9.1+rocm7.2.0", sha256="a" * 64):
    filename = f"torch-{torch}-py3-none-any.whl"
    url = f"https://wheels.invalid/{filename}"
    return Lock(cell=name, files=(LockedFile(name="torch", version=torch, filename=filename, url=url, sha256=sha256),))


def cell(status="passed", *, rocm="7.2", channel="stable", gfx="gfx1151", host="alpha", **fields):
    """A result as the runner would fill it for that status."""
    point = {"rocm": rocm, "channel": channel, "gfx": gfx, "os": "linux", "python": "3.12", "torch": None}
    point |= {axis: fields.pop(axis) for axis in ("os", "python", "torch") if axis in fields}
    name = cell_id(**point, build=fields.get("build"))
    usual = {"run": RUN, "started": STARTED, "host": host and Host(name=host, os="linux")}
    usual["reason"] = "" if status in ("passed", "resolved") else f"planted {status}"
    if status in ("passed", "failed", "resolved"):
        usual |= {"lock": lock(name), "packages": lock().packages, "rerun": ("rocm-matrix", "run", "--cell", name)}
    if status in ("passed", "failed"):
        usual["device"] = Device(gfx=gfx, name="Test device")
        usual["checks"] = (check("resolve"), check("install"), check("tag"), check(status=status))
    if status == "resolved":
        audited = fields.get("action") == "audit"
        usual |= {"action": "lock", "checks": (check("resolve"), *([check("device-code")] if audited else []))}
    return upgrade_cell(CellResult(id=name, status=status, **point, **usual | fields))


def results(*cells, **fields):
    return Results(schema=SCHEMA, cells=cells, **{"run": cells[0].run if cells else RUN, "started": STARTED} | fields)


def save(folder, *cells, **fields):
    storage.write_json(folder / storage.RESULTS, results(*cells, **fields))
    return folder


def hostile():
    """A failed cell with markup and control characters wherever outside text can get in."""
    diagnosis = Diagnosis(kind=HOSTILE, cause=HOSTILE, fix=HOSTILE)
    broken = check(HOSTILE, "failed", message=HOSTILE, output=HOSTILE, diagnosis=diagnosis, metrics={HOSTILE: HOSTILE})
    return cell(
        "failed",
        host=HOSTILE,
        build=HOSTILE,
        checks=(broken, check("bench[x]", benchmark=replace(rate(work=HOSTILE), unit=HOSTILE))),
        device=Device(gfx="gfx1151", name=HOSTILE),
        packages={"torch": HOSTILE},
        lock=lock(torch=HOSTILE),
        capabilities={HOSTILE: "broken"},
        notes=(HOSTILE, "from https://user:hunter2@wheels.invalid/"),
        rerun=("rocm-matrix", "run", "--wheels", HOSTILE),
        log=f"</script><!-- {HOSTILE}",
        reason=HOSTILE,
    )


def every_status():
    warned = (check(), check("triton", "warning"), bench(80))
    return results(
        cell(checks=(check(), bench(100)), capabilities={"fp8": "no", "flash": "yes"}, notes=("A planted note.",)),
        cell(rocm="7.14", channel="multi-arch", checks=warned),
        cell("failed", rocm="10.2", channel="nightly", log="the last line of the log"),
        cell("error", gfx="gfx1100"),
        cell("resolved", gfx="gfx942", action="audit"),
        cell("unavailable", gfx="gfx1031"),
        cell("skipped", gfx="gfx1201"),
    )


def many(count, checks=50, **fields):
    """`count` cells over 28 targets, a tenth of them failed, each with five benchmarks among its checks."""
    cells = []
    for number in range(count):
        status = "failed" if number % 10 == 3 else "passed"
        made = [check(f"op[{each}]", metrics={"error": each / 1e6}, seconds=0.1) for each in range(checks - 6)]
        made += [bench(50 + (number * 7 + each) % 50, name=f"bench[{each}]") for each in range(5)]
        made.append(check(status=status, message=f"case {number}"))
        place = {"rocm": f"7.{number // 28}", "gfx": f"gfx{1100 + number % 28}"}
        usual = {"lock": lock(sha256=f"{number:064x}"), "log": "a line of the log\n" * 100}
        cells.append(cell(status, **place, checks=tuple(made), **usual | fields))
    return results(*cells)


def qualify(judged, gate, now):
    return make_signoff(apply_gate(judged, gate, now))
