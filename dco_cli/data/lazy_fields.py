"""Some channels at some times, merged from the pieces that hold them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from dco_cli.data.canonical import Piece
from dco_cli.data.checks import disagreement, in_units, require_finite, screened
from dco_cli.data.files import DECODER_LOCK
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.grid import Grid
from dco_cli.times import format_time
from dco_cli.variables import Channel

Overlap = Literal["first", "last"]
NO_TIME = np.array(["1970"], "datetime64[s]")


@dataclass(frozen=True)
class LazyFields:
    """Lazy, and complete in itself, so that another thread or machine can read it."""

    pieces: list[Piece]
    channels: Sequence[Channel]
    times: np.ndarray | None  # ascending, or None for static channels
    overlap: Overlap | None
    keep_open: bool  # those files that have no chunks to cache, for the series to close

    @property
    def dates(self) -> np.ndarray:
        return NO_TIME if self.times is None else self.times

    def read(self, grid: Grid, allow_nan: bool = False) -> np.ndarray:
        """Float32 (times, channels, rows, columns) on `grid`, in the channels' units."""
        channels, dates = self.channels, self.dates
        out = np.empty((len(dates), len(channels), *grid.shape), np.float32)
        suppliers = np.full(out.shape[:2], None, object)
        columns = {channel.name: column for column, channel in enumerate(channels)}
        for piece in self.pieces:
            places = [(level, columns[c.name]) for level, c in enumerate(piece.channels) if c.name in columns]
            held = NO_TIME if piece.times is None else piece.times
            rows = np.searchsorted(dates, held).clip(max=len(dates) - 1)
            positions = np.flatnonzero(dates[rows] == held)
            if not len(positions):
                continue
            screen = partial(screened, piece=piece, channels=[channels[column] for _, column in places])
            values = piece.read([level for level, _ in places], positions, grid, screen)
            rows = rows[positions]
            for index, (_, column) in enumerate(places):
                fields = in_units(values[:, index], piece, channels[column])
                take = self._prevails(fields, piece, out[:, column], suppliers[:, column], rows, channels[column])
                out[rows[take], column] = fields if take.all() else fields[take]
                suppliers[rows[take], column] = piece
        done = [piece for piece in self.pieces if not (self.keep_open and piece.array.encoding.get("contiguous"))]
        with DECODER_LOCK:
            for release in {piece.release for piece in done}:
                release()
        out[~suppliers.astype(bool)] = np.nan
        if not allow_nan:
            require_finite(out, suppliers, channels, self.times)
        return out

    def _prevails(
        self,
        fields: np.ndarray,
        piece: Piece,
        held: np.ndarray,
        suppliers: np.ndarray,
        rows: np.ndarray,
        channel: Channel,
    ) -> np.ndarray:
        """Which of `fields` to keep, where an earlier piece has supplied some of the same times."""
        take = np.ones(len(rows), bool)
        for index in np.flatnonzero(suppliers[rows].astype(bool)):
            new, old, rival = fields[index], held[rows[index]], suppliers[rows[index]]
            gaps = np.isnan(new).sum() - np.isnan(old).sum()
            take[index] = gaps < 0 or (gaps == 0 and self.overlap == "last")
            if not self.overlap and (difference := disagreement(new, old, (piece, rival), channel)):
                when = "" if piece.times is None else f" at {format_time(self.dates[rows[index]])}"
                where = listing(dict.fromkeys([rival.label, piece.label]))
                raise DcoError(
                    f"{channel.name}{when} comes twice in {where}, with values up to {difference:.3g} "
                    f"{channel.units} apart. Leave one out, choose with --overlap first or --overlap last, "
                    "or if they are members of an ensemble, with --member. If they are different things, --rename one."
                )
        return take
