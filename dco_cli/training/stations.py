"""Fitting a run's `StationModel` to the reports of the training period, by ridge regressions on the data's own states.

The general part's ridge is chosen on stations that are left out, and those of the stations' own parts on the last
fifth of the times.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dco_cli.data.dataset import DataSet
from dco_cli.data.stations.report_tables import ReportTable
from dco_cli.data.stations.reports import Reports
from dco_cli.data.windows import spread
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.blocks import BLOCK_BYTES, block_length, blocks
from dco_cli.geometry.sphere import unit_vectors
from dco_cli.models.stations import GENERAL_TERMS, StationModel, Surroundings, own_terms
from dco_cli.progress import log, track
from dco_cli.sizes import MAX_LEARNED_STATIONS
from dco_cli.spec import StationSpec, Task
from dco_cli.times import format_span

_MOST_TIMES = 4096
_MOST_OTHER_PREDICTORS = 5
_LEAST_REPORTS = 8  # of a station, for a part of its own
_HELD_OUT_SHARE = 0.2
_FOLDS = 5
_LEAST_STATIONS = 10  # for a general part
_GENERAL_RIDGES = (1e-3, 1e-2, 1e-1, 1, 1e6)  # relative to each term's sum of squares; the last leaves the part out
_OWN_RIDGES = (1, 3, 10, 30, 100, 300, 1e6)  # in reports
_FIRST_OWN_RIDGE, _BIAS_RIDGE = 10, 1e-3
_SWEEPS = 2
_LEAST_VARIANCE = 1e-6
_POOLED_REPORTS = 20  # that all stations' scatter counts for, beside a station's own
_WORKING_COPIES = 4


def training_reports(tables: Sequence[ReportTable], data: DataSet, targets: list[str]) -> Reports:
    """The reports of these targets, at the stations within the data's grid that have any in its training period."""
    label = listing(table.label for table in tables)
    names = [name for name in targets if any(table.holds(name) for table in tables)]
    if not names:
        held = dict.fromkeys(name for table in tables for name in table.channels)
        raise DcoError(
            f"{label} and '{data.name}' have no channel in common: the reports have {listing(held)}, and the targets "
            f"are {listing(targets)}. Give a column a target's name."
        )
    reports = Reports.of(tables, data.manifest.channels(names))
    reports = reports.inside(data.grid.contains(*reports.stations.points()), f"the data set's grid ({data.grid})")
    if len(_times(reports, data)) < _LEAST_REPORTS:
        raise DcoError(
            f"{label} ({format_span(reports.times)}) and the training period of '{data.name}' "
            f"({format_span(data.times[data.period('train')])}) have fewer than {_LEAST_REPORTS} times in common."
        )
    if reports.stations.size > MAX_LEARNED_STATIONS:
        raise DcoError(f"{label} has {reports.stations}, past the limit of {MAX_LEARNED_STATIONS:,} to learn from.")
    return reports


def station_spec(reports: Reports, main_targets: list[str]) -> StationSpec:
    """A few other targets tell a station more, as t850 does of an inversion."""
    channels = [channel.name for channel in reports.channels]
    others = [name for name in main_targets if name not in channels][:_MOST_OTHER_PREDICTORS]
    return StationSpec(channels=channels, predictors=channels + others, count=reports.stations.size)


def _times(reports: Reports, data: DataSet) -> np.ndarray:
    times = data.times[data.period("train")]
    return spread(times[reports.holds(times)], _MOST_TIMES)


