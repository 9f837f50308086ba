"""The wheel set of each GPU that serves the user's uses, or the most uses."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rocm_matrix.matrix.cell import CPU, ENV, LOCAL
from rocm_matrix.matrix.versions import parse_release
from rocm_matrix.probe.registry import USES, Use
from rocm_matrix.results.changes import rate_changes
from rocm_matrix.results.evidence import attempted, ran, same_place, same_wheels, torch_version
from rocm_matrix.results.rates import overall_ratio
from rocm_matrix.results.settings import same_settings
from rocm_matrix.results.standing import Standing, Standings
from rocm_matrix.results.types import CellResult, Check, Fitness, Results
from rocm_matrix.results.verdict import untested_gpus
from rocm_matrix.results.waivers import is_known


class Rank(NamedTuple):
    """How good a set is. Each field decides only where those before it are equal."""

    served: int
    unlimited: int
    full_speed: int
    passed: bool
    unbroken: int


class Duel(NamedTuple):
    """How one set stands to another of the same rank, by what both tried."""

    other: CellResult
    #: The checks that it passes and the other does not, and the reverse.
    gained: list[str]
    lost: list[str]
    #: The rates that differ beyond the noise, in percent of the other's.
    rates: dict[str, float]

    @property
    def speed(self) -> float:
        """Its gains and losses of speed together, as a ratio to the other's."""
        return overall_ratio(self.rates.values())


class Choice(msgspec.Struct, frozen=True, kw_only=True):
    """The answer for one GPU of one host."""

    target: str
    #: The target, with the one that it posed as.
    gfx: str
    host: str = ""
    asked: tuple[Use, ...] = ()
    #: 0 if what was asked for works, 1 if it is broken, and 3 if it was not tested.
    exit_code: int
    #: None if no set passed, serves any of the uses or has only known failures. It may have failed checks.
    best: Standing | None = None
    #: The GPU's results, and what they show of each set that ran.
    results: tuple[CellResult, ...] = ()
    standings: tuple[Standing, ...] = ()
    #: How the best set stands to each other set of its rank.
    duels: tuple[Duel, ...] = ()
    #: The duel by which it beat a newer set, if it did.
    won: Duel | None = None
    #: The checks that its torch failed in the user's own environment.
    failed_in_environment: tuple[str, ...] = ()
    #: Where no set ran at all: what `check` showed of the user's own environment.
    checked: Standing | None = None
    #: Where nothing ran at all: a set that was only locked or audited.
    locked: CellResult | None = None

    @property
    def cell(self) -> CellResult | None:
        return self.best.result if self.best else None

    @property
    def offered(self) -> CellResult | None:
        """The set to give install commands for, whether or not it was tested."""
        return self.cell or self.locked

    @property
    def uses(self) -> dict[Use, Fitness]:
        judged = self.best or self.checked
        return judged.uses if judged else {}


def best_per_gpu(
    results: Results,
    uses: Sequence[Use] = (),
    targets: Sequence[str] = (),
    fits: Callable[[CellResult], bool] = lambda _: True,
) -> list[Choice]:
    """Choose a set for each GPU of each host, or for those of `targets`, among the results that `fits` accepts.

    Unless it is asked for, the CPU is named only where no GPU was tried or wanted.
    """
    groups: dict[tuple[str, str, str], list[CellResult]] = {}
    for cell in filter(attempted, results.cells):
        host = cell.host.name if cell.host else ""  # One host's pass says little about another's driver.
        groups.setdefault((cell.gfx_label, host, cell.os), []).append(cell)
    tried = {cells[0].gfx for cells in groups.values()}
    untested = [gpu for gpu in untested_gpus(results) if gpu.gfx not in tried or gpu.host or gpu.run]
    chosen_targets = _chosen_targets({*tried, *(gpu.gfx for gpu in untested)}, targets)

    standings = Standings(results)
    choices = []
    for (_, host, _), cells in groups.items():
        fitting = list(filter(fits, cells))
        if fitting and cells[0].gfx in chosen_targets:
            choices.append(_choose(host, fitting, results, standings, tuple(uses)))
    for gfx, host in dict.fromkeys((gpu.gfx, gpu.host) for gpu in untested if gpu.gfx in chosen_targets):
        if not any(choice.target == gfx and host in ("", choice.host) for choice in choices):
            choices.append(Choice(target=gfx, gfx=gfx, host=host, exit_code=3))
    return choices


def locked_per_gpu(results: Results, targets: Sequence[str] = ()) -> list[Choice]:
    """Name the newest release that was locked for each target and OS. It is for where no set has run."""
    groups: dict[tuple[str, str], list[CellResult]] = {}
    for cell in results.cells:
        if cell.status == "resolved" and cell.lock:
            groups.setdefault((cell.gfx_label, cell.os), []).append(cell)
    newest = [max(cells, key=_recency) for cells in groups.values()]
    chosen_targets = _chosen_targets({cell.gfx for cell in newest}, targets)
    chosen = [cell for cell in newest if cell.gfx in chosen_targets]
    return [Choice(target=cell.gfx, gfx=cell.gfx_label, exit_code=3, locked=cell) for cell in chosen]


def _chosen_targets(present: set[str], named: Sequence[str]) -> set[str]:
    if named:
        return set(named)
    return present - {CPU} or present


def exit_code(choices: Iterable[Choice]) -> int:
    """Give the exit code of all choices together: something broken outweighs something untested."""
    codes = {choice.exit_code for choice in choices}
    if 1 in codes:
        return 1
    return max(codes, default=3)


