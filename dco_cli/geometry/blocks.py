"""Cutting a long series of maps into blocks that fit in memory."""

from collections.abc import Iterator

from dco_cli.geometry.grid import Grid

BLOCK_BYTES = 48e6


def block_length(channels: int, grid: Grid) -> int:
    """How many times to hold in memory at once."""
    return min(max(int(BLOCK_BYTES // (4 * max(channels, 1) * grid.size)), 1), 512)


def blocks(count: int, length: int) -> Iterator[slice]:
    return (slice(start, min(start + length, count)) for start in range(0, count, length))
