"""The verdict on a run in words."""

from __future__ import annotations

from rocm_matrix.results.evidence import why_pass_is_void
from rocm_matrix.results.project import commands_in
from rocm_matrix.results.standing import Standing
from rocm_matrix.results.types import UNKNOWN_GPU, CellResult, UntestedGpu
from rocm_matrix.results.verdict import Gap, GapKind, Verdict
from rocm_matrix.util.text import count, some

_NO_AMD_GPU = "No ROCm cell ran on a GPU, so this does not show that any ROCm wheel works."


def summary(verdict: Verdict) -> str:
    """Write the whole verdict, on one line."""
    return " ".join(filter(None, [outcome(verdict), gpu_caveat(verdict)]))


def gpu_caveat(verdict: Verdict) -> str:
    """Return the sentence that must follow any verdict on results in which no AMD GPU took part."""
    return "" if verdict.ran_on_amd_gpu else _NO_AMD_GPU


def outcome(verdict: Verdict) -> str:
    """Say how the cells ended, and what earlier runs say against those that passed."""
    sentence = _count_cells(verdict)
    if not verdict.doubted:
        return sentence
    first = verdict.doubted[0]
    names = some(each.result.id for each in verdict.doubted)
    return f"{sentence} But {names} cannot be relied on: {describe_doubt(first)}."


def _count_cells(verdict: Verdict) -> str:
    if verdict.failed:
        text = f"{count(verdict.failed, 'cell')} failed"
        if verdict.known:
            text += f", {verdict.known} had only known failures"
        if verdict.passed:
            text += f", and {verdict.passed} passed"
        return f"{text}."
    if verdict.gap:
        return f"No verdict: {describe_gap(verdict.gap)}"

    numbers = {"passed": verdict.passed, "resolved": verdict.resolved, "had only known failures": verdict.known}
    text = " and ".join(f"{count(number, 'cell')} {words}" for words, number in numbers.items() if number)
    if verdict.warned:
        text += f", {verdict.warned} with warnings"
    return f"{text}."


def describe_doubt(standing: Standing) -> str:
    """Say what a set's other results hold against it. It is empty if they hold nothing."""
    intermittent = {check.name: check for check in standing.intermittent}
    wrong = [name for name, check in intermittent.items() if check.failure == "wrong"]
    unsteady = [name for name in intermittent if name not in wrong]
    untested = [check.name for check in standing.failed_elsewhere if check.name not in intermittent]
    parts = []
    if untested:
        parts.append(f"the same wheels have failed {some(untested)}")
    if wrong:
        parts.append(f"{some(wrong)} is intermittent: the same wheels have given both wrong and right values")
    if unsteady:
        parts.append(f"{some(unsteady)} is intermittent: the same wheels have both failed and passed it")
    return "; ".join(parts)


def describe_gap(gap: Gap) -> str:
    """Say what was left open, as the end of a sentence."""
    cells = count(len(gap.cells), "cell")
    if gap.kind == "void-pass":
        return f"the pass of {gap.cells[0].id} does not count: {describe_void_pass(gap.cells[0])}."
    if gap.kind == "no-tests":
        return f"no test of {some(command.name for command in commands_in(gap.cells[0]))} ran in {cells}."
    sentences: dict[GapKind, str] = {
        "interrupted": f"the run was interrupted during {cells}.",
        "program": "your program failed by itself, or too little of it could be checked.",
        "errors": f"{cells} ended in an error of the host, the network or this tool.",
        "not-reached": f"the run stopped with {cells} not reached.",
        "unknown-gpu": "this host may have an AMD GPU, but its target is unknown. Name it with --gfx.",
        "untested-gpus": f"no cell ran on {', '.join(map(_describe_gpu, gap.gpus))}.",
        "nothing-verified": "nothing was verified, as every cell was skipped or unavailable.",
    }
    return sentences[gap.kind]


def describe_void_pass(result: CellResult) -> str:
    """Say why a result's pass proves nothing."""
    reason = why_pass_is_void(result)
    if reason == "other-device" and result.device:
        return f"ran on {result.device.gfx}, not on {result.gfx}"
    if reason == "emulated":
        return "ran under AMD's emulator, not on a GPU"
    return "the cell did not finish" if reason == "unfinished" else f"`{result.action}` runs no check"


def _describe_gpu(gpu: UntestedGpu) -> str:
    name = "the unknown GPU" if gpu.gfx == UNKNOWN_GPU else gpu.gfx
    if gpu.host:
        return f"{name} of {gpu.host}"
    return f"{name} of run {gpu.run}" if gpu.run else name
