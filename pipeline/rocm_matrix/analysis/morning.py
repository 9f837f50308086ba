"""What a report leads with on the morning after a nightly run."""

from __future__ import annotations

import msgspec

from rocm_matrix.analysis.gate.record import SignOff
from rocm_matrix.analysis.history import NightHistory
from rocm_matrix.analysis.news import Item


class Morning(msgspec.Struct, frozen=True, kw_only=True):
    #: The gate's verdict, if it was asked for.
    signoff: SignOff | None = None
    #: Every night up to and including this one, if a history is kept.
    history: NightHistory | None = None
    news: tuple[Item, ...] = ()
    #: What was wrong with the history or the gate's own files.
    notices: tuple[str, ...] = ()
