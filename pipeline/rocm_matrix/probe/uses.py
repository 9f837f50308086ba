"""The kinds of work that people do with torch. A check is either basic or belongs to some of them."""

from __future__ import annotations

from typing import Literal, get_args

Use = Literal["text", "image", "video", "audio", "training", "science"]
USES: tuple[Use, ...] = get_args(Use)
