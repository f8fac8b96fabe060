"""A new model's statistics: normalisation, static fields, diurnal cycle and downscaling, from the training period."""

from collections.abc import Callable, Iterator
from datetime import timedelta

import numpy as np
import torch
from torch import Tensor

from dco_cli.data.dataset import DataSet
from dco_cli.data.windows import find_windows, spread
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.masks import filled
from dco_cli.geometry.regrid import regrid
from dco_cli.geometry.stencil import CUBIC
from dco_cli.models.diurnal import (
    CYCLE_TERMS,
    SEASON_TERMS,
    add_cycle_sums,
    cycle_terms,
    cycle_values,
    season_terms,
    solve_cycle,
)
from dco_cli.models.downscaling import Downscaling
from dco_cli.models.features import DiurnalCycle, MeanHighPass, SeasonalCycle, StaticFields, high_pass
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.halo import Halo
from dco_cli.models.queries import grid_xyz
from dco_cli.training.samples import Samples

_SCALE_WINDOWS, _LEAST_SCALE_WINDOWS = 256, 32  # of all leads together, and of each
_LEAST_RELATIVE_SCALE = 1e-5  # a part of a field that is smaller than this is rounding, and takes the field's scale
_MOST_PAIRS = 1024
_MOST_SEASON_TIMES = 4096
_LEAST_SEASON_SHARE = 0.01  # of a field's standard deviation, for the scales of its climatology and its anomaly
_FOLDS = 8
_MOST_FOLD_VALUES = 30_000_000  # of all folds' cycles, so that a huge grid gets fewer
_WORKING_COPIES = 8  # of a block of fields, that the sums here take


@torch.no_grad()
def fit_statistics(model: Forecaster, samples: Samples) -> None:
    """Set all the model's buffers from the training samples."""
    _fit_normalisation(model, samples)
    for feature in model.features.values():
        if isinstance(feature, StaticFields):
            feature.fields[:] = _standardised(samples.data.read_filled(model.task.names("static")))
        elif isinstance(feature, DiurnalCycle):
            _fit_diurnal_cycle(feature, samples, max(model.task.leads) + model.task.step)
        elif isinstance(feature, MeanHighPass):
            _fit_mean_high_pass(feature, samples, model.normalisation.high_pass_scale)
        elif isinstance(feature, SeasonalCycle):
            _fit_seasonal_cycle(feature, samples)
    if model.downscaling:
        _fit_downscaling(model.downscaling, samples)
        is_skewed = model.target_skewness.is_skewed[:, 0]  # an offset would wet its dry days
        model.downscaling.offsets[:, is_skewed] = 0
        model.downscaling.lapse_rates[is_skewed] = 0


