"""The wheel set of each GPU that serves the user's uses, or the most uses, and why."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import msgspec

from rocm_matrix.analysis.evidence import Standing, all_standings, has_torch_of, same_wheels, standing
from rocm_matrix.analysis.rates import hardware_difference, measured_rates, rate_change
from rocm_matrix.analysis.settings import same_settings, setting_changes
from rocm_matrix.matrix.cell import CPU, ENV, LOCAL, is_amd
from rocm_matrix.probe.uses import USES, Use
from rocm_matrix.records.evidence import attempted, ran
from rocm_matrix.records.results import CellResult, Check, Results, UseStatus
from rocm_matrix.versions.release import parse_release

_MOST_REASONS = 5


class Choice(msgspec.Struct, frozen=True, kw_only=True):
    """The answer for one GPU of one host."""

    gfx: str
    host: str
    #: None if no set passed or serves any of the uses. The cell may have failed checks that other uses need.
    cell: CellResult | None = None
    why: str
    #: 0 if what was asked for works, 1 if it is broken, and 3 if it was not tested.
    exit_code: int
    uses: dict[Use, UseStatus] = {}
    #: The checks that the chosen set failed.
    broken: tuple[Check, ...] = ()
    #: What other results say against it, and how its settings differ from those of the other sets that would do.
    notes: tuple[str, ...] = ()
    #: Where no set ran at all: the result of `check` on the user's own environment.
    checked: CellResult | None = None
    #: Where nothing ran at all: a set that was only locked or audited.
    locked: CellResult | None = None

    @property
    def offered(self) -> CellResult | None:
        """The set to give install commands for, whether or not it was tested."""
        return self.cell or self.locked


def best_per_gpu(results: Results, uses: Sequence[Use] = ()) -> list[Choice]:
    """Choose a set for each GPU of each host. The CPU is named only if it is all there is."""
    groups: dict[tuple[str, str, str], list[CellResult]] = {}
    for cell in filter(attempted, results.cells):
        host = cell.host.name if cell.host else ""  # One host's pass says little about another's driver.
        groups.setdefault((cell.gfx_label, host, cell.os), []).append(cell)
    choices = [_choose(gfx, host, cells, results.earlier_failures, uses) for (gfx, host, _), cells in groups.items()]

    tried = {cell.gfx for cell in results.cells if attempted(cell)}
    for gfx in results.wanted:
        if is_amd(gfx) and gfx not in tried:
            choices.append(Choice(gfx=gfx, host="", why="none of its cells ran", exit_code=3))
    return _without_the_cpu(choices)


def locked_per_gpu(results: Results) -> list[Choice]:
    """Name the newest release that was locked for each target and OS. It is for where no set has run."""
    groups: dict[tuple[str, str], list[CellResult]] = {}
    for cell in results.cells:
        if cell.status == "resolved" and cell.lock:
            groups.setdefault((cell.gfx_label, cell.os), []).append(cell)
    choices = []
    for (gfx, _), cells in groups.items():
        newest = max(cells, key=_recency)
        choices.append(Choice(gfx=gfx, host="", why="its sets were only locked", exit_code=3, locked=newest))
    return _without_the_cpu(choices)


def _without_the_cpu(choices: list[Choice]) -> list[Choice]:
    on_gpus = [choice for choice in choices if choice.gfx != CPU]
    return on_gpus or choices


def exit_code(choices: Iterable[Choice]) -> int:
    """Give the exit code of all choices together: something broken outweighs something untested."""
    codes = {choice.exit_code for choice in choices}
    if 1 in codes:
        return 1
    return max(codes, default=3)


def _choose(
    gfx: str, host: str, cells: Sequence[CellResult], earlier_failures: Sequence[CellResult], asked: Sequence[Use]
) -> Choice:
    standings = all_standings(cells, earlier_failures)
    checked = [cell for cell in cells if ran(cell) and cell.channel == ENV]
    if checked and not standings:
        own = standing(max(checked, key=lambda cell: cell.run))
        why = own.result.reason or "the checks that ran do not cover what was asked for"
        code = _exit_code_of(own, asked)
        return Choice(
            gfx=gfx,
            host=host,
            why="your own environment passed" if code == 0 else why,
            exit_code=code,
            uses=own.uses,
            checked=own.result,
        )
    useful = [each for each in standings if each.served(asked or USES) or each.serves(asked)]
    if not useful:
        return _no_choice(gfx, host, cells, standings, asked)

    top = max(_merit(each, asked) for each in useful)
    finalists = [each for each in useful if _merit(each, asked) == top]
    finalists.sort(key=lambda each: _recency(each.result), reverse=True)
    best = finalists[0]
    why = _first_reason(best, finalists, useful, asked)
    for challenger in finalists[1:]:
        advantage = _advantage(challenger.result, best.result, asked)
        if advantage:
            best = challenger
            why = advantage
    return Choice(
        gfx=gfx,
        host=host,
        cell=best.result,
        why=why,
        exit_code=_exit_code_of(best, asked),
        uses=best.uses,
        broken=best.failures,
        notes=(*_doubts(best.result, cells), *_settings_notes(best.result, [each.result for each in standings])),
    )


def _no_choice(
    gfx: str, host: str, cells: Sequence[CellResult], standings: Sequence[Standing], asked: Sequence[Use]
) -> Choice:
    failed_before = {each.result.id: each.failures for each in standings}
    reasons = []
    for cell in cells[:_MOST_REASONS]:
        reason = cell.reason
        if cell.status == "passed" and asked:
            reason = f"but does not show that {_listed(asked)} works"
        if cell.status == "passed" and failed_before.get(cell.id):
            reason = f"but the same wheels have failed {failed_before[cell.id][0].name}"
        reasons.append(f"{cell.id} {cell.status} {reason}".strip())
    is_broken = any(cell.status == "failed" and not cell.lock for cell in cells)
    is_broken = is_broken or any(_exit_code_of(each, asked) == 1 for each in standings)
    return Choice(gfx=gfx, host=host, why="; ".join(reasons), exit_code=1 if is_broken else 3)


def _exit_code_of(chosen: Standing, asked: Sequence[Use]) -> int:
    if chosen.serves(asked):
        return 0
    if not asked or chosen.with_status("broken", asked):
        return 1
    return 3


def _merit(candidate: Standing, asked: Sequence[Use]) -> tuple[int, int, bool, int]:
    """Rank a set by the uses that it serves, then those asked for that are not slow, then by how little is broken."""
    served = candidate.served(asked or USES)
    at_full_speed = candidate.with_status("works", asked)
    return len(served), len(at_full_speed), candidate.passed, -len(candidate.with_status("broken"))


def _recency(cell: CellResult) -> tuple[object, ...]:
    """Rank releases above other builds, and then the newer above the older."""
    public_version = cell.packages.get("torch", "").partition("+")[0]
    torch = [int(number) for number in re.findall(r"\d+", public_version)[:3]]
    release = parse_release(cell.release or "") or ()
    date = cell.lock.date if cell.lock else None
    return _is_release(cell), release, date or "", torch


def _is_release(cell: CellResult) -> bool:
    is_dated = cell.lock is not None and cell.lock.date is not None
    return cell.channel not in (LOCAL, "nightly", "rc") and not is_dated


def _first_reason(
    best: Standing, finalists: Sequence[Standing], useful: Sequence[Standing], asked: Sequence[Use]
) -> str:
    """Say why `best` leads, before its checks and rates are compared with those of the other finalists."""
    served = _listed(best.served(asked or USES))
    if not best.serves(asked):
        lacking = f"works for all of {_listed(asked)}" if asked else "passed every check"
        if not asked and any(each.passed for each in useful):
            lacking = "passed the checks of every use"
        return f"no set {lacking}, and none works for more uses than this one: {served}"

    merit = f"worked for {served}" if asked else "passed"
    if len(finalists) > 1:
        kind = "release" if _is_release(best.result) else "build"
        return (
            f"it is the newest {kind} of the {len(finalists)} sets that {merit}, and no other passes more or is faster"
        )
    rivals = [each for each in useful if each.serves(asked)]
    if len(rivals) > 1:
        return f"of the {len(rivals)} sets that {merit}, it has the fewest uses that are slow, broken or untested"
    return f"it is the only set that {merit}"


def _advantage(challenger: CellResult, holder: CellResult, asked: Sequence[Use]) -> str | None:
    """Say what makes the challenger the better set, judging only by what both cells tried."""
    gained = _passes_beyond(challenger, holder, asked)
    lost = _passes_beyond(holder, challenger, asked)
    if len(gained) > len(lost):
        return f"it passes more than {holder.id}: {', '.join(gained)}"
    if len(gained) < len(lost):
        return None

    faster = _faster_in(challenger, holder, asked)
    if not faster or _faster_in(holder, challenger, asked):
        return None
    gain = f"faster than {holder.id} beyond the noise, and slower in nothing: {', '.join(faster)}"
    if same_settings(challenger, holder):
        return f"it is {gain}"
    if same_wheels(challenger, holder):
        return f"its settings make the same wheels {gain}"
    return None  # The wheels and the settings both differ, so neither can be credited.


def _checks_that_count(cell: CellResult, asked: Sequence[Use]) -> list[Check]:
    if not asked:
        return list(cell.checks)
    return [check for check in cell.checks if not check.uses or set(check.uses) & set(asked)]


def _passes_beyond(one: CellResult, other: CellResult, asked: Sequence[Use]) -> list[str]:
    not_passed = {check.name for check in other.checks if check.status != "passed" and check.was_tried}
    passed = [check.name for check in _checks_that_count(one, asked) if check.status == "passed"]
    return [name for name in passed if name in not_passed]


def _faster_in(one: CellResult, other: CellResult, asked: Sequence[Use]) -> list[str]:
    if hardware_difference(one, other):
        return []
    ours = measured_rates(one)
    theirs = measured_rates(other)
    gains = []
    for check in _checks_that_count(one, asked):
        name = check.name
        if name in ours and name in theirs and rate_change(theirs[name], ours[name]) == "faster":
            gains.append(f"{name} by {ours[name].median / theirs[name].median - 1:.0%}")
    return gains


def _doubts(best: CellResult, cells: Iterable[CellResult]) -> list[str]:
    """Tell of a later error of the chosen cell, and of the failures of its torch in the user's own environment."""
    doubts = []
    for cell in cells:
        if cell.channel == ENV and cell.status == "failed" and has_torch_of(cell, best):
            failed = [check.name for check in cell.checks if check.status == "failed"]
            doubts.append(f"in your own environment, the same torch failed {', '.join(failed[:_MOST_REASONS])}")
        elif cell.id == best.id and cell.status == "error" and cell.run > best.run:
            doubts.append("a later run of this cell ended in an error, which says nothing of the wheels")
    return list(dict.fromkeys(doubts))


def _settings_notes(best: CellResult, others: Iterable[CellResult]) -> tuple[str, ...]:
    notes = []
    for other in others:
        changes = setting_changes(best, other)
        if not changes:
            continue
        note = f"{other.id} ran with other settings ({'; '.join(changes)})"
        if not same_wheels(best, other):
            note += ", so a difference between the two may not come from the wheels"
        notes.append(note)
    return tuple(dict.fromkeys(notes))


def _listed(uses: Iterable[Use]) -> str:
    return ", ".join(uses)
