"""The linear regression that stands beside every score. It is fitted without the test period."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import torch
from torch import Tensor

from dco_cli.data.dataset import DataSet
from dco_cli.data.windows import spread
from dco_cli.evaluation.climatology import Climatology, harmonics
from dco_cli.geometry.blocks import blocks
from dco_cli.models.sphere import Halo
from dco_cli.models.sun import day_angle
from dco_cli.progress import Advance, track


class LocalRegression:
    """Ridge regression of each target's change on its surroundings in both states, by band of latitude.

    It sees the targets on a 5x5 stencil, the other inputs on a 3x3 one, the local solar time, and at the
    point itself the climatology's change and the anomaly from it. The stencils shrink until they give at most
    `MAX_FEATURES`. Validation data chooses the ridge's strength.
    """

    MAX_FEATURES = 1200
    MAX_BANDS = 32
    MAX_POINTS = 1_000_000
    # Any weaker, and the rounding of float32 products would decide the fit of smooth, collinear fields.
    STRENGTHS = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)

    def __init__(self, data: DataSet, lead: timedelta, climatology: Climatology | None = None) -> None:
        """`climatology` is the data's own, where the caller has fitted it already."""
        manifest, self._grid = data.manifest, data.grid
        self._names = manifest.changing_names
        self._targets = manifest.columns(manifest.targets)
        moments = [manifest.moments[name] for name in self._names]
        self._mean, self._scale = torch.tensor([[m.mean, m.scale] for m in moments]).T[:, :, None, None]
        others = [index for index in range(len(self._names)) if index not in self._targets]
        for near, far in ((2, 1), (2, 0), (1, 0), (0, 0)):
            if 2 * (len(self._targets) * (2 * near + 1) ** 2 + len(others) * (2 * far + 1) ** 2) <= self.MAX_FEATURES:
                break
        self._reaches = [(self._targets, near), (others, far)]
        self._climatology = climatology or Climatology(data, manifest.targets, np.datetime64(manifest.val_from))
        self._halo = Halo(data.grid, 2)
        self._bands = list(blocks(data.grid.shape[0], -(-data.grid.shape[0] // self.MAX_BANDS)))

        most = max(8, self.MAX_POINTS // data.grid.size)
        training, validation = (spread(data.windows("train", lead), most), spread(data.windows("val", lead), most // 4))
        with track("Linear baseline", len(training) + len(validation)) as advance:
            fitting, checking = (self._products(data, windows, advance) for windows in (training, validation))
        self._weights = self._solve(fitting, checking)

    def _features(self, times: np.ndarray, fields: np.ndarray, windows: np.ndarray) -> Iterator[Tensor]:
        """For each band, (windows, its rows, columns, features)."""
        standard = ((torch.from_numpy(fields) - self._mean) / self._scale).permute(0, 2, 3, 1)
        current = standard[windows[:, 1]]
        padded = self._halo(current), self._halo(current - standard[windows[:, 0]])
        sun = torch.tensor(
            harmonics(day_angle(times[windows[:, 1:2]].astype(np.int64)) + np.deg2rad(self._grid.lon), 2)
        )
        now, then = (torch.from_numpy(self._climatology(times[windows[:, n]])) for n in (1, 2))
        anomaly = torch.from_numpy(fields[:, self._targets][windows[:, 1]]) - now
        usual = (torch.stack([then - now, anomaly], 1) / self._scale[self._targets]).flatten(1, 2).permute(0, 2, 3, 1)
        groups = [(maps[..., channels], reach) for channels, reach in self._reaches if channels for maps in padded]
        width = self._grid.shape[1]
        for band in self._bands:
            parts = [sun.float()[:, None].expand(-1, band.stop - band.start, -1, -1), usual[:, band]]
            for maps, reach in groups:
                around = maps[:, band.start + 2 - reach : band.stop + 2 + reach, 2 - reach : width + 2 + reach]
                centre = maps[:, band.start + 2 : band.stop + 2, 2 : width + 2]
                # Differences from the centre keep float32 products of near-equal neighbours accurate.
                patches = around.unfold(1, 2 * reach + 1, 1).unfold(2, 2 * reach + 1, 1) - centre[..., None, None]
                patches[..., reach, reach] = centre
                parts.append(patches.flatten(3))
            yield torch.cat(parts, -1)

    def _products(self, data: DataSet, windows: np.ndarray, advance: Advance) -> list[Tensor]:
        """For each band, the mean products of the features, followed by the changes, with each other."""
        sums: list[Tensor] = []
        for times, fields, local in data.window_blocks(self._names, windows):
            targets = torch.from_numpy(fields[:, self._targets])
            change = (targets[local[:, 2]] - targets[local[:, 1]]).permute(0, 2, 3, 1)
            for index, features in enumerate(self._features(times, fields, local)):
                both = torch.cat([features, change[:, self._bands[index]]], -1).flatten(0, 2)
                products = (both.T @ both).double() * len(local) / len(both) / len(windows)
                sums[index : index + 1] = [products + sums[index] if index < len(sums) else products]
            advance(len(local))
        return sums

    def _solve(self, fitting: list[Tensor], checking: list[Tensor]) -> Tensor:
        """(bands, features, targets)"""
        count, area = len(fitting[0]) - len(self._targets), self._grid.row_weights()
        candidates, errors = [], torch.zeros(len(self.STRENGTHS), len(self._targets), dtype=torch.float64)
        for band, fit, check in zip(self._bands, fitting, checking, strict=True):
            gram = fit[:count, :count]
            ridge = torch.diag(gram.diagonal() + 1e-9)
            weights = torch.stack([torch.linalg.solve(gram + s * ridge, fit[:count, count:]) for s in self.STRENGTHS])
            errors += area[band].sum() * (weights * (check[:count, :count] @ weights - 2 * check[:count, count:])).sum(
                1
            )
            candidates.append(weights)
        best = errors.argmin(0)
        return torch.stack(candidates)[:, best, :, torch.arange(len(best))].permute(1, 2, 0).float()

    def __call__(self, times: np.ndarray, fields: np.ndarray, windows: np.ndarray) -> np.ndarray:
        """(windows, targets, rows, columns), from a block of `DataSet.window_blocks` with every changing channel."""
        bands = zip(self._features(times, fields, windows), self._weights, strict=True)
        change = torch.cat([features @ weights for features, weights in bands], 1).permute(0, 3, 1, 2)
        return fields[:, self._targets][windows[:, 1]] + change.numpy()
