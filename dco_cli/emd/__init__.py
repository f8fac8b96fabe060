"""Empirical mode decomposition (section 4.1 of the paper) and its cache."""

from typing import Literal

Engine = Literal["fast", "pyemd"]
DEFAULT_IMFS = 2
MAX_IMFS = 12
SIFTS = 8


def cache_bytes(values: int, imfs: int) -> int:
    """The cache holds each value as a float32, and each of its IMFs as a float16."""
    return values * (4 + 2 * imfs)
