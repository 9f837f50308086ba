"""Which of the probe's checks a run makes."""

from __future__ import annotations

from collections.abc import Sequence

from rocm_matrix.probe.checks import CHECKS
from rocm_matrix.probe.registry import SUITES, Spec, Suite, Use
from rocm_matrix.results import check_id
from rocm_matrix.results.check_id import CheckId
from rocm_matrix.results.types import Check
from rocm_matrix.util.errors import UsageError, nearest


def select_checks(
    suite: Suite | None, names: Sequence[str], where: str = "--checks", *, uses: Sequence[Use] = ()
) -> list[Spec]:
    """List the checks that follow `device`, in the order in which they run.

    `names` replace the suite. Without names, `uses` narrow it to the basic checks and those of these uses.
    `where` says, in an error, where the names came from.
    """
    largest = SUITES.index(suite or "default")
    in_suite = [spec for spec in CHECKS.values() if SUITES.index(spec.suite) <= largest]
    if names:
        chosen = {spec.name for name in names for spec in _named(name, in_suite, where)}
    else:
        chosen = {spec.name for spec in in_suite if _serves(spec, uses)}
    chosen.discard(check_id.DEVICE)
    return [spec for spec in CHECKS.values() if spec.name in chosen]


def require_skippable(names: Sequence[str], where: str) -> None:
    """Refuse a name for `--skip` that is not one of the probe's checks, since it would silently leave nothing out."""
    for name in names:
        wanted = CheckId.parse(name)
        if wanted.name.lower() in check_id.STAGES or is_project_check(wanted):
            raise UsageError(f"{where}: {name} cannot be skipped. Only the checks after `device` can.")
        if wanted.gpu is not None:
            raise UsageError(f"{where}: a check is skipped on every GPU. Write {wanted.on_gpu(None)}.")
        if wanted.name.lower() != check_id.ADDON:
            _named(name, (), where)


def left_out(name: str, skip: Sequence[str]) -> Check | None:
    """Return the record of a check that `--skip` names, or None if it is to run."""
    if not any(CheckId.parse(skipped).covers(CheckId.parse(name)) for skipped in skip):
        return None
    return Check(name=name, status="skipped", skip_reason="left-out", message="not run: left out by --skip")


def is_project_check(check: CheckId) -> bool:
    """Say whether an id names something that the user's project records: a command, a test or a rate."""
    is_rate = check.name.lower() == "bench" and (check.variant or "").lower().startswith(f"{check_id.PROJECT}:")
    return is_rate or check.name.lower() == check_id.PROJECT


def _serves(spec: Spec, uses: Sequence[Use]) -> bool:
    if not uses or not spec.uses:
        return True
    return any(use in spec.uses for use in uses)


def _named(name: str, in_suite: Sequence[Spec], where: str) -> list[Spec]:
    """Find the checks that a name picks: its variants in the suite or, if the suite has none, those outside it."""
    wanted = CheckId.parse(name)
    matching = [spec for spec in CHECKS.values() if wanted.covers(CheckId.parse(spec.name))]
    if not matching and name.lower() not in check_id.RUN_STAGES and not is_project_check(wanted):
        raise UsageError(f"{where}: unknown check {name!r}. {nearest(name, _valid_names(wanted))}")
    matching_in_suite = [spec for spec in matching if spec in in_suite]
    # Checks of `full` can reset a display's GPU, so a name reaches them only if it matches nothing else.
    harmless = [spec for spec in matching if spec.suite != "full"]
    return matching_in_suite or harmless or matching


def _valid_names(mistyped: CheckId) -> list[str]:
    if mistyped.variant is not None:
        return list(CHECKS)
    return [*dict.fromkeys(spec.base_name for spec in CHECKS.values()), check_id.PROJECT]