@torch.no_grad()
def fit_stations(task: Task, data: DataSet, reports: Reports) -> dict[str, Tensor]:
    """The buffers of the task's `StationModel`."""
    assert task.stations
    model, stations, names = StationModel(task, task.stations), reports.stations, task.stations.predictors
    _describe(model, data, reports, names)
    places = model.surroundings(*stations.points(), stations.elevation_m)
    with track("Learning the stations", len(reports.channels)) as advance:
        for index, channel in enumerate(reports.channels):
            earlier, later = _products(model, places, data, reports, names, index)
            general, unseen_variance = _fit_general(earlier.plus(later))
            earlier, later = _less_general(earlier, general), _less_general(later, general)
            own, variance = _fit_own(earlier, later, places.nearness.double(), len(names))
            has_own = earlier.plus(later).reports >= _LEAST_REPORTS
            model.general[index], model.own[:-1, index] = general, own * has_own[:, None]
            model.scatter[:, index] = unseen_variance.sqrt()
            model.scatter[:-1, index] = torch.where(has_own, variance, unseen_variance).sqrt()
            scale, count = float(model.scales[index]), int(has_own.sum())
            log.info(
                f"Learned {channel.name} at {count:,} station(s). From the data's own states, its RMSE in "
                f"{channel.units} is {scale * variance[has_own].mean().sqrt():.3g} at their later times, and "
                f"{scale * unseen_variance.sqrt():.3g} at places that it has not learned."
            )
            advance(1)
    return model.state_dict()


def _describe(model: StationModel, data: DataSet, reports: Reports, predictors: list[str]) -> None:
    """Set all that is not fitted."""
    manifest, stations = data.manifest, reports.stations
    model.xyz[:] = torch.from_numpy(unit_vectors(*stations.points()))
    model.elevation_m[:] = torch.from_numpy(np.append(stations.elevation_m, np.nan))
    model.land[:] = torch.from_numpy(data.read_filled(["lsm"])[0]) if "lsm" in manifest.static_inputs else 1
    if "orography" in manifest.static_inputs:
        model.orography_m[:] = torch.from_numpy(data.read_filled(["orography"])[0])
    elif np.isfinite(stations.elevation_m).any():
        log.warning(f"'{data.name}' has no orography, so elevations say little of places that are not learned.")
    moments = [manifest.moments[name] for name in predictors]
    model.means[:], model.scales[:] = torch.tensor([[one.mean, one.scale] for one in moments]).T[..., None]
    model.means[: len(reports.channels)] *= ~model.is_skewed


class _Products(NamedTuple):
    """For each station, the sums over its reports of the products of some terms, and last of what is to be fitted."""

    sums: Tensor  # (station, term, term)
    reports: Tensor  # (station,)

    def plus(self, other: "_Products") -> "_Products":
        return _Products(self.sums + other.sums, self.reports + other.reports)


def _products(
    model: StationModel, places: Surroundings, data: DataSet, reports: Reports, names: list[str], index: int
) -> list[_Products]:
    """Of one channel's general and own terms and its departure from the cubic: at the earlier times, and the later."""
    times = _times(reports, data)
    size = GENERAL_TERMS + sum(own_terms(len(names)).values()) + 1
    by_stations = BLOCK_BYTES // (8 * _WORKING_COPIES * size * len(names) * reports.stations.size)
    length = min(block_length(len(names), data.grid), max(1, int(by_stations)))
    parts = []
    for part in np.split(times, [round((1 - _HELD_OUT_SHARE) * len(times))]):
        sums, count = torch.zeros(reports.stations.size, size, size).double(), torch.zeros(reports.stations.size)
        for some in (part[block] for block in blocks(len(part), length)):
            maps = torch.from_numpy(data.read_filled(names, np.searchsorted(data.times, some)))
            time_s = torch.from_numpy(some.astype(np.int64).astype(float))
            value, general, own = (one[:, index] for one in model.terms(maps, time_s, places))
            reported = (torch.from_numpy(reports.read(some)[:, index]) - model.means[index]) / model.scales[index]
            rows = torch.cat([general, own, (reported - value)[..., None]], 2).double().transpose(0, 1)
            is_reported = ~reported.isnan().T
            rows = torch.where(is_reported[..., None], rows, 0)
            sums.baddbmm_(rows.mT, rows)
            count += is_reported.sum(1)
        parts.append(_Products(sums, count.double()))
    return parts


def _ridge_fit(sums: Tensor, penalties: Tensor) -> Tensor:
    """(..., term), from the (..., term + 1, term + 1) sums."""
    return torch.linalg.solve(sums[..., :-1, :-1] + torch.diag_embed(penalties), sums[..., :-1, -1])


