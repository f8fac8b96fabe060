"""An ensemble's mean or quantiles, in memory that does not grow with its members."""

import re
from collections.abc import Iterable
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np

from dco_cli.errors import DcoError
from dco_cli.geometry.blocks import BLOCK_BYTES, blocks
from dco_cli.sizes import MAX_QUANTILES

Quantiles = str | float | Iterable[str | float]
_WORKING_COPIES = 6  # of the members' values, that their quantiles take


def parse_quantiles(given: Quantiles) -> list[float]:
    """Read `0.1,0.5,0.9`, `10%,90%` or a list of numbers. The result ascends."""
    entries = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    items = [item for entry in entries for item in re.split(r"[,;\s]+(?!\s*%)", str(entry)) if item]
    advice = "Give numbers from 0 to 1, such as 0.1,0.5,0.9, or percentages, such as 10%,90%."
    levels = set()
    for item in items or [""]:
        try:
            level = round(float(item[:-1]) / 100, 12) if item.endswith("%") else float(item)
        except ValueError:
            level = np.nan
        if not 0 <= level <= 1:
            raise DcoError(f"'{item}' is not a quantile. {advice}")
        levels.add(level)
    if len(levels) > MAX_QUANTILES:
        raise DcoError(f"That is more than the limit of {MAX_QUANTILES} quantiles.")
    return sorted(levels)


def summarised(
    parts: Iterable[np.ndarray], quantiles: list[float] | None, are_directions: list[bool], folder: Path | None
) -> np.ndarray:
    """The members' quantiles, or else their mean, in place of the members of (time, member, lead, variable, point).

    `parts` each hold some of the members. Those that do not fit in memory wait in a temporary file in `folder`.
    """
    with SpooledTemporaryFile(int(BLOCK_BYTES), dir=None if folder is None else str(folder)) as spool:
        count = 0
        for part in parts:
            for member in part.swapaxes(0, 1):
                spool.write(np.ascontiguousarray(member).data)
                count += 1
        summary = np.empty((len(quantiles) if quantiles else 1, member.size), np.float32)
        length = max(1, int(BLOCK_BYTES // (_WORKING_COPIES * count * member.itemsize)))
        for block in blocks(member.size, length):
            values = np.empty((count, block.stop - block.start), np.float32)
            for index, row in enumerate(values):
                spool.seek((index * member.size + block.start) * member.itemsize)
                spool.readinto(row)
            variables = np.arange(block.start, block.stop) // member.shape[-1] % len(are_directions)
            summary[:, block] = _summary(values, quantiles, np.array(are_directions)[variables])
    return summary.reshape(-1, *member.shape).swapaxes(0, 1)


def _summary(members: np.ndarray, quantiles: list[float] | None, is_direction: np.ndarray) -> np.ndarray:
    """Of (member, value). Directions are counted clockwise, from the one opposite to their mean."""
    radians = np.deg2rad(members[:, is_direction])
    mean_deg = np.rad2deg(np.arctan2(np.sin(radians).sum(0), np.cos(radians).sum(0)))
    if quantiles:
        members[:, is_direction] = (members[:, is_direction] - mean_deg + 180) % 360 + mean_deg - 180
        summary = _quantiles(members, quantiles)
    else:
        summary = members.mean(0, np.float64, keepdims=True)
        summary[:, is_direction] = mean_deg
    summary[:, is_direction] %= 360
    return summary


def _quantiles(members: np.ndarray, quantiles: list[float]) -> np.ndarray:
    """NumPy's, linear between the members. It is several times faster where they are sorted and lie together."""
    return np.quantile(np.sort(members.T.copy()), quantiles, axis=1, overwrite_input=True)
