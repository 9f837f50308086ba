"""Which PyTorch + ROCm wheels work on this AMD GPU, and how fast?"""

from __future__ import annotations

import os

__all__ = ["register_sessions"]


def register_sessions(matrix: str | os.PathLike[str] | None = None) -> None:
    """Add one `matrix` session per cell to the noxfile that calls this.

    `matrix` is a matrix file or the name of a shipped one. `ROCM_MATRIX_MATRIX` overrides it.
    """
    from rocm_matrix.sessions import register  # Nox is imported only by those who use it.

    register(None if matrix is None else os.fspath(matrix))