def fit_seasons(
    samples: Samples, device: torch.device, has_whole_year: bool, less: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """(term, target, row, column): least squares of the annual harmonics or, on a part of the year, of the mean alone.

    `less` gives what to take off the fields at some times first.
    """
    data, terms = samples.data, SEASON_TERMS if has_whole_year else 1
    positions = spread(np.arange(data.period("train").stop), _MOST_SEASON_TIMES)
    time_s = torch.from_numpy(samples.time_s[positions]).to(device)
    solution = torch.linalg.pinv(season_terms(time_s)[:, :terms].double()).float()
    coefficients = torch.zeros(SEASON_TERMS, len(data.manifest.targets), *data.grid.shape, device=device)
    for block in blocks(len(positions), block_length(_WORKING_COPIES * len(data.manifest.changing), data.grid)):
        fields = torch.from_numpy(samples.coarse_targets(positions[block])).to(device)
        coefficients[:terms] += torch.tensordot(solution[:, block], fields - less(time_s[block]) if less else fields, 1)
    return coefficients


def _fit_seasonal_cycle(feature: SeasonalCycle, samples: Samples) -> None:
    data = samples.data
    feature.coefficients[:] = fit_seasons(samples, feature.coefficients.device, has_whole_year=True)
    positions = spread(np.arange(data.period("train").stop), _SCALE_WINDOWS)
    moments = [data.manifest.moments[name] for name in data.manifest.targets]
    mean, std = torch.tensor([[moment.mean, moment.scale] for moment in moments]).T[..., None, None]
    mean_squares = torch.zeros(2, len(moments))  # in units of the variance
    for time_s, fields in _read(samples, positions):
        climate = torch.tensordot(season_terms(time_s), feature.coefficients, 1)
        parts = (
            torch.stack([climate - mean, fields[:, data.manifest.columns(data.manifest.targets)] - climate], 1) / std
        )
        mean_squares += (parts.square() * _weights(data, data.manifest.targets)).mean((3, 4)).sum(0) / len(positions)
    feature.means[:] = mean
    feature.scales[:], feature.anomaly_scales[:] = (
        mean_squares.sqrt().clamp(min=_LEAST_SEASON_SHARE)[..., None, None] * std
    )


def _weights(data: DataSet, names: list[str]) -> Tensor:
    """(channel, row, column or 1): each point's area, with a mean of 1. A masked point has none."""
    weights = torch.tensor(data.grid.row_weights(), dtype=torch.float32)[:, None]
    if not data.manifest.masks:
        return weights
    weights = weights * torch.from_numpy(data.is_valid(names))
    return weights / weights.mean((1, 2), keepdim=True)


def _fit_normalisation(model: Forecaster, samples: Samples) -> None:
    normalisation, manifest = model.normalisation, samples.data.manifest
    # The statistics are taken of every changing channel. The inputs come first among them.
    inputs, targets = slice(len(model.task.inputs)), manifest.columns(manifest.targets)
    moments = [manifest.moments[name] for name in manifest.changing_names]
    mean, scale = torch.tensor([[moment.mean, moment.scale] for moment in moments]).T
    normalisation.input_mean[:, 0, 0] = mean[inputs]
    normalisation.input_scale[:, 0, 0] = scale[inputs]
    normalisation.target_mean[:, 0] = mean[targets]

    predicts_change = torch.tensor([source is not None for source in model.change_sources])
    most_windows = max(_LEAST_SCALE_WINDOWS, _SCALE_WINDOWS // len(model.task.sampled_leads))
    for index, lead in enumerate(model.task.sampled_leads):
        windows = samples.data.windows("train", lead)
        tendency, small_scales, change = _typical_sizes(samples, spread(windows, most_windows).positions, scale)
        normalisation.output_scales[index, :, 0] = torch.where(predicts_change, change[targets], scale[targets])
    # These two do not depend on the lead, so the last lead's windows serve.
    normalisation.tendency_scale[:, 0, 0] = tendency[inputs]
    normalisation.high_pass_scale[:, 0, 0] = small_scales[inputs]


def _typical_sizes(samples: Samples, positions: np.ndarray, scale: Tensor) -> Tensor:
    """(3, channel): the area-weighted root mean square of the tendency, the high pass, and the change over the lead."""
    grid = samples.data.grid
    halo, weights = Halo(grid, 1), _weights(samples.data, samples.data.manifest.changing_names)
    mean_squares = []
    for _, fields in _read(samples, positions):
        previous, current, target = fields.unbind(1)
        parts = torch.stack([current - previous, high_pass(current, halo), target - current], 1)
        scaled = parts / scale[:, None, None]  # before squaring, as float32 cannot square 1e-23
        mean_squares.append((scaled.square() * weights).mean((3, 4)))
    typical = torch.cat(mean_squares).mean(0).sqrt() * scale
    return torch.where(typical > _LEAST_RELATIVE_SCALE * scale, typical, scale)


def _fit_diurnal_cycle(feature: DiurnalCycle, samples: Samples, window_length: timedelta) -> None:
    """Fit it to the whole period, and for each fold of time without the pairs that the fold's windows could touch."""
    pairs = _pairs(samples.data)
    fold_count = int(np.clip(_MOST_FOLD_VALUES // feature.coefficients.numel(), 2, _FOLDS))
    folds = np.array_split(samples.time_s[pairs[:, 0]], min(fold_count, len(pairs)))
    fold_starts_s = np.array([fold[0] for fold in folds[1:]])
    left_out_from_s = np.r_[-np.inf, fold_starts_s] - window_length.total_seconds()
    left_out_until_s = np.r_[fold_starts_s, np.inf] + window_length.total_seconds()

    terms, channels, points = feature.coefficients.shape
    total, *left_out = torch.zeros(1 + len(folds), points, terms, terms + channels)
    for time_s, all_fields in _read(samples, pairs):
        fields = all_fields[:, :, feature.columns].flatten(3)
        add_cycle_sums(total, time_s, fields, feature.xyz)
        for fold, (start_s, end_s) in enumerate(zip(left_out_from_s, left_out_until_s, strict=True)):
            is_near = (time_s[:, 0] >= start_s) & (time_s[:, 0] < end_s)
            if is_near.any():
                add_cycle_sums(left_out[fold], time_s[is_near], fields[is_near], feature.xyz)
    feature.coefficients[:] = solve_cycle(total, len(pairs))
    feature.fold_coefficients = torch.stack([solve_cycle(sums.neg_().add_(total), len(pairs)) for sums in left_out])
    feature.fold_starts_s = torch.tensor(fold_starts_s, dtype=torch.float64)


def _fit_mean_high_pass(feature: MeanHighPass, samples: Samples, high_pass_scale: Tensor) -> None:
    later_times = _pairs(samples.data)[:, 1]
    halo, total = Halo(samples.data.grid, 1), torch.zeros_like(feature.fields)
    for _, fields in _read(samples, later_times):
        total += high_pass(fields[:, feature.columns], halo).sum(0)
    feature.fields[:] = total / len(later_times) / high_pass_scale[feature.columns]


def _fit_downscaling(downscaling: Downscaling, samples: Samples) -> None:
    coarse, fine, static_names = samples.data.grid, samples.truth.grid, downscaling.spec.static
    if static_names:
        static = samples.truth.read_filled(static_names)
        # What the fine fields add to the coarse grid's view of them: a valley, an island.
        added = static - regrid(regrid(static, fine, coarse), coarse, fine, CUBIC)
        downscaling.static[:] = _standardised(np.concatenate([static, added]))
    pairs = _pairs(samples.data)
    pairs = pairs[np.isin(samples.data.times[pairs], samples.truth.times).all(1)]
    if not len(pairs):
        return
    mean_departure = _fit_offsets(downscaling, samples, pairs)
    if "orography" in static_names:
        index = static_names.index("orography")
        downscaling.orography_m[0] = torch.from_numpy(static[index])
        downscaling.lapse_rates[: len(mean_departure)] = _lapse_rates(
            mean_departure, torch.from_numpy(added[index]), fine
        )


def _fit_offsets(downscaling: Downscaling, samples: Samples, pairs: np.ndarray) -> Tensor:
    """Fit how the truth departs from the interpolated coarse field. Returns the mean of that: (target, row, column)."""
    coarse, fine = samples.data.grid, samples.truth.grid
    xyz, count = grid_xyz(fine), len(samples.truth_targets)
    offsets = downscaling.offsets[:, :count]  # any other target has none
    masks = samples.truth.manifest.masks_of(samples.truth_targets)
    sums = torch.zeros(fine.size, CYCLE_TERMS, CYCLE_TERMS + count)
    mean_departure, mean_terms, whole_pairs = (torch.zeros(()) for _ in range(3))
    for block in blocks(len(pairs), block_length(_WORKING_COPIES * count, fine)):
        time_s = torch.from_numpy(samples.time_s[pairs[block]])
        interpolated = regrid(samples.coarse_targets(pairs[block])[:, :, :count], coarse, fine, CUBIC)
        departures = torch.from_numpy(filled(samples.true_targets(pairs[block]) - interpolated, masks))
        is_whole = ~departures.isnan().any(1, keepdim=True)  # a pair with a hole at a point says nothing of it
        departures, whole_pairs = torch.where(is_whole, departures, 0), whole_pairs + is_whole[:, 0].sum(0)
        add_cycle_sums(sums, time_s, departures.flatten(3), xyz)
        mean_departure = mean_departure + departures[:, 1].sum(0) / len(pairs)
        mean_terms = mean_terms + cycle_terms(time_s[:, 1], xyz).sum(0) / len(pairs)
    mean_departure = mean_departure * (len(pairs) / whole_pairs.clamp(min=1))
    cycle = solve_cycle(sums, len(pairs))
    offsets[0] = mean_departure - cycle_values(mean_terms, cycle).view_as(mean_departure)
    offsets[1:] = cycle.view_as(offsets[1:])
    return mean_departure


def _lapse_rates(mean_departure: Tensor, added_height_m: Tensor, grid: Grid) -> Tensor:
    """Each target's area-weighted regression on the height that the fine grid adds. Flat ground gives about zero."""
    weighted_height_m = added_height_m * torch.tensor(grid.row_weights(), dtype=torch.float32)[:, None]
    return (mean_departure * weighted_height_m).mean((1, 2)) / (added_height_m * weighted_height_m).mean().clamp(min=1)


def _pairs(data: DataSet) -> np.ndarray:
    """(pair, 2): positions of training times that are one step apart."""
    windows = find_windows(data.times, data.manifest.step, timedelta(0), data.period("train"))
    return spread(windows, _MOST_PAIRS).inputs


def _read(samples: Samples, positions: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
    """Blocks of the times at these positions, and of every changing channel at those times."""
    channels = _WORKING_COPIES * len(samples.data.manifest.changing)
    for block in blocks(len(positions), block_length(channels, samples.data.grid)):
        yield torch.from_numpy(samples.time_s[positions[block]]), torch.from_numpy(samples.states(positions[block]))


def _standardised(maps: np.ndarray) -> Tensor:
    """Each of (map, row, column) with zero mean and, unless it is constant, unit variance."""
    deviations = maps - maps.mean((1, 2), np.float64, keepdims=True)
    std = deviations.std((1, 2), keepdims=True)
    return torch.from_numpy(deviations / np.where(std > 0, std, 1))