def rank(candidate: Standing, asked: Sequence[Use]) -> Rank:
    """Return how good a set is for these uses, or for all."""
    return Rank(
        served=len(candidate.served(asked or USES)),
        unlimited=-len(candidate.with_fitness("limited", asked or USES)),
        full_speed=len(candidate.with_fitness("works", asked)),
        passed=candidate.passed,
        unbroken=-len(candidate.with_fitness("broken")),
    )


def _choose(
    host: str, cells: Sequence[CellResult], results: Results, judge: Standings, asked: tuple[Use, ...]
) -> Choice:
    standings = tuple(judge.of(cell) for cell in cells if cell.lock and ran(cell))
    choice = Choice(
        target=cells[0].gfx,
        gfx=cells[0].gfx_label,
        host=host,
        asked=asked,
        exit_code=3,
        results=tuple(cells),
        standings=standings,
    )
    checked = [cell for cell in cells if ran(cell) and cell.channel == ENV]
    if checked and not standings:
        own = judge.of(max(checked, key=lambda cell: cell.run))
        return replace(choice, checked=own, exit_code=_exit_code_of(own, asked))

    useful = [each for each in standings if each.served(asked or USES) or each.serves(asked)]
    if not useful and not asked:
        useful = list(filter(has_only_known_failures, standings))
    if not useful:
        codes = {_exit_code_of(each, asked) for each in standings}
        failed_without_a_set = any(cell.status == "failed" and not cell.lock for cell in cells)
        return replace(choice, exit_code=1 if 1 in codes or failed_without_a_set else 3)

    top = max(rank(each, asked) for each in useful)
    finalists = [each for each in useful if rank(each, asked) == top]
    best, won = _winner(finalists, asked)
    return replace(
        choice,
        best=best,
        exit_code=_exit_code_of(best, asked),
        duels=tuple(_duel(best.result, each.result, asked) for each in finalists if each is not best),
        won=won,
        failed_in_environment=_failed_in_environment(best.result, results),
    )


def has_only_known_failures(candidate: Standing) -> bool:
    """Say whether a policy has accepted every failure that counts against a set."""
    return is_known(candidate.result) and not candidate.failed_elsewhere


def _exit_code_of(chosen: Standing, asked: Sequence[Use]) -> int:
    if chosen.serves(asked):
        return 0
    if not asked or chosen.with_fitness("broken", asked):
        return 1
    return 3


def _winner(finalists: Sequence[Standing], asked: Sequence[Use]) -> tuple[Standing, Duel | None]:
    """Take the newest release, unless another set passes more checks or is faster on the whole."""
    best, *challengers = sorted(finalists, key=lambda each: _recency(each.result), reverse=True)
    won = None
    for challenger in challengers:
        duel = _duel(challenger.result, best.result, asked)
        if _wins(challenger.result, duel):
            best, won = challenger, duel
    return best, won


def _wins(challenger: CellResult, duel: Duel) -> bool:
    if len(duel.gained) != len(duel.lost):
        return len(duel.gained) > len(duel.lost)
    # Where the wheels and the settings both differ, neither can be credited with the speed.
    differs_in_one_way = same_settings(challenger, duel.other) or same_wheels(challenger, duel.other)
    return differs_in_one_way and duel.speed > 1


def _duel(one: CellResult, other: CellResult, asked: Sequence[Use]) -> Duel:
    that_count = {check.name for check in _checks_that_count(one, asked)}
    rates = {}
    for change in rate_changes(other, one):
        if change.kind in ("faster", "slower") and change.check and change.check.name in that_count:
            rates[change.check.name] = max(change.percent or 0, -99.9)
    return Duel(other, _passes_beyond(one, other, asked), _passes_beyond(other, one, asked), rates)


def _checks_that_count(cell: CellResult, asked: Sequence[Use]) -> list[Check]:
    if not asked:
        return list(cell.checks)
    return [check for check in cell.checks if not check.uses or set(check.uses) & set(asked)]


def _passes_beyond(one: CellResult, other: CellResult, asked: Sequence[Use]) -> list[str]:
    not_passed = {check.name for check in other.checks if check.status != "passed" and check.was_tried}
    passed = [check.name for check in _checks_that_count(one, asked) if check.status == "passed"]
    return [name for name in passed if name in not_passed]


def _recency(cell: CellResult) -> tuple[object, ...]:
    """Rank releases above other builds, and then the newer above the older."""
    public_version = cell.packages.get("torch", "").partition("+")[0]
    torch = [int(number) for number in re.findall(r"\d+", public_version)[:3]]
    release = parse_release(cell.release or "") or ()
    date = cell.lock.date if cell.lock else None
    return is_release(cell), release, date or "", torch


def is_release(cell: CellResult) -> bool:
    is_dated = cell.lock is not None and cell.lock.date is not None
    return cell.channel not in (LOCAL, "nightly", "rc") and not is_dated


def _failed_in_environment(best: CellResult, results: Results) -> tuple[str, ...]:
    """Name the checks that this torch last failed under `check`. The environment's other parts may be at fault."""
    checked = [cell for cell in results.all_cells if cell.channel == ENV and same_place(cell, best)]
    failed: dict[str, bool] = {}
    for cell in sorted(checked, key=lambda cell: cell.run):
        if torch_version(cell) == torch_version(best):
            failed |= {
                each.name: each.status == "failed" for each in cell.checks if each.status in ("passed", "failed")
            }
    return tuple(name for name, has_failed in failed.items() if has_failed)
