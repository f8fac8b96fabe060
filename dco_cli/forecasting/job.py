"""Making a forecast, a block of initial times and of members at once, so that any number of them fits in memory."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import psutil
import xarray as xr

from dco_cli.data.series import Series
from dco_cli.errors import DcoError, listing
from dco_cli.extras import require_extra
from dco_cli.forecasting.destination import Destination
from dco_cli.forecasting.detail import Detail
from dco_cli.forecasting.layout import Layout, Slab, forecast_layout, member_coords, quantile_coords
from dco_cli.forecasting.output import GRIB_SUFFIXES, least_bytes, write_forecast
from dco_cli.forecasting.summary import Quantiles, parse_quantiles, summarised
from dco_cli.forecasting.variables import Variable, sources_of, values_of
from dco_cli.geometry.blocks import BLOCK_BYTES, block_length, blocks
from dco_cli.initial_states import find_input_masks, read_states
from dco_cli.models.noise import Members
from dco_cli.models.query_points import QueryPoints
from dco_cli.plausibility import season_caveat, skill_caveat
from dco_cli.progress import Advance, log, track
from dco_cli.runs import Run
from dco_cli.sizes import MAX_TIME_BYTES
from dco_cli.storage.disk import format_bytes, require_room
from dco_cli.storage.staging import staged
from dco_cli.times import format_duration, format_span, format_time

_VALUE_BYTES = np.dtype(np.float32).itemsize
_MOST_MEMBERS_AT_ONCE = 64


class Product(NamedTuple):
    """What to give of a run's members: each of them, some quantiles, or else their mean."""

    members: Members
    keeps_members: bool
    quantiles: list[float] | None

    @classmethod
    def of(cls, run: Run, ensemble: int | None, seed: int | None, quantiles: Quantiles | None) -> Self:
        """From the arguments of `forecast`."""
        if quantiles is None:
            return cls(run.members(ensemble, seed), ensemble is not None, None)
        members = run.members(ensemble, seed or 0)
        if len(members.numbers) < 2:
            raise DcoError("--quantiles need at least 2 members. Give a larger --ensemble.")
        return cls(members, False, parse_quantiles(quantiles))

    @property
    def size(self) -> int:
        """The number of members."""
        return len(self.members.numbers)

    @property
    def is_summary(self) -> bool:
        """Whether it is worked out from all members together."""
        return self.size > 1 and not self.keeps_members

    @property
    def coords(self) -> dict[str, xr.Variable]:
        """That of its own dimension, if it has one."""
        if self.quantiles:
            return quantile_coords(self.quantiles)
        return member_coords(self.size) if self.keeps_members else {}


def require_possible(
    run: Run, leads: list[timedelta], variables: list[Variable], product: Product, destination: Destination
) -> None:
    """Refuse, before any file is read, leads that the run cannot give or that cannot be in memory together."""
    run.require_leads(leads, sources_of(variables))
    if taken := set(product.coords) & {variable.channel.name for variable in variables}:
        raise DcoError(f"The target {listing(taken)} has the name of a dimension. Leave it out with --variables.")
    needed_bytes = _member_bytes(leads, variables, destination) * len(product.quantiles or [None])
    if len(leads) > 1 and needed_bytes > MAX_TIME_BYTES:
        raise DcoError(
            f"The {len(leads)} leads from one time would take {format_bytes(needed_bytes)} of memory, past the limit "
            f"of {format_bytes(MAX_TIME_BYTES)}. Ask for fewer at once, for fewer --variables, or for a coarser grid."
        )


def _member_bytes(leads: list[timedelta], variables: list[Variable], destination: Destination) -> int:
    """Of one member from one initial time."""
    return len(leads) * len(variables) * len(destination.lat_deg) * _VALUE_BYTES


