"""Running a source's downloads: in parallel, each cut down to a finished piece that is never fetched again."""

import heapq
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import xarray as xr

from dco_cli.data.checks import MissingValuesError
from dco_cli.data.files import Files
from dco_cli.data.fingerprint import channels_tag, download_tag
from dco_cli.data.plan import Plan
from dco_cli.data.selection import DataOptions, Selection, select
from dco_cli.data.series import Series, open_series
from dco_cli.data.sources.alternatives import MIRROR_VARIABLE, offer
from dco_cli.data.sources.cds import ClimateDataStore
from dco_cli.data.sources.source import Download, Request, Source, SourceError
from dco_cli.data.sources.transfers import TRANSFERS, arrivals
from dco_cli.data.sources.weatherbench1 import WeatherBench1
from dco_cli.data.sources.weatherbench2 import WeatherBench2
from dco_cli.data.splits import boundaries
from dco_cli.data.store import grid_coords
from dco_cli.data.writer import write_fields
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.grid import SCALES_DEG, Grid
from dco_cli.progress import log, track
from dco_cli.storage.disk import WriteError
from dco_cli.storage.staging import discard, staged
from dco_cli.times import format_duration
from dco_cli.variables import PAPER_INPUTS, PAPER_TARGETS
from dco_cli.workers import ClusterError, Workers

SOURCES: dict[str, type[Source]] = {
    "weatherbench1": WeatherBench1,
    "weatherbench2": WeatherBench2,
    "cds": ClimateDataStore,
}
DEFAULT_YEARS = range(2016, 2019)
DEFAULT_STEP = timedelta(hours=3)


def _mirror(source: str) -> str | None:
    """The address that the environment gives for a source, if any."""
    if (mirror := os.environ.get(MIRROR_VARIABLE)) and source == "cds":
        log.info(f"{MIRROR_VARIABLE} is not used for the CDS, so that your key goes to no mirror. --url is.")
        return None
    return mirror


def _named_targets(options: DataOptions) -> list[str]:
    """The targets given, or else those of the paper's that are among the inputs. There may be none."""
    return options.targets or [name for name in PAPER_TARGETS if name in (options.inputs or PAPER_INPUTS)]


def _completed(options: DataOptions, source: Source) -> tuple[Request, DataOptions, Selection]:
    """Fill in the paper's choices for what was left open, and refuse what the source cannot give.

    Returns what to ask the source for, the completed options, and the data set that should come of it.
    """
    scale = options.scale or "small"
    years = options.years or DEFAULT_YEARS
    step = options.step or DEFAULT_STEP
    if scale not in SCALES_DEG:
        raise DcoError(f"--scale native is for your own files. A source gives {', '.join(SCALES_DEG)}.")
    if step % timedelta(hours=1):
        raise DcoError("ERA5 is hourly, so --step must be whole hours.")
    inputs, targets = options.inputs or list(PAPER_INPUTS), _named_targets(options)
    request = Request(SCALES_DEG[scale], tuple(dict.fromkeys(inputs + targets)), years, step)
    source.require_channels(request)
    changing = [name for name in request.channels if name not in request.static]
    if not set(changing) & set(inputs):
        raise DcoError(f"No input changes in time: {listing(inputs)}. Add one that does to --inputs, such as z500.")
    if static := [name for name in targets if name not in changing]:
        raise DcoError(f"{listing(static)} does not change in time. Leave it out of --targets.")
    targets = targets or changing
    options = replace(options, scale=scale, inputs=inputs, targets=targets, step=step, years=years)
    grid = options.area.regular(request.spacing_deg) if options.area else Grid.regular(request.spacing_deg)
    split = boundaries(request.times, *options.split())
    return request, options, Selection(inputs, targets, changing, grid, request.times, step, split)


def _download_folder(piece: Path) -> Path:
    """Where a download lies until it is cut down to `piece`."""
    return piece.with_suffix("")


