"""The kinds of work that people do with torch. A check is either basic or belongs to some of them."""

from __future__ import annotations

from typing import Literal, get_args

Use = Literal["text", "image", "video", "audio", "training", "science"]
USES: tuple[Use, ...] = get_args(Use)
#: The uses that run neural networks, and so need 16-bit types, normalisation and attention.
NEURAL: tuple[Use, ...] = ("text", "image", "video", "audio", "training")
#: The uses that run a trained model.
INFERENCE: tuple[Use, ...] = ("text", "image", "video", "audio")
#: The uses that need 2-D convolutions.
VISION: tuple[Use, ...] = ("image", "video")