@dataclass(frozen=True)
class ForecastJob:
    """A forecast that is yet to be made, from a series that is open and has the states that it needs."""

    run: Run
    series: Series
    initial_times: np.ndarray
    leads: list[timedelta]
    variables: list[Variable]
    product: Product
    destination: Destination
    query_points: QueryPoints  # the destination's
    keep_detail: bool
    origin: str  # of the input

    def to_dataset(self) -> xr.Dataset:
        """Make the whole forecast in memory."""
        layout = self._layout
        needed_bytes = math.prod(layout.shape) * len(self.variables) * _VALUE_BYTES
        if needed_bytes > (available := psutil.virtual_memory().total):
            raise DcoError(
                f"{self._subject} takes {format_bytes(needed_bytes)}, and the machine has {format_bytes(available)} of "
                "memory. Give an output file, which is written as the forecast is made, or ask for less."
            )
        require_room(Path(tempfile.gettempdir()), self._waiting_bytes, self._subject)
        members = layout.frame.sizes[layout.ensemble_dim] if layout.ensemble_dim else 1
        shape = (len(self.initial_times), members, len(self.leads), len(self.variables), self.query_points.size)
        values = np.empty(shape, np.float32)
        for slab in self._slabs(None):
            values[slab.times, slab.members] = slab.values
        return layout.dataset(Slab(slice(None), slice(None), values))

    def to_file(self, path: Path) -> Path:
        """Write each block as it is made, and return `path`."""
        require_room(path.parent, least_bytes(self._layout, path) + self._waiting_bytes, self._subject)
        if path.suffix.lower() in GRIB_SUFFIXES:
            require_extra("grib", f"The GRIB file {path}")
            from dco_cli.forecasting.grib_output import GribWriter

            writer = GribWriter(self._layout, self.run.task.step, self.product.size)
            with staged(path) as aside:
                writer.write(self._slabs(path.parent), aside)
            return path
        return write_forecast(self._layout, self._slabs(path.parent), path)

    @property
    def _subject(self) -> str:
        return f"This forecast of {self.product.size:,} members" if self.product.size > 1 else "This forecast"

    @property
    def _member_bytes(self) -> int:
        return _member_bytes(self.leads, self.variables, self.destination)

    @property
    def _waiting_bytes(self) -> int:
        """Of the members that wait on disk for the others, to be summarised."""
        return self.product.size * self._member_bytes if self.product.is_summary else 0

    @cached_property
    def _caveats(self) -> list[str]:
        manifest = self.run.manifest
        return list(filter(None, [season_caveat(manifest, self.initial_times), skill_caveat(manifest, self.leads[-1])]))

    @cached_property
    def _layout(self) -> Layout:
        product = self.product
        attrs: dict[str, str | int] = {"input_data": self.origin}
        if self.run.manifest.spec.is_ensemble:
            given = "quantiles of " if product.quantiles else "the mean of " if product.is_summary else ""
            attrs["ensemble"] = f"{given}{product.size} members, from seed {product.members.seed}"
        if self._caveats:
            attrs["caveat"] = " ".join(self._caveats)
        return forecast_layout(
            self.run, self.variables, self.initial_times, self.leads, product.coords, self.destination, attrs
        )

    def _slabs(self, scratch: Path | None) -> Iterator[Slab]:
        """`scratch` is the folder for members that wait to be summarised."""
        product, sources = self.product, sources_of(self.variables)
        self._announce()
        find_input_masks(self.series, self.run.manifest, self.run.input_times(self.initial_times))
        detail = Detail(self.run.manifest, self.series, self.destination, sources) if self.keep_detail else None
        if detail and detail.grids:
            log.info(f"Keeping the input's finer detail in {listing(detail.grids)}.")
        for caveat in self._caveats:
            log.warning(caveat)

        with track("Forecasting", len(self.initial_times) * product.size) as advance:
            for times in blocks(len(self.initial_times), self._block_length()):
                slabs = self._member_slabs(times, detail, advance)
                if product.is_summary:
                    are_directions = [variable.is_direction for variable in self.variables]
                    parts = (slab.values for slab in slabs)
                    yield Slab(times, slice(None), summarised(parts, product.quantiles, are_directions, scratch))
                else:
                    yield from slabs

    def _member_slabs(self, times: slice, detail: Detail | None, advance: Advance) -> Iterator[Slab]:
        initial_times, (seed, numbers) = self.initial_times[times], self.product.members
        fields = read_states(self.series, self.run.manifest, self.run.input_times(initial_times))
        sources = sources_of(self.variables)
        at_once = int(np.clip(BLOCK_BYTES // self._member_bytes, 1, _MOST_MEMBERS_AT_ONCE))
        for block in blocks(len(numbers), at_once):
            members = Members(seed, numbers[block])
            values = self.run.predict(fields, initial_times, self.query_points, self.leads, members, sources)
            if detail:
                detail.add_to(values, initial_times, self.leads)
            yield Slab(times, block, values_of(self.variables, values))
            advance(len(initial_times) * len(members.numbers))

    def _announce(self) -> None:
        data, times = self.run.manifest.data, self.initial_times
        coarser = [name for name in data.changing_inputs if any(map(data.grid.is_finer_than, self.series.grids(name)))]
        if coarser:
            log.warning(
                f"The input's {listing(coarser, 6)} is coarser than the run's grid ({data.grid}). Expect less skill."
            )
        leads = listing(map(format_duration, self.leads), 6)
        span = format_span(times) if len(times) > 1 else format_time(times[0])
        log.info(f"Forecasting {leads} ahead from {span}. Trained on: {data.origin}.")
        if self.product.is_summary and not self.product.quantiles:
            log.info(f"This is the mean of {self.product.size} members. For a range, give --ensemble or --quantiles.")
        if "interpolated" in self._layout.frame.coords:
            count = int(self._layout.frame["interpolated"].sum())
            log.info(f"{count} of the leads lie between the run's own, and are marked as interpolated.")

    def _block_length(self) -> int:
        """As many initial times as keep both the input and the output within a block's memory."""
        data = self.run.manifest.data
        by_input = block_length(len(data.changing_inputs), data.grid)
        by_output = int(BLOCK_BYTES // (self._member_bytes * max(self.product.size, len(self.product.quantiles or ()))))
        return max(1, min(by_input, by_output))
