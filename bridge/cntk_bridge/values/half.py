"""CNTK's 16-bit number, which exists only to say that it is not supported."""

from __future__ import annotations


class float16:
    """CNTK's 16-bit number, which is not supported: making one always throws."""

    def __init__(self, other: float16 | None = None) -> None:
        raise NotImplementedError("float16 is not supported; use Float or Double.")

    @staticmethod
    def create(f: float) -> float16:
        """Not supported: always throws."""
        return float16()