class Fetch:
    """One request to one source. Call `plan`, then `run`, then `select` on the pieces that `run` gives."""

    def __init__(self, source: str | None, url: str | None, options: DataOptions) -> None:
        self.name = (source or "weatherbench1").lower()
        if self.name not in SOURCES:
            raise DcoError(f"There is no source '{source}'. Choose one of {', '.join(SOURCES)}.")
        mirror = None if url else _mirror(self.name)
        self.source = SOURCES[self.name](url or mirror)
        self._is_url_from_environment = bool(mirror)
        self._options_as_given = options
        self.request, self.options, self._expected = _completed(options, self.source)
        self.grid = self._expected.grid  # each download is cut down to it
        years = self.request.years
        self.default_name = f"{self.name}-{self.options.scale}-{years[0]}-{years[-1]}"
        # Requests that differ must not share a name, or the one that finishes would clear the other's downloads.
        if self.request.step != DEFAULT_STEP:
            self.default_name += f"-{format_duration(self.request.step)}"
        if options.inputs or options.targets:
            self.default_name += f"-{channels_tag(self._expected.inputs, _named_targets(options))}"
        if options.area:
            self.default_name += "-" + "_".join(f"{degrees:g}" for degrees in options.area)
        self._downloads: list[Download] = []

    def plan(self, path: Path, folder: Path) -> Plan:
        """Ask the source what there is to do for the data set at `path`, given the pieces already in `folder`."""
        self._path = path
        with self._offering_another():
            self._downloads = self.source.downloads(self.request)
        left = self._left(folder)
        if done := len(self._downloads) - len(left):
            log.info(f"Resuming: {done} of {len(self._downloads)} parts are already here.")
        plan = Plan(path, self._origin(), self._expected)
        # One download is being cut down while the next ones run.
        largest_downloads = heapq.nlargest(TRANSFERS + 1, (download.scratch_bytes for download in left))
        return replace(
            plan,
            transfer_bytes=sum(download.transfer_bytes for download in left),
            transfer_is_exact=self.source.sizes_are_exact,
            download_bytes=sum(largest_downloads),
            piece_bytes=plan.data_bytes * len(left) // len(self._downloads),
        )

    def run(self, folder: Path, workers: Workers) -> Files:
        """Fetch what is left into `folder`, and return all the pieces, as files to read."""
        left = self._left(folder)
        if left:
            self.source.connect()

        def folder_of(download: Download) -> Path:
            return _download_folder(self._piece(folder, download))

        with (
            track("Fetching", sum(download.transfer_bytes for download in left)) as advance,
            closing(arrivals(left, folder_of, advance)) as arrived,
            self._offering_another(),
        ):
            # The NetCDF library is not thread-safe, so what arrives is opened here, one download at a time.
            for download, files in arrived:
                self._cut_down(download, files, self._piece(folder, download), workers)
        latitude = np.broadcast_to(self.grid.lat[:, None], self.grid.shape)
        lat2d = xr.Dataset({"lat2d": (("latitude", "longitude"), latitude)}, grid_coords(self.grid))
        return [*(self._piece(folder, download) for download in self._downloads), lat2d]

    def select(self, series: Series) -> Selection:
        """Settle the data set from the joined pieces, and warn of times that the source lacks."""
        selection = select(series, self.options)
        if len(absent := np.setdiff1d(self.request.times, selection.times)):
            years, counts = np.unique(absent.astype("datetime64[Y]"), return_counts=True)
            by_year = listing(f"{count} in {year}" for year, count in zip(years, counts, strict=True))
            log.warning(f"The source lacks some of the {len(self.request.times)} times asked for: {by_year}.")
        return selection

    def _cut_down(self, download: Download, files: Files, piece: Path, workers: Workers) -> None:
        """Keep the wanted levels and times as `piece`, checked and on the wanted grid, and delete the download."""
        try:
            with open_series(files, label=download.label) as series, staged(piece) as aside:
                self._require_channels(download, series)
                write_fields(
                    aside,
                    series,
                    download.channels,
                    self._times_to_keep(download, series),
                    self.grid,
                    workers,
                    source=self._origin_of(series),
                    missing="none" if self.options.holes == "refuse" else "any",  # until the pieces are joined
                )
        except (WriteError, MissingValuesError, ClusterError):
            raise  # the download is sound, and serves the next attempt
        except DcoError:
            discard(_download_folder(piece))
            raise
        discard(_download_folder(piece))

    def _require_channels(self, download: Download, series: Series) -> None:
        series.require_readable(download.channels)
        if missing := [name for name in download.channels if name not in series.channels]:
            raise DcoError(
                f"{download.label} lacks {listing(missing)}. It holds {listing(series.channels, 20)}. "
                "Give --inputs, and any --targets, without what it lacks."
            )
        series.require_cover(download.channels, self.grid, "the data set's grid")

    def _times_to_keep(self, download: Download, series: Series) -> np.ndarray:
        changing = [name for name in download.channels if not series.is_static(name)]
        if not changing:
            return self.request.times
        times = np.intersect1d(series.shared_times(changing), self.request.times)
        if not len(times):
            raise DcoError(f"{download.label} holds none of the times asked for.")
        return times

    def _origin_of(self, series: Series) -> str:
        """A mirror of something other than ERA5 says so in its files."""
        stated = series.attribute("source")
        return f"{stated}, in the layout of {self.source.title}" if stated else f"ERA5 ({self.source.title})"

    def _piece(self, folder: Path, download: Download) -> Path:
        label = f"{download.label} in {self.options.area}" if self.options.area else download.label
        tag = download_tag(self.name, label, download.channels, self.request.step, self.request.spacing_deg)
        return folder / f"{tag}.piece"

    def _left(self, folder: Path) -> list[Download]:
        return [download for download in self._downloads if not self._piece(folder, download).exists()]

    def _origin(self) -> str:
        is_mirror = self.source.url not in ("", self.source.default_url)
        return f"{self.source.title}, from {self.source.url}" if is_mirror else f"ERA5 ({self.source.title})"

    @contextmanager
    def _offering_another(self) -> Iterator[None]:
        """When the source fails, add where its address came from, and the command for a source that could serve."""
        try:
            yield
        except SourceError as error:
            lines = [str(error)]
            if self._is_url_from_environment:
                lines.append(f"The address comes from {MIRROR_VARIABLE}.")
            for name, source in SOURCES.items():
                if name != self.name and source.can_serve(self.request):
                    is_named = self._path.name != self.default_name
                    lines.append(offer(name, source, self.request, self._options_as_given, self._path, is_named))
                    break
            raise SourceError("\n".join(lines)) from None
