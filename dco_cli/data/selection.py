"""What goes into a data set: which channels, at which times, on which grid."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from dco_cli.data.series import RENAME_ADVICE, Series
from dco_cli.data.splits import PERIOD_NAMES, Boundaries, boundaries, by_years
from dco_cli.data.windows import find_windows
from dco_cli.data.writer import Holes
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.area import Area
from dco_cli.geometry.grid import SCALES_DEG, Grid
from dco_cli.geometry.mesh import Mesh
from dco_cli.progress import log
from dco_cli.sizes import MAX_GRID_POINTS
from dco_cli.times import commonest_gap, format_duration, format_span, on_step, year_start

_RESERVED_NAMES = {"time", "latitude", "longitude", "valid_time", "prediction_timedelta"}  # of coordinates
_FINER_SHARE = 0.95  # a spacing below this share of its source's is finer by more than rounding


@dataclass(frozen=True)
class DataOptions:
    """What the user asked for. None leaves the choice to the data."""

    scale: str | None
    inputs: list[str] | None
    targets: list[str] | None
    step: timedelta | None
    years: range | None
    val_from: np.datetime64 | None
    test_from: np.datetime64 | None
    holes: Holes
    area: Area | None

    def split(self) -> tuple[np.datetime64 | None, np.datetime64 | None]:
        """The dates given or, with neither, those that a range of years implies."""
        if self.val_from is None and self.test_from is None and self.years and (implied := by_years(self.years)):
            return implied
        return self.val_from, self.test_from


@dataclass(frozen=True)
class Selection:
    """What a data set will hold, with nothing left open."""

    inputs: list[str]
    targets: list[str]
    changing: list[str]
    grid: Grid
    times: np.ndarray
    step: timedelta
    split: Boundaries

    @property
    def names(self) -> list[str]:
        """Every channel, once: the inputs, and then any other targets."""
        return list(dict.fromkeys(self.inputs + self.targets))


def select(series: Series, options: DataOptions) -> Selection:
    """Settle the channels, grid, times and split of a data set, and refuse options that the series cannot meet.

    No values are read.
    """
    series.require_readable(options.inputs and options.inputs + (options.targets or []))
    inputs = options.inputs or [name for name in series.channels if name != "lat2d"]
    if missing := [name for name in dict.fromkeys(inputs + (options.targets or [])) if name not in series.channels]:
        raise DcoError(
            f"The files lack {listing(missing, 60)}. They hold {listing(series.channels, 60)}. {RENAME_ADVICE}"
        )
    changing_inputs = [name for name in inputs if not series.is_static(name)]
    if not changing_inputs:
        raise DcoError(f"No input changes in time: {listing(inputs)}. Add a field with a time axis.")
    targets = options.targets or changing_inputs
    if static := [name for name in targets if series.is_static(name)]:
        raise DcoError(f"{listing(static)} does not change in time, so it cannot be a target.")
    changing = list(dict.fromkeys(changing_inputs + targets))
    if taken := _RESERVED_NAMES & set(changing):
        raise DcoError(f"A field cannot be called {listing(taken)}. Give it another name with --rename.")

    grid = _grid(series, changing, options.scale, options.area)
    series.require_cover(inputs + targets, grid, "the data set's grid")
    times, step = _times(series, changing, options)
    split = boundaries(times, *options.split())
    _warn_of_short_periods(times, step, split)
    return Selection(inputs, targets, changing, grid, times, step, split)


def _warn_of_short_periods(times: np.ndarray, step: timedelta, split: Boundaries) -> None:
    periods = zip(PERIOD_NAMES.values(), np.split(times, np.searchsorted(times, split)), strict=True)
    if short := [name for name, period in periods if not len(find_windows(period, step, step))]:
        log.warning(f"The {listing(short)} period(s) hold no three times in a row, which any run needs of them.")


def _grid(series: Series, changing: list[str], scale: str | None, area: Area | None) -> Grid:
    """The grid of `scale`, in `area` or the files' region. By default it is the small scale, or a region's own grid."""
    grids = {grid: label for name in changing for grid, label in series.grids(name).items()}
    first = next(iter(grids))
    scale = scale or ("small" if first.is_global and not area else "native")
    if scale == "native":
        return _native_grid(grids, area)
    spacing_deg = SCALES_DEG[scale]
    try:
        if area:
            grid = area.regular(spacing_deg)
        else:
            grid = first.inner_grid(spacing_deg) if isinstance(first, Mesh) else Grid.regular(spacing_deg, within=first)
    except DcoError as error:
        raise DcoError(f"{error} --scale native keeps the files' own grid.") from None
    if not (grid.is_global or area):
        log.info(f"The files cover a region, so the grid is cut to {grid}. --scale native keeps their own.")
    coarsest = max(grids, key=lambda source: source.spacing_deg)
    if grid.spacing_deg < _FINER_SHARE * coarsest.spacing_deg:
        log.warning(
            f"The grid of {grid.spacing_deg:g} degrees is finer than its source, {grids[coarsest]} "
            f"({coarsest.spacing_deg:g} degrees). Interpolation adds no detail."
        )
    return grid


def _native_grid(grids: dict[Grid | Mesh, str], area: Area | None) -> Grid:
    """The files' own grid or, for a mesh, a regular one that is about as fine. `grids` has a file's label for each."""
    first = next(iter(grids))
    if isinstance(first, Mesh):
        grid = area.regular(first.round_spacing_deg) if area else first.inner_grid()
        log.info(f"The files' grid ({first}) is regridded to {grid}. --area chooses another part of it.")
        return grid
    for other, label in grids.items():
        if not other.matches(first):
            raise DcoError(
                f"--scale native needs one grid, but {grids[first]} is on {first} and {label} is on {other}. "
                f"Choose one of {', '.join(SCALES_DEG)}, or leave one out with --inputs."
            )
    grid = area.cut(first) if area else first
    if area and not first.covers(Grid.of([area.south, area.north], [area.west, area.east])):
        log.info(f"The files cover only a part of the area: {grid}.")
    if grid.size > MAX_GRID_POINTS:
        raise DcoError(
            f"The grid of {grids[first]} has {grid.size:,} points, past a data set's limit of "
            f"{MAX_GRID_POINTS:,}. Choose another --scale, or cut out a region with --area."
        )
    return grid


def _times(series: Series, changing: list[str], options: DataOptions) -> tuple[np.ndarray, timedelta]:
    """The times that all changing channels share, within the years and on the step asked for, and that step."""
    times = series.shared_times(changing)
    if not len(times):
        spans = listing((f"{name} {format_span(series.times(name))}" for name in changing), 6)
        raise DcoError(f"The fields share no time: {spans}. Choose some that do with --inputs.")
    counts = {name: len(series.times(name)) for name in changing}
    lone = [name for name in changing if counts[name] == 1]
    if 0 < len(lone) < len(changing):
        raise DcoError(
            f"The files hold {listing(lone)} at one time only, and other fields at up to {max(counts.values())}. "
            "If it never changes, take its time axis away (`cdo --reduce_dim copy`). Or leave it out with --inputs."
        )
    if (left_out := max(counts.values()) - len(times)) > 0:
        log.info(f"Keeping the {len(times)} times that all fields share; some have up to {left_out} more.")
    if years := options.years:
        present = set((times.astype("datetime64[Y]").astype(int) + 1970).tolist())
        if absent := [year for year in years if year not in present]:
            raise DcoError(f"The data lacks the year(s) {listing(absent)}: it runs {format_span(times)}.")
        times = times[(times >= year_start(years.start)) & (times < year_start(years.stop))]
    if len(times) < 2:
        return times, options.step or timedelta(0)
    own_step = commonest_gap(times)
    if timedelta(days=28) <= own_step <= timedelta(days=31) and len(np.unique(np.diff(times))) > 1:
        raise DcoError(
            f"The data is monthly ({format_span(times)}), and months differ in length. "
            "Forecasting needs a fixed step, such as 6h or 1d."
        )
    if options.step is None:
        return times, own_step
    span = format_span(times)
    times = on_step(times, options.step)
    if not (np.diff(times) == np.timedelta64(options.step)).any():
        raise DcoError(
            f"No two times are {format_duration(options.step)} apart: the data comes every "
            f"{format_duration(own_step)}, from {span}. Give a multiple of that, well within the span, as --step."
        )
    return times, options.step
