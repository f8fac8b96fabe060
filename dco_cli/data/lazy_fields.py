"""Some channels at some times, merged from the pieces that hold them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from dco_cli.data.canonical import NO_TIME, Piece
from dco_cli.data.checks import disagreement, in_units, require_finite, screened
from dco_cli.data.files import DECODER_LOCK
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.mesh import Mesh
from dco_cli.geometry.regrid import SourceMask
from dco_cli.geometry.stations import Places
from dco_cli.times import format_time
from dco_cli.variables import Channel

Overlap = Literal["first", "last"]
SourceMasks = dict[tuple[str, Grid | Mesh], SourceMask]  # by channel and grid


@dataclass(frozen=True)
class LazyFields:
    """Fields that are not read yet. It holds all that is needed, so that another thread or machine can read them."""

    pieces: list[Piece]
    channels: Sequence[Channel]
    times: np.ndarray | None  # ascending, or None for static channels
    overlap: Overlap | None
    keep_open: bool  # whether unchunked files, which cache nothing, stay open until the series closes them
    source_masks: SourceMasks

    @property
    def dates(self) -> np.ndarray:
        """`times`, or the one stand-in time of static channels."""
        return NO_TIME if self.times is None else self.times

    def read(self, grid: Places, allow_nan: bool | np.ndarray = False) -> np.ndarray:
        """Read the fields as float32 (times, channels, rows, columns) on `grid`, in the channels' units.

        Missing values are refused, unless `allow_nan`, which may also say where: (channel, row, column).
        """
        out = np.empty((len(self.dates), len(self.channels), *grid.shape), np.float32)
        suppliers = np.full(out.shape[:2], None, object)  # the piece that each field came from
        for piece in self.pieces:
            self._merge(piece, grid, out, suppliers)
        self._release_files()
        out[~suppliers.astype(bool)] = np.nan
        if allow_nan is not True:
            require_finite(
                np.where(allow_nan, 0, out) if np.any(allow_nan) else out, suppliers, self.channels, self.times
            )
        return out

    def _merge(self, piece: Piece, grid: Places, out: np.ndarray, suppliers: np.ndarray) -> None:
        """Read what `piece` has of these channels and times into `out`, and note it in `suppliers`."""
        rows = np.searchsorted(self.dates, piece.dates).clip(max=len(self.dates) - 1)
        positions = np.flatnonzero(self.dates[rows] == piece.dates)
        if not len(positions):
            return
        rows = rows[positions]

        column_of = {channel.name: column for column, channel in enumerate(self.channels)}
        levels = [level for level, channel in enumerate(piece.channels) if channel.name in column_of]
        columns = [column_of[piece.channels[level].name] for level in levels]
        channels = [self.channels[column] for column in columns]

        masks = [self.source_masks.get((channel.name, piece.grid)) for channel in channels] if self.source_masks else []
        values = piece.read(levels, positions, grid, partial(screened, piece=piece, channels=channels), masks)
        for index, (column, channel) in enumerate(zip(columns, channels, strict=True)):
            fields = in_units(values[:, index], piece, channel)
            take = self._prevails(fields, piece, out[:, column], suppliers[:, column], rows, channel)
            out[rows[take], column] = fields if take.all() else fields[take]  # a mask would copy them
            suppliers[rows[take], column] = piece

    def _release_files(self) -> None:
        done = [piece for piece in self.pieces if not (self.keep_open and piece.array.encoding.get("contiguous"))]
        with DECODER_LOCK:
            for release in {piece.release for piece in done}:
                release()

    def _prevails(
        self,
        fields: np.ndarray,
        piece: Piece,
        merged: np.ndarray,
        suppliers: np.ndarray,
        rows: np.ndarray,
        channel: Channel,
    ) -> np.ndarray:
        """Which of `fields` to keep, where an earlier piece has supplied some of the same times.

        The copy with fewer missing values wins, and then `overlap` decides. With no `overlap`, copies must agree.
        """
        take = np.ones(len(rows), bool)
        for index in np.flatnonzero(suppliers[rows].astype(bool)):
            new, old, rival = fields[index], merged[rows[index]], suppliers[rows[index]]
            more_holes = np.isnan(new).sum() - np.isnan(old).sum()
            take[index] = more_holes < 0 or (more_holes == 0 and self.overlap == "last")
            if not self.overlap and (difference := disagreement(new, old, (piece, rival), channel)):
                when = "" if piece.times is None else f" at {format_time(self.dates[rows[index]])}"
                where = listing(dict.fromkeys([rival.label, piece.label]))
                raise DcoError(
                    f"{channel.name}{when} comes twice in {where}, with values up to {difference:.3g} "
                    f"{channel.units} apart. Leave one out, choose with --overlap first or --overlap last, "
                    "or if they are members of an ensemble, with --member. If they are different things, --rename one."
                )
        return take
