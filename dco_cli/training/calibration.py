"""A new model's statistics, all taken from the training period."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import torch
from torch import Tensor

from dco_cli.data.dataset import DataSet
from dco_cli.data.windows import find_windows, spread
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.geometry.regrid import regrid
from dco_cli.geometry.stencil import CUBIC
from dco_cli.models.cycle import cycle_sums, cycle_terms, cycle_values, solve_cycle
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.ground import Ground
from dco_cli.models.location import grid_units
from dco_cli.training.samples import Samples

_SCALE_WINDOWS = 256
_CYCLE_PAIRS = 1024
_FOLDS = 8


@torch.no_grad()
def calibrate(model: Forecaster, samples: Samples) -> None:
    _set_scales(model, samples)
    model.viewer.static[:] = _standardised(samples.data.read(model.task.static))
    if model.config.states == "both" and len(model.viewer.own):
        _set_cycle(model, samples)
    if model.ground and samples.truth:
        _set_ground(model, model.ground, samples, samples.truth)


def _set_scales(model: Forecaster, samples: Samples) -> None:
    viewer, manifest = model.viewer, samples.data.manifest
    inputs, targets = len(model.task.changing), manifest.columns(manifest.targets)
    moments = [manifest.moments[name] for name in manifest.changing_names]
    mean, scale = torch.tensor([[held.mean, held.scale] for held in moments]).T
    weights = torch.tensor(manifest.grid.row_weights(), dtype=torch.float32)[:, None]
    is_change = torch.tensor([source is not None for source in model.sources])
    for index, windows in enumerate(samples.by_lead):
        squares = []
        for _, fields in _read(samples, spread(windows, max(32, _SCALE_WINDOWS // len(samples.by_lead)))):
            previous, current, target = fields.unbind(1)
            parts = torch.stack([current - previous, viewer.detail(current), target - current], 1)
            squares.append(((parts / scale[:, None, None]).square() * weights).mean((3, 4)))
        typical = torch.cat(squares).mean(0).sqrt() * scale  # scaled first, as float32 cannot square 1e-23
        tendency, detail, change = torch.where(typical > 1e-5 * scale, typical, scale)
        model.output_scales[index, :, 0] = torch.where(is_change, change[targets], scale[targets])
    viewer.mean[:, 0, 0], viewer.scale[:, 0, 0] = mean[:inputs], scale[:inputs]
    viewer.tendency_scale[:, 0, 0], viewer.detail_scale[:, 0, 0] = tendency[:inputs], detail[:inputs]
    model.target_mean[:, 0] = mean[targets]


def _set_cycle(model: Forecaster, samples: Samples) -> None:
    """A cycle fitted to a sample holds some of its answer, so each stretch of time trains on one fitted without it."""
    viewer, pairs = model.viewer, _pairs(samples.data)
    reach_s = max(model.task.leads_s) + samples.data.manifest.step.total_seconds()
    stretches = np.array_split(samples.seconds[pairs[:, 0]], min(_FOLDS, len(pairs)))
    edges = np.array([stretch[0] for stretch in stretches[1:]])
    starts, ends = np.r_[-np.inf, edges] - reach_s, np.r_[edges, np.inf] + reach_s
    total, near_sums = torch.zeros(()), [torch.zeros(()) for _ in stretches]
    detail = torch.zeros_like(viewer.usual_detail)
    for seconds, fields in _read(samples, pairs):
        own = fields[:, :, viewer.own]
        detail += viewer.detail(own[:, 1]).sum(0)
        total = total + cycle_sums(seconds, own.flatten(3), viewer.unit)
        for fold, (start, end) in enumerate(zip(starts, ends, strict=True)):
            near = (seconds[:, 0] >= start) & (seconds[:, 0] < end)
            if near.any():
                near_sums[fold] = near_sums[fold] + cycle_sums(seconds[near], own[near].flatten(3), viewer.unit)
    viewer.usual_detail[:] = detail / len(pairs) / viewer.detail_scale[viewer.own]
    viewer.cycle[:] = solve_cycle(total, len(pairs))
    viewer.held_out_cycles = torch.stack([solve_cycle(total - near, len(pairs)) for near in near_sums])
    viewer.held_out_from = torch.tensor(edges, dtype=torch.float64)


def _set_ground(model: Forecaster, ground: Ground, samples: Samples, truth: DataSet) -> None:
    task, data, unit = model.task, samples.data, grid_units(truth.grid)
    if task.truth_static:
        static = truth.read(task.truth_static)
        # What the fine fields add to the coarse grid's view of them: a valley, an island.
        added = static - regrid(regrid(static, truth.grid, task.grid), task.grid, truth.grid, CUBIC)
        ground.fields[:] = _standardised(np.concatenate([static, added]))
    pairs = _pairs(data)
    pairs = pairs[np.isin(data.times[pairs], truth.times).all(1)]
    if not len(pairs):
        return
    sums, mean, terms = (torch.zeros(()) for _ in range(3))
    for block in blocks(len(pairs), block_length(8 * len(task.targets), truth.grid)):
        seconds, fine = torch.from_numpy(samples.seconds[pairs[block]]), samples.true_targets(pairs[block])
        departures = torch.from_numpy(fine - regrid(samples.targets(pairs[block]), task.grid, truth.grid, CUBIC))
        sums = sums + cycle_sums(seconds, departures.flatten(3), unit)
        mean = mean + departures[:, 1].sum(0) / len(pairs)
        terms = terms + cycle_terms(seconds[:, 1], unit).sum(0) / len(pairs)
    cycle = solve_cycle(sums, len(pairs))
    ground.offsets[0] = mean - cycle_values(terms, cycle).view_as(mean)
    ground.offsets[1:] = cycle.view_as(ground.offsets[1:])
    if "orography" in task.truth_static:
        index = task.truth_static.index("orography")
        ground.orography_m[0], height = torch.from_numpy(static[index]), torch.from_numpy(added[index])
        weighted = height * torch.tensor(truth.grid.row_weights(), dtype=torch.float32)[:, None]
        ground.lapse_rates[:] = (mean * weighted).mean((1, 2)) / (height * weighted).mean().clamp(min=1)


def _pairs(data: DataSet) -> np.ndarray:
    """(pairs, 2) positions of training times one step apart."""
    windows = find_windows(data.times[data.period("train")], data.manifest.step, timedelta(0))
    return spread(windows[:, :2], _CYCLE_PAIRS)


def _read(samples: Samples, windows: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
    """Blocks of the windows' times, and of every changing channel at those times."""
    for block in blocks(len(windows), block_length(8 * len(samples.data.manifest.changing), samples.data.grid)):
        yield torch.from_numpy(samples.seconds[windows[block]]), torch.from_numpy(samples.states(windows[block]))


def _standardised(maps: np.ndarray) -> Tensor:
    deviations = maps - maps.mean((1, 2), np.float64, keepdims=True)
    std = deviations.std((1, 2), keepdims=True)
    return torch.from_numpy(deviations / np.where(std > 0, std, 1))
