"""The linear regression that stands beside every score. It is fitted without the test period."""

import math
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dco_cli.data.dataset import DataSet
from dco_cli.data.splits import Split
from dco_cli.data.windows import GOLDEN_FRACTION, Windows
from dco_cli.evaluation.climatology import Climatology, harmonics
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.geometry.masks import decoded
from dco_cli.models.halo import Halo
from dco_cli.progress import track
from dco_cli.seasons import day_angle

_MOST_FEATURES = 1200
_MOST_BANDS = 32
_MOST_POINTS = 1_000_000  # of the training period; the validation period gives a quarter as many
_LEAST_WINDOWS = 8
# The stencils' reach in cells, for the targets and for the other inputs. The first that is small enough is taken.
_REACHES = ((2, 1), (2, 0), (1, 0), (0, 0))
_PADDING = 2
_SOLAR_HARMONICS = 2
# Any weaker, and the rounding of float32 products would decide the fit of smooth, collinear fields.
_RIDGE_STRENGTHS = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)
_LEAST_VARIANCE = 1e-9  # so that a feature that is always zero gets a ridge too
_HELD_BYTES = 250e6  # of samples; with more, they are read again for each group of bands
_POINTS_AT_ONCE = 4096
_WORKING_COPIES = 8  # of a block of states


class _Maps(NamedTuple):
    """What the features are made of, each as (window, row, column, channel)."""

    padded: list[Tensor]  # for each stencil, its channels' current values and then their tendencies
    local: Tensor  # the solar time, and the anomaly from the climatology
    seasonal: Tensor  # for each lead in turn, the climatology's change

    def band(self, rows: slice) -> "_Maps":
        padded_rows = slice(rows.start, rows.stop + 2 * _PADDING)
        return _Maps([maps[:, padded_rows] for maps in self.padded], self.local[:, rows], self.seasonal[:, rows])

    def tensors(self) -> list[Tensor]:
        return [*self.padded, self.local, self.seasonal]


class _Samples(NamedTuple):
    """Some rows of the windows of one period."""

    maps: _Maps
    changes: Tensor  # (window, row, column, lead and target)
    is_used: np.ndarray  # (lead, window)
    first_row: int


