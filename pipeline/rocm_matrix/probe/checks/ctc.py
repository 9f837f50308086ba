"""The CTC loss, with which speech and handwriting recognisers are trained."""

from __future__ import annotations

from ..accuracy import agree, worst
from ..context import CheckContext, normal
from ..lazy import F, Tensor, torch
from ..outcomes import Metrics
from ..registry import check

_FRAMES = 50
_LETTERS = 29
_TARGET_LENGTHS = (12, 1, 20, 7)


@check("ctc", uses=("training",), avoid="training with the CTC loss")
def ctc(context: CheckContext) -> Metrics:
    """MIOpen serves a batch of equal lengths with int32 targets on the CPU. Torch's own kernel takes all others."""
    letters = torch.randint(1, _LETTERS, (sum(_TARGET_LENGTHS),))
    by_library = _compare(context, letters.int(), [_FRAMES] * len(_TARGET_LENGTHS))
    by_torch = _compare(context, context.put(letters), [_FRAMES, 9, 44, 30])
    return worst([by_library, by_torch])


def _compare(context: CheckContext, targets: Tensor, lengths: list[int]) -> Metrics:
    def losses(logits: Tensor, letters: Tensor) -> Tensor:
        return F.ctc_loss(logits.log_softmax(-1), letters, lengths, _TARGET_LENGTHS, reduction="none")

    def reference(logits: Tensor) -> Tensor:
        return losses(logits, targets.cpu().long())

    inputs = [normal(_FRAMES, len(lengths), _LETTERS)]
    # The gradient is a difference of exponentials of sums over all frames, each of which is rounded.
    return agree(context, "float32", lambda logits: losses(logits, targets), reference, inputs, gradient_tolerance=1e-2)
