"""The linear regression that stands beside every score. It is fitted without the test period."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import torch
from torch import Tensor

from dco_cli.data.dataset import DataSet, WindowBlock
from dco_cli.data.windows import Windows, spread
from dco_cli.evaluation.climatology import Climatology, harmonics
from dco_cli.geometry.blocks import blocks
from dco_cli.geometry.masks import decoded
from dco_cli.models.diurnal import day_angle
from dco_cli.models.halo import Halo
from dco_cli.progress import Advance, track

_MOST_FEATURES = 1200
_MOST_BANDS = 32
_MOST_POINTS = 1_000_000  # of the training period; the validation period gives a quarter as many
_LEAST_WINDOWS = 8
# The stencils' reach in cells, for the targets and for the other inputs. The first that is small enough is taken.
_REACHES = ((2, 1), (2, 0), (1, 0), (0, 0))
_PADDING = 2
# Any weaker, and the rounding of float32 products would decide the fit of smooth, collinear fields.
_RIDGE_STRENGTHS = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)
_LEAST_VARIANCE = 1e-9  # so that a feature that is always zero gets a ridge too


class LocalRegression:
    """Ridge regression of each target's change on its surroundings in both states, by band of latitude.

    It sees the targets on a 5x5 stencil, the other inputs on a 3x3 one, the local solar time, and at the point itself
    the climatology's change and the anomaly from it. Validation data chooses the ridge's strength.
    """

    def __init__(self, data: DataSet, lead: timedelta, climatology: Climatology | None = None) -> None:
        """`climatology` is the data's own, where the caller has fitted it already."""
        manifest, self._grid = data.manifest, data.grid
        self._names = manifest.changing_names
        self._targets = manifest.columns(manifest.targets)
        moments = [manifest.moments[name] for name in self._names]
        self._mean, self._scale = torch.tensor([[moment.mean, moment.scale] for moment in moments]).T[:, :, None, None]
        self._stencils = _stencils(self._targets, len(self._names))
        self._climatology = climatology or Climatology(data, manifest.targets, np.datetime64(manifest.val_from))
        self._halo = Halo(data.grid, _PADDING)
        rows = data.grid.shape[0]
        self._bands = list(blocks(rows, -(-rows // _MOST_BANDS)))

        most_windows = max(_LEAST_WINDOWS, _MOST_POINTS // int(data.is_valid(manifest.targets).any(0).sum()))
        training = spread(data.windows("train", lead), most_windows)
        validation = spread(data.windows("val", lead), most_windows // 4)
        masks = manifest.masks_of(manifest.targets)
        by_mask = {}  # each is fitted for all targets, at the points that its mask leaves
        with track("Linear baseline", len(set(masks)) * (len(training) + len(validation))) as advance:
            for mask in dict.fromkeys(masks):
                is_valid = torch.from_numpy(~decoded(mask, data.grid.shape)) if mask else None
                products = (self._products(data, windows, is_valid, advance) for windows in (training, validation))
                by_mask[mask] = self._solve(*products)
        self._weights = torch.stack([by_mask[mask][..., column] for column, mask in enumerate(masks)], -1)

    def __call__(self, block: WindowBlock) -> np.ndarray:
        """Forecast a block that has every changing channel: (window, target, row, column)."""
        bands = zip(self._features(block), self._weights, strict=True)
        change = torch.cat([features @ weights for features, weights in bands], 1).permute(0, 3, 1, 2)
        return block.fields[:, self._targets][block.windows.current] + change.numpy()

    def _features(self, block: WindowBlock) -> Iterator[Tensor]:
        """For each band, (window, its row, column, feature)."""
        times, fields, windows = block
        standardised = ((torch.from_numpy(fields) - self._mean) / self._scale).permute(0, 2, 3, 1)
        current = standardised[windows.current]
        padded = self._halo(current), self._halo(current - standardised[windows.previous])
        neighbourhoods = [(maps[..., channels], reach) for channels, reach in self._stencils for maps in padded]

        initial_time_s = times[windows.current, None].astype(np.int64)
        solar_time = torch.tensor(harmonics(day_angle(initial_time_s) + np.deg2rad(self._grid.lon), 2)).float()
        climate_now = torch.from_numpy(self._climatology(times[windows.current]))
        climate_then = torch.from_numpy(self._climatology(times[windows.targets]))
        anomaly = torch.from_numpy(fields[:, self._targets][windows.current]) - climate_now
        from_climate = torch.stack([climate_then - climate_now, anomaly], 1) / self._scale[self._targets]
        from_climate = from_climate.flatten(1, 2).permute(0, 2, 3, 1)

        for band in self._bands:
            parts = [solar_time[:, None].expand(-1, band.stop - band.start, -1, -1), from_climate[:, band]]
            parts += [_patches(maps, band, reach) for maps, reach in neighbourhoods]
            yield torch.cat(parts, -1)

    def _products(self, data: DataSet, windows: Windows, is_valid: Tensor | None, advance: Advance) -> list[Tensor]:
        """For each band, the mean products of the features, followed by the changes, with each other."""
        means = [torch.zeros((), dtype=torch.float64) for _ in self._bands]
        for block in data.window_blocks(self._names, windows):
            targets = torch.from_numpy(block.fields[:, self._targets])
            change = (targets[block.windows.targets] - targets[block.windows.current]).permute(0, 2, 3, 1)
            share = len(block.windows) / len(windows)
            for index, (band, features) in enumerate(zip(self._bands, self._features(block), strict=True)):
                both = torch.cat([features, change[:, band]], -1)
                points = both.shape[:3].numel()
                both = both.flatten(0, 2) if is_valid is None else both[:, is_valid[band]].flatten(0, 1)
                means[index] = means[index] + (both.T @ both).double() * share / points
            advance(len(block.windows))
        return means

    def _solve(self, training: list[Tensor], validation: list[Tensor]) -> Tensor:
        """(band, feature, target): for each target, the weights of the ridge that validates best over all bands."""
        count, row_areas = len(training[0]) - len(self._targets), self._grid.row_weights()
        candidates, errors = [], torch.zeros(len(_RIDGE_STRENGTHS), len(self._targets), dtype=torch.float64)
        for band, fit, check in zip(self._bands, training, validation, strict=True):
            gram, with_changes = fit[:count, :count], fit[:count, count:]
            ridge = torch.diag(gram.diagonal() + _LEAST_VARIANCE)
            weights = torch.stack([torch.linalg.solve(gram + size * ridge, with_changes) for size in _RIDGE_STRENGTHS])
            # The mean squared error, less the part that is the same for all weights.
            error = (weights * (check[:count, :count] @ weights - 2 * check[:count, count:])).sum(1)
            errors += row_areas[band].sum() * error
            candidates.append(weights)
        best = errors.argmin(0)
        return torch.stack(candidates)[:, best, :, torch.arange(len(best))].permute(1, 2, 0).float()


def _stencils(targets: list[int], channel_count: int) -> list[tuple[list[int], int]]:
    """The targets and any other channels, each with its stencil's reach."""
    others = [column for column in range(channel_count) if column not in targets]
    for target_reach, other_reach in _REACHES:
        points = len(targets) * (2 * target_reach + 1) ** 2 + len(others) * (2 * other_reach + 1) ** 2
        if 2 * points <= _MOST_FEATURES:  # of the current state, and of its tendency
            break
    return [(channels, reach) for channels, reach in ((targets, target_reach), (others, other_reach)) if channels]


def _patches(padded: Tensor, band: slice, reach: int) -> Tensor:
    """The values round each point of a band: (window, row, column, channel and neighbour)."""
    columns, size = padded.shape[2] - 2 * _PADDING, 2 * reach + 1

    def within(cells: int) -> Tensor:
        start = _PADDING - cells
        return padded[:, band.start + start : band.stop + _PADDING + cells, start : columns + _PADDING + cells]

    # Differences from the centre keep float32 products of near-equal neighbours accurate.
    centre = within(0)
    patches = within(reach).unfold(1, size, 1).unfold(2, size, 1) - centre[..., None, None]
    patches[..., reach, reach] = centre
    return patches.flatten(3)
