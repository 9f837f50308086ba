"""The kinds of work that people do with torch, and the checks, each of which is basic or serves some of them.

A check is a function that takes a CheckContext, and raises or returns its metrics.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar, get_args

from .context import CheckContext
from .lazy import torch
from .outcomes import Metrics

Use = Literal["text", "image", "video", "audio", "training", "science"]
USES: tuple[Use, ...] = get_args(Use)
#: The uses that run neural networks, and so need 16-bit types, normalisation and attention.
NEURAL: tuple[Use, ...] = ("text", "image", "video", "audio", "training")
#: The uses that run a trained model.
INFERENCE: tuple[Use, ...] = ("text", "image", "video", "audio")
#: The uses that need 2-D convolutions.
VISION: tuple[Use, ...] = ("image", "video")
Suite = Literal["smoke", "default", "full"]
SUITES: tuple[Suite, ...] = ("smoke", "default", "full")
Function = TypeVar("Function", bound=Callable[..., Metrics])


@dataclass(frozen=True)
class Spec:
    """A check, and what the supervisor must know to run it."""

    name: str
    run: Callable[[CheckContext], Metrics]
    #: The smallest suite that has it.
    suite: Suite = "default"
    #: The kinds of work that need what it checks. A check with none is basic: every kind needs it.
    uses: tuple[Use, ...] = ()
    #: For a check of an extreme size or a rare feature: what to avoid if it fails. Its uses are then only limited.
    avoid: str = ""
    #: An advisory check that raises, crashes or hangs is a warning.
    advisory: bool = False
    #: The optional feature that it shows the build to have.
    capability: str | None = None
    #: The least number of GPUs; 0 if the CPU will do. A check that needs several is shown all GPUs of the target.
    gpus: int = 0
    #: Variables that switch on the path under test. Unless the cell has them too, a fault is only a warning.
    settings: Mapping[str, str] = field(default_factory=dict)
    #: Checks that name the same worker share a process, which no other check uses.
    worker: str | None = None
    #: Modules that such a worker may import beforehand, while earlier checks run.
    preload: tuple[str, ...] = ()
    #: Runs first, in the cell's usual worker, and raises to skip the check. That saves starting a worker for nothing.
    precondition: Callable[[CheckContext], None] | None = None

    @property
    def base_name(self) -> str:
        return self.name.partition("[")[0]


#: In the order in which they run.
CHECKS: dict[str, Spec] = {}


def check(name: str, *arguments: Any, differentiates: bool = False, **traits: Any) -> Callable[[Function], Function]:
    """Register a check, which is called with its context and then `arguments`. `traits` are Spec's fields.

    A check that `differentiates` counts only for training, since a wrong gradient harms nothing else. Its other uses
    get an `-inference` variant, which runs with gradients turned off.
    """

    def register(function: Function) -> Function:
        spec = Spec(name, lambda context: function(context, *arguments), **traits)
        if differentiates:
            inference = _for_inference(spec)
            CHECKS[inference.name] = inference
            spec = replace(spec, uses=("training",))
        CHECKS[name] = spec
        return function

    return register


def _for_inference(spec: Spec) -> Spec:
    def run(context: CheckContext) -> Metrics:
        with torch.no_grad():
            return spec.run(context)

    uses = tuple(use for use in spec.uses if use != "training")
    return replace(spec, name=f"{spec.name.removesuffix(']')}-inference]", run=run, uses=uses)


def per_dtype(name: str, dtypes: Iterable[str], **traits: Any) -> Callable[[Function], Function]:
    """Register one check per dtype, as `variants` does. float32 is basic, and only neural networks need the others."""

    def register(function: Function) -> Function:
        for dtype in dtypes:
            uses = () if dtype == "float32" else NEURAL
            check(name.format(dtype), dtype, uses=uses, **traits)(function)
        return function

    return register


def variants(name: str, values: Iterable[Any], **traits: Any) -> Callable[[Function], Function]:
    """Register one check per value. The value fills the `{}` of the name, and is passed to the function."""

    def register(function: Function) -> Function:
        for value in values:
            check(name.format(value), value, **traits)(function)
        return function

    return register