class LocalRegression:
    """Ridge regressions of each target's change on its surroundings in both states, by lead and band of latitude.

    It sees the targets on a 5x5 stencil, the other inputs on a 3x3 one, the local solar time, and at the point itself
    the climatology's change and the anomaly from it. Validation data chooses the ridge's strength. The leads share the
    work on their features, and each has the weights that it would have alone.
    """

    def __init__(self, data: DataSet, leads: Sequence[timedelta], climatology: Climatology | None = None) -> None:
        """`climatology` is that of the data's targets, where the caller has fitted it already."""
        manifest, self._grid, self.leads = data.manifest, data.grid, list(leads)
        self._names, self._targets = manifest.changing_names, manifest.columns(manifest.targets)
        moments = [manifest.moments[name] for name in self._names]
        self._mean, self._scale = torch.tensor([[moment.mean, moment.scale] for moment in moments]).T
        self._stencils = _stencils(self._targets, len(self._names))
        self._climatology = climatology or Climatology.of(data, manifest.targets, np.datetime64(manifest.val_from))
        self._halo = Halo(data.grid, _PADDING)
        rows = data.grid.shape[0]
        self._bands = list(blocks(rows, -(-rows // _MOST_BANDS)))
        # (band, lead, feature, target). The features are the local ones, the stencils', and last the seasonal ones.
        self._weights = self._fit(data)

    def __call__(self, previous: np.ndarray, current: np.ndarray, initial_times: np.ndarray) -> np.ndarray:
        """Forecast from two (time, changing channel, row, column): (lead, time, target, row, column)."""
        maps, targets = self._maps(previous, current, initial_times), len(self._targets)
        bands = []
        for rows, weights in zip(self._bands, self._weights, strict=True):
            band, shared = maps.band(rows), weights[:, :-targets].transpose(0, 1).flatten(1)
            local, *by_stencil = shared.split([band.local.shape[3], *self._stencil_sizes])
            change = band.local @ local
            for padded, of_stencil, (_, reach) in zip(band.padded, by_stencil, self._stencils, strict=True):
                change += _convolved(_within(padded, reach), of_stencil, reach)
            seasonal = band.seasonal.unflatten(3, (-1, targets))
            bands.append(change.view_as(seasonal) + torch.einsum("wrcls,lst->wrclt", seasonal, weights[:, -targets:]))
        changes = torch.cat(bands, 1) * self._scale[self._targets]
        return current[:, self._targets] + changes.permute(3, 0, 4, 1, 2).numpy()

    @property
    def _stencil_sizes(self) -> list[int]:
        return [2 * len(channels) * (2 * reach + 1) ** 2 for channels, reach in self._stencils]

    def _maps(self, previous: np.ndarray, current: np.ndarray, initial_times: np.ndarray) -> _Maps:
        before, now = (torch.from_numpy(state).permute(0, 2, 3, 1) for state in (previous, current))
        both = (now - self._mean) / self._scale, (now - before) / self._scale
        padded = [self._halo(torch.cat([one[..., channels] for one in both], 3)) for channels, _ in self._stencils]

        def climate(lead: timedelta) -> Tensor:
            values = self._climatology(initial_times + np.timedelta64(lead, "s"))
            return torch.from_numpy(values).unflatten(2, self._grid.shape).permute(0, 2, 3, 1)

        scale, usual = self._scale[self._targets], climate(timedelta(0))
        angle = day_angle(initial_times[:, None].astype(np.int64)) + np.deg2rad(self._grid.lon)
        solar_time = torch.tensor(harmonics(angle, _SOLAR_HARMONICS)).float()[:, None].expand(*now.shape[:3], -1)
        local = torch.cat([solar_time, (now[..., self._targets] - usual) / scale], 3)
        return _Maps(padded, local, torch.cat([(climate(lead) - usual) / scale for lead in self.leads], 3))

    def _fit(self, data: DataSet) -> Tensor:
        masks = data.manifest.masks_of(data.manifest.targets)
        most = max(_LEAST_WINDOWS, _MOST_POINTS // int(data.is_valid(data.manifest.targets).any(0).sum()))
        periods: dict[Split, int] = {"train": most, "val": most // 4}
        chosen = [[_thinned(data.windows(split, lead), n) for lead in self.leads] for split, n in periods.items()]
        windows = sum(len(np.unique(Windows.concatenate(by_lead).current)) for by_lead in chosen)
        channels = 2 * len(self._names) + 2 * len(self.leads) * len(self._targets)
        groups = min(len(self._bands), math.ceil(4 * windows * channels * self._grid.size / _HELD_BYTES))

        # Each mask is fitted for all targets, at the points that it leaves.
        validity = {mask: torch.from_numpy(~decoded(mask, self._grid.shape)) if mask else None for mask in set(masks)}
        candidates, errors = [], torch.zeros(())
        with track("Linear baseline", len(self._bands)) as advance:
            for group in blocks(len(self._bands), -(-len(self._bands) // groups)):
                bands = self._bands[group]
                training, validation = (self._read(data, one, slice(bands[0].start, bands[-1].stop)) for one in chosen)
                for rows in bands:
                    by_mask = {mask: self._solve(training, validation, rows, one) for mask, one in validity.items()}
                    weights, error = (
                        torch.stack([by_mask[mask][part][..., column] for column, mask in enumerate(masks)], -1)
                        for part in range(2)
                    )
                    candidates.append(weights)
                    errors = errors + self._grid.row_weights()[rows].sum() * error
                    advance(1)
                del training, validation
        # For each lead and target, the ridge that validates best over all bands.
        by_ridge = torch.stack(candidates)  # (band, lead, ridge, feature, target)
        return by_ridge.take_along_dim(errors.argmin(1)[None, :, None, None], 2)[:, :, 0]

    def _read(self, data: DataSet, by_lead: list[Windows], rows: slice) -> _Samples:
        inputs = np.unique(Windows.concatenate(by_lead).inputs, axis=0)
        is_used = np.array([np.isin(inputs[:, 1], windows.current) for windows in by_lead])
        later = np.tile(inputs[:, 1], (len(by_lead), 1))  # a window that a lead does not use gets no change
        later[is_used] = np.concatenate([windows.targets for windows in by_lead])

        kept: list[Tensor] = []
        for block in blocks(len(inputs), block_length(_WORKING_COPIES * len(self._names), self._grid)):
            previous, current = _states(data, self._names, inputs[block].T)
            maps = self._maps(previous, current, data.times[inputs[block, 1]]).band(rows)
            changes = (_states(data, data.manifest.targets, later[:, block]) - current[:, self._targets])[..., rows, :]
            changes /= self._scale[self._targets, None, None].numpy()  # float32 cannot square every variable's
            parts = [*maps.tensors(), torch.from_numpy(changes).permute(1, 3, 4, 0, 2).flatten(3)]
            kept = kept or [part.new_empty(len(inputs), *part.shape[1:]) for part in parts]
            for whole, part in zip(kept, parts, strict=True):
                whole[block] = part
        *padded, local, seasonal, all_changes = kept
        return _Samples(_Maps(padded, local, seasonal), all_changes, is_used, rows.start)

    def _products(self, samples: _Samples, rows: slice, is_valid: Tensor | None) -> list[Tensor]:
        """For each lead, the mean products of its features, followed by its changes, with each other."""
        within = slice(rows.start - samples.first_row, rows.stop - samples.first_row)
        band, changes = samples.maps.band(within), samples.changes[:, within]
        points = changes.shape[1] * changes.shape[2]

        def products(windows: np.ndarray) -> Tensor:
            total = torch.zeros((), dtype=torch.float64)
            for block in blocks(len(windows), max(1, _POINTS_AT_ONCE // points)):
                which = torch.from_numpy(windows[block])
                stencils = zip(band.padded, self._stencils, strict=True)
                patches = [_patches(_within(padded[which], reach), reach) for padded, (_, reach) in stencils]
                both = torch.cat([band.local[which], *patches, band.seasonal[which], changes[which]], 3)
                both = both.flatten(0, 2) if is_valid is None else both[:, is_valid[rows]].flatten(0, 1)
                total = total + _gram(both).double()
            return total

        of_all = products(np.arange(len(changes)))
        shared, by_lead = len(of_all) - 2 * changes.shape[3], []
        for index, is_used in enumerate(samples.is_used):
            own = shared + index * len(self._targets) + torch.arange(len(self._targets))
            columns = torch.cat([torch.arange(shared), own, own + changes.shape[3]])
            total = of_all - products(np.flatnonzero(~is_used))
            by_lead.append(total[columns][:, columns] / (points * int(is_used.sum())))
        return by_lead

    def _solve(self, training: _Samples, validation: _Samples, rows: slice, is_valid: Tensor | None) -> list[Tensor]:
        """One band's weights, (lead, ridge, feature, target), and their validation errors, (lead, ridge, target)."""
        all_weights, errors = [], []
        for fit, check in zip(*(self._products(one, rows, is_valid) for one in (training, validation)), strict=True):
            count = len(fit) - len(self._targets)
            gram, with_changes = fit[:count, :count], fit[:count, count:]
            ridge = torch.diag(gram.diagonal().abs() + _LEAST_VARIANCE)
            weights = torch.stack([_solved(gram + size * ridge, with_changes) for size in _RIDGE_STRENGTHS])
            # The mean squared error, less the part that is the same for all weights.
            errors.append((weights * (check[:count, :count] @ weights - 2 * check[:count, count:])).sum(1))
            all_weights.append(weights.float())
        return [torch.stack(all_weights), torch.stack(errors)]


def _thinned(windows: Windows, most: int) -> Windows:
    """Spread over the period by their initial times alone, so that all leads keep much the same ones."""
    return windows[np.sort(np.argsort(windows.current * GOLDEN_FRACTION % 1)[:most])]


def _states(data: DataSet, names: list[str], positions: np.ndarray) -> np.ndarray:
    touched, local = np.unique(positions, return_inverse=True)
    return data.read_filled(names, touched)[local.reshape(positions.shape)]


def _gram(features: Tensor) -> Tensor:
    """NumPy sees that the product is symmetric, and works out half of it."""
    values = features.numpy()
    return torch.from_numpy(values.T @ values)


def _solved(gram: Tensor, products: Tensor) -> Tensor:
    """Rounding can take a weak ridge's matrix just short of positive definite, and Cholesky's quicker way with it."""
    factor, fault = torch.linalg.cholesky_ex(gram)
    return torch.linalg.solve(gram, products) if fault else torch.cholesky_solve(products, factor)


def _stencils(targets: list[int], channel_count: int) -> list[tuple[list[int], int]]:
    """The targets and any other channels, each with its stencil's reach."""
    others = [column for column in range(channel_count) if column not in targets]
    for target_reach, other_reach in _REACHES:
        points = len(targets) * (2 * target_reach + 1) ** 2 + len(others) * (2 * other_reach + 1) ** 2
        if 2 * points <= _MOST_FEATURES:  # of the current state, and of its tendency
            break
    return [(channels, reach) for channels, reach in ((targets, target_reach), (others, other_reach)) if channels]


def _within(padded: Tensor, reach: int) -> Tensor:
    """With a padding of so many cells."""
    spare = _PADDING - reach
    return padded[:, spare : padded.shape[1] - spare, spare : padded.shape[2] - spare]


def _patches(padded: Tensor, reach: int) -> Tensor:
    """The values round each point: (window, row, column, neighbour and channel).

    They are differences from the centre, which keeps float32 products of near-equal neighbours accurate.
    """
    size = 2 * reach + 1
    neighbours = padded.unfold(1, size, 1).unfold(2, size, 1).movedim(3, 5)
    centre = neighbours[..., reach, reach, :]
    patches = torch.sub(neighbours, centre[..., None, None, :], out=padded.new_empty(neighbours.shape))
    patches[..., reach, reach, :] = centre
    return patches.flatten(3)


def _convolved(padded: Tensor, weights: Tensor, reach: int) -> Tensor:
    """`_patches(padded, reach) @ weights`, without making the patches."""
    size = 2 * reach + 1
    kernel = weights.unflatten(0, (size, size, -1)).clone()
    kernel[reach, reach] = 2 * kernel[reach, reach] - kernel.sum((0, 1))
    return functional.conv2d(padded.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1)).permute(0, 2, 3, 1)
