"""What `--truth` names, and the channels and the places that it has in common with the forecasts."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.data.fields import Fields, FileFields, StoredFields
from dco_cli.data.lazy_fields import Overlap
from dco_cli.data.naming import Renames, parse_renames
from dco_cli.data.series import RENAME_ADVICE, open_series
from dco_cli.data.stations.report_tables import ReportTable, Source, split_reports
from dco_cli.data.stations.reports import Reports
from dco_cli.errors import DcoError, listing
from dco_cli.evaluation.entrants import is_data_set, is_run
from dco_cli.evaluation.observations import GridObservations, Observations, StationObservations
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.mesh import Mesh
from dco_cli.geometry.stations import Places, Stations, reaches
from dco_cli.precipitation import kind_of, require_own_periods
from dco_cli.progress import log
from dco_cli.storage.manifests import DataManifest
from dco_cli.storage.workspace import Location, Workspace
from dco_cli.times import format_duration
from dco_cli.variables import Channel

Domains = Mapping[str, Sequence[Grid | Mesh]]  # by label, what each model's forecasts lie on
_CHECKED_TIMES = 12  # that show whether totals run on


class Reading(NamedTuple):
    """The options that say how files are read."""

    member: str | int | None
    overlap: Overlap | None
    rename: Renames | None


def data_set_among(sources: Sequence[Source], space: Workspace) -> tuple[DataSet | None, list[Source]]:
    """The one that they name, if any, and the others. A bare word that names nothing gets the list of data sets."""
    named: list[Location] = []
    others: list[Source] = []
    for one in sources:
        if isinstance(one, str | PathLike) and (is_data_set(one, space) or is_run(one, space)):
            named.append(one)
        else:
            others.append(one)
    if len(named) > 1:
        raise DcoError(f"--truth takes one data set, and not {listing(named)}. Several are for files.")
    return DataSet.find(named[0], space.root) if named else None, others


@dataclass(frozen=True)
class Truth:
    """Station reports, or else fields. Beside reports, fields are only the states that runs may start from."""

    tables: list[ReportTable]
    fields: list[Fields]
    overlap: Overlap | None = None

    @classmethod
    def open(
        cls,
        sources: Sequence[Source],
        data: DataSet | None,
        wanted: list[str],
        reading: Reading,
        stack: ExitStack,
    ) -> Self:
        """Of the files among the `sources`, and of the `data` set. Files stay open until the `stack` is closed."""
        member, overlap, rename = reading
        tables, files = split_reports(sources, parse_renames(rename))
        fields: list[Fields] = [StoredFields(data)] if data else []
        if files and data:
            raise DcoError(f"--truth takes the data set '{data.name}' or files of fields, and not both.")
        if files:
            series = open_series(files, member, overlap, rename=rename, wanted=wanted, checks_renames=False)
            fields.append(FileFields(stack.enter_context(series)))
        return cls(tables, fields, overlap)

    @property
    def paths(self) -> list[Path]:
        """Of all that it is read from."""
        of_tables = [Path(table.label) for table in self.tables if Path(table.label).is_file()]
        return of_tables + [path for fields in self.fields for path in fields.paths]

    @property
    def name(self) -> str:
        """For messages."""
        return listing((Path(table.label).name for table in self.tables), 3) if self.tables else self.fields[0].name

    def common_channels(self, offered: Mapping[str, Sequence[Channel]], asked: list[str] | None) -> list[Channel]:
        """Of those that each model offers, by its label, the ones that all have and that it has too."""
        held = {label: [channel.name for channel in channels] for label, channels in offered.items()}
        names = asked or next(iter(held.values()))
        if self.tables:
            own = [name for name in names if any(table.holds(name) for table in self.tables)]
            listed = list(dict.fromkeys(name for table in self.tables for name in table.channels))
        else:
            own = listed = list(self.fields[0].channels)
        common = [name for name in names if name in own and all(name in others for others in held.values())]
        if not common or (asked and common != asked):
            if not self.tables and isinstance(fields := self.fields[0], FileFields):
                fields.series.require_readable(None)
            lacking = listing(name for name in names if name not in common)
            holdings = [f"{label} has {listing(others, 20)}" for label, others in held.items()]
            raise DcoError(
                f"The forecasts and the truth have no {f'{lacking}' if asked else 'channel'} in common: "
                f"{'; '.join(holdings)}; and the truth, {self.name}, has {listing(listed, 20)}. {RENAME_ADVICE}"
            )
        if lacking := listing(name for name in names if name not in common) if common != names else "":
            log.info(f"Scoring {listing(common)}. Left out, as the truth or a forecast lacks them: {lacking}.")

        # The first that states its units decides them.
        sources = [*offered.values(), *(fields.channels.values() for fields in self.fields)]
        every = [channel for channels in sources for channel in channels]
        for name in common:
            if len(periods := {one.period for one in every if one.name == name and one.period}) > 1:
                raise DcoError(
                    f"The forecasts and the truth hold {name} over different periods: "
                    f"{listing(map(format_duration, sorted(periods)))}. Add them up to the same one first."
                )
        return [min((one for one in every if one.name == name), key=lambda one: not one.units) for name in common]

    def observations(self, channels: list[Channel], domains: Domains, data: DataManifest | None) -> Observations:
        """At its places that every model reaches. `data` is that of the runs, whose masks hide points."""
        if self.tables:
            reports = Reports.of(self.tables, channels, self.overlap)
            for label, grids in domains.items():
                for grid in grids:
                    reports = reports.inside(reaches(grid, reports.stations), f"the domain of {label} ({grid})")
            return StationObservations(reports)
        fields, names = self.fields[0], [channel.name for channel in channels]
        if isinstance(fields, FileFields):
            fields.series.require_readable(names)
        observations = GridObservations(fields, channels, _shared_places(fields, names, domains), data)
        if isinstance(fields, FileFields):
            for own in filter(kind_of, (fields.channels[name] for name in names)):
                require_own_periods(fields.read([own], observations.times[:_CHECKED_TIMES], observations.places), own)
        return observations


def _shared_places(fields: Fields, names: list[str], domains: Domains) -> Places:
    """The truth's grid, cut to the forecasts' domains. A forecast at points brings its own places."""
    own = fields.grids(names)
    everywhere = [*(grid for grids in domains.values() for grid in grids), *own]
    if (points := next((one for one in everywhere if isinstance(one, Stations)), None)) is not None:
        is_inside = np.all([reaches(one, points) for one in everywhere], 0)
        outside = f"outside the truth or another forecast: {listing(points.names[~is_inside], 6)}."
        if not is_inside.any():
            raise DcoError(f"Every point of the forecast lies {outside}")
        if not is_inside.all():
            log.warning(f"Left out {(~is_inside).sum():,} point(s), {outside}")
        return points.take(is_inside)

    coarsest = max(own, key=lambda one: one.spacing_deg)
    whole = grid = coarsest.bounding_grid() if isinstance(coarsest, Mesh) else coarsest
    for label, others in {fields.name: own, **domains}.items():
        for other in others:
            is_inside = reaches(other, grid).reshape(grid.shape)
            lat, lon = grid.lat[is_inside.any(1)], grid.lon[is_inside.any(0)]
            if min(len(lat), len(lon)) < 2:
                raise DcoError(
                    f"The truth '{fields.name}' ({grid}) reaches outside the domain of {label} ({other}), and has "
                    "fewer than 2 rows or columns within it."
                )
            if (len(lat), len(lon)) != grid.shape:
                grid = Grid.ordered(lat, lon)[0]
    if grid != whole:
        log.info(f"Scoring the part of the truth that every forecast covers: {grid}.")
    return grid