def _squared_error(sums: Tensor, weights: Tensor) -> Tensor:
    signed = torch.cat([weights, -torch.ones_like(weights[..., :1])], -1)
    return torch.einsum("...i,...ij,...j->...", signed, sums, signed).clamp(min=0)


def _fit_general(products: _Products) -> tuple[Tensor, Tensor]:
    """Its weights, and its mean squared error at stations that it was fitted without."""
    columns = torch.tensor([*range(GENERAL_TERMS), -1])
    sums = products.sums[products.reports > 0][:, columns][:, :, columns]
    folds = torch.stack([sums[fold::_FOLDS].sum(0) for fold in range(_FOLDS)])
    total = folds.sum(0)
    sizes = total.diagonal()[:-1] + _LEAST_VARIANCE
    ridges = _GENERAL_RIDGES if len(sums) >= _LEAST_STATIONS else _GENERAL_RIDGES[-1:]
    errors = torch.stack([_squared_error(folds, _ridge_fit(total - folds, ridge * sizes)).sum() for ridge in ridges])
    return _ridge_fit(total, ridges[errors.argmin()] * sizes), errors.min() / products.reports.sum().clamp(min=1)


def _less_general(products: _Products, general: Tensor) -> _Products:
    """Of the own terms, and of what the general part leaves."""
    change = torch.eye(products.sums.shape[1], dtype=torch.float64)[:, GENERAL_TERMS:]
    change[:GENERAL_TERMS, -1] = -general
    return products._replace(sums=change.T @ products.sums @ change)


def _fit_own(earlier: _Products, later: _Products, nearness: Tensor, predictors: int) -> tuple[Tensor, Tensor]:
    """Each station's weights, and its mean squared error at the later times when fitted to the earlier."""
    whole, counts = earlier.plus(later), list(own_terms(predictors).values())
    sums, reports = whole.sums[:, :-1, :-1], whole.reports.sum().clamp(min=1)
    # How much each kind of term varies in time, beyond what the bias explains. A far neighbour gets a stronger ridge.
    squares = sums.diagonal(dim1=1, dim2=2)
    variations = (squares - sums[:, 0] ** 2 / squares[:, :1].clamp(min=_LEAST_VARIANCE)).split(counts, 1)
    _, cycle, neighbours, values = variations
    shapes = [
        torch.ones_like(variations[0]),
        (cycle.mean(1).sum() / reports + _LEAST_VARIANCE).expand_as(cycle),
        ((neighbours * nearness).sum() / reports + _LEAST_VARIANCE) / nearness.clamp(min=_LEAST_VARIANCE),
        (values.sum(0) / reports + _LEAST_VARIANCE).expand_as(values),
    ]
    is_tested = earlier.reports >= _LEAST_REPORTS

    def penalties(ridges: Sequence[float]) -> Tensor:
        return torch.cat([ridge * shape for ridge, shape in zip(ridges, shapes, strict=True)], 1)

    def errors(ridges: Sequence[float]) -> Tensor:
        return _squared_error(later.sums, _ridge_fit(earlier.sums, penalties(ridges))) * is_tested

    chosen = [_BIAS_RIDGE, *[_FIRST_OWN_RIDGE] * (len(counts) - 1)]
    tested = later.reports * is_tested
    for kind in [*range(1, len(counts))] * _SWEEPS if tested.any() else ():
        trials = ([*chosen[:kind], ridge, *chosen[kind + 1 :]] for ridge in _OWN_RIDGES)
        chosen = min(trials, key=lambda ridges: float(errors(ridges).sum()))

    weights = _ridge_fit(whole.sums, penalties(chosen))
    squared = errors(chosen)
    pooled = squared.sum() / tested.sum() if tested.any() else _squared_error(whole.sums, weights).sum() / reports
    return weights, (squared + _POOLED_REPORTS * pooled) / (tested + _POOLED_REPORTS)
