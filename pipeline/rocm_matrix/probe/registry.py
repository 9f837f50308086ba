"""The list of checks. A check is a function that takes a CheckContext, and raises or returns its metrics."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from .context import CheckContext

Metrics = dict[str, Any]
Suite = Literal["smoke", "default", "full"]
SUITES: tuple[Suite, ...] = ("smoke", "default", "full")
Function = TypeVar("Function", bound=Callable[..., Metrics])


class Wrong(Exception):
    """The device computed a wrong answer. This fails even an advisory check."""


class NotClaimed(Exception):
    """The build does not claim the feature."""


class HostFault(Exception):
    """The host lacks something that the check needs."""


@dataclass(frozen=True)
class Spec:
    name: str
    run: Callable[[CheckContext], Metrics]
    #: The smallest suite that has it.
    suite: Suite = "default"
    #: An advisory check that raises, crashes or hangs is a warning.
    advisory: bool = False
    #: The optional feature that it shows the build to have.
    capability: str | None = None
    #: 0 if the CPU will do.
    gpus: int = 0

    @property
    def base_name(self) -> str:
        return self.name.partition("[")[0]


#: In the order in which they run.
CHECKS: dict[str, Spec] = {}


def check(name: str, *arguments: Any, **traits: Any) -> Callable[[Function], Function]:
    """Register a check, which is called with its context and then `arguments`. `traits` are Spec's fields."""

    def register(function: Function) -> Function:
        CHECKS[name] = Spec(name, lambda context: function(context, *arguments), **traits)
        return function

    return register


def variants(name: str, values: Iterable[Any], **traits: Any) -> Callable[[Function], Function]:
    """One check per value, which fills the `{}` of the name and is passed to the function."""
    return lambda function: functools.reduce(
        lambda _, value: check(name.format(value), value, **traits)(function), values, function
    )
