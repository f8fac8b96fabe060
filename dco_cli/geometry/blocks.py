"""Cutting a long series of maps into blocks that fit in memory."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dco_cli.geometry.grid import Grid
    from dco_cli.geometry.mesh import Mesh

BLOCK_BYTES = 48e6
_MOST_TIMES = 512  # so that a series of few channels still makes several blocks, to share among workers


def block_length(channels: int, grid: "Grid | Mesh") -> int:
    """How many times of so many float32 channels to hold in memory at once."""
    time_bytes = 4 * max(channels, 1) * grid.size
    fitting = int(BLOCK_BYTES // time_bytes)
    return min(max(fitting, 1), _MOST_TIMES)


def blocks(count: int, length: int) -> Iterator[slice]:
    """Cut `count` positions into slices of `length`. The last may be shorter."""
    return (slice(start, min(start + length, count)) for start in range(0, count, length))
