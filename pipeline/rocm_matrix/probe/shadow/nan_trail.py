"""Following each NaN from the call that made it, until it has spread or the program has masked it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..comparison.ledger import Entry

_MASKING = re.compile(r"where|masked_(fill|scatter|select)|nan_to_num|_?index(_put.*|_fill|_select)?|fm(ax|in)|nan.*")
# A NaN that has passed through this many calls is not going to be masked.
_SETTLED_AFTER_CALLS = 64
_MOST_ORIGINS = 32
_MOST_TENSORS = 10_000


@dataclass(eq=False)
class _Origin:
    #: None if the program brought the NaN itself.
    entry: Entry | None
    calls: int = 0


class NanTrail:
    """Knows which tensors hold whose NaN. Tensors are named by the address of their memory."""

    def __init__(self) -> None:
        self.first_overflow: Entry | None = None
        #: The NaNs that were not masked, the earliest first.
        self._unmasked: list[_Origin] = []
        self._holders: dict[int, _Origin] = {}
        self._is_settled = False

    @property
    def is_following(self) -> bool:
        """Whether some tensor may hold a NaN whose fate is open."""
        return bool(self._holders)

    @property
    def has_nan(self) -> bool:
        return bool(self._unmasked)

    def entries(self) -> list[Entry]:
        """Return the first overflow, the first NaN that remains, and the first such NaN that is doubtful."""
        nans = [origin.entry for origin in self._unmasked if origin.entry]
        doubtful = [entry for entry in nans if entry.is_doubtful]
        return [entry for entry in dict.fromkeys([self.first_overflow, *nans[:1], *doubtful[:1]]) if entry]

    def start(self, entry: Entry | None, outputs: Sequence[int]) -> None:
        """Note that a call made a NaN or, without an entry, passed on one from outside."""
        self._hold(_Origin(entry), outputs)

    def spread(self, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """Note that a call passed on the NaN of some inputs."""
        known = [self._holders[memory] for memory in inputs if memory in self._holders]
        origin = next((each for each in known if each.entry), known[0] if known else _Origin(None))
        origin.calls += 1
        self._hold(origin, outputs)
        if origin.entry and origin.calls >= _SETTLED_AFTER_CALLS:
            self._is_settled = True
            self._holders.clear()

    def clear(self, family: str, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """Note that a call's outputs hold no NaN, although these inputs did."""
        if _MASKING.fullmatch(family):
            masked = [self._holders.get(memory) for memory in inputs]
            self._unmasked = [origin for origin in self._unmasked if origin not in masked]
        for memory in outputs:
            self._holders.pop(memory, None)

    def _hold(self, origin: _Origin, outputs: Sequence[int]) -> None:
        if self._is_settled:
            return
        if len(self._holders) >= _MOST_TENSORS:
            self._holders.clear()
        self._holders.update(dict.fromkeys(outputs, origin))
        if origin.entry and origin not in self._unmasked and len(self._unmasked) < _MOST_ORIGINS:
            self._unmasked.append(origin)
