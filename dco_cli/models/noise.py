"""The noise that makes an ensemble's members differ. The network reads it, and learns what errors to shape it into."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

TRAINING_MEMBERS = 2  # the fewest that give a fair CRPS
_LOCAL_WAVES = 32
_LOCAL_WAVENUMBER = 100  # radians for each of the Earth's radii: places are alike within some 60 km


class Members(NamedTuple):
    """Some members of the ensemble that a seed stands for."""

    seed: int
    numbers: Sequence[int]


def smoothing(size: int, width_cells: float, wraps: bool) -> np.ndarray:
    """(size, size): a Gaussian filter along one axis that keeps white noise at unit variance."""
    if not width_cells:
        return np.eye(size)
    distance = np.abs(np.arange(size)[:, None] - np.arange(size))
    if wraps:
        distance = np.minimum(distance, size - distance)
    # Its far entries would be denormal numbers, which a CPU multiplies very slowly.
    weights = np.exp(-0.5 * (distance / width_cells) ** 2).round(9)
    return weights / np.linalg.norm(weights, axis=1, keepdims=True)


def _keys(members: Members, initial_time_s: Tensor) -> list[tuple[int, int, int]]:
    times = [int(time_s) % 2**64 for time_s in initial_time_s.tolist()]  # a seed cannot be negative
    return [(members.seed, number, time) for time in times for number in members.numbers]


class MemberNoise:
    """White noise for each pass of some forecasts.

    A draw depends on the seed, the member, the initial time and the pass alone. So a member is the same on any device,
    wherever it is queried, and whatever else is asked for.
    """

    def __init__(self, members: Members, initial_time_s: Tensor, shape: Sequence[int], correlation: float) -> None:
        """The noise of one step has this `correlation` with that of the next, as a model's own errors have."""
        self._keys = _keys(members, initial_time_s)
        self._shape, self._device, self._correlation = tuple(shape), initial_time_s.device, correlation
        self._end, self._latest = 1, self._draw(1)

    def __call__(self, end: int) -> Tensor:
        """(sample, map, row, column), for the pass that ends so many steps ahead. Each call's is no earlier."""
        while self._end < end:
            self._end += 1
            fresh = self._draw(self._end)
            self._latest = self._correlation * self._latest + (1 - self._correlation**2) ** 0.5 * fresh
        return self._latest

    def _draw(self, end: int) -> Tensor:
        generators = [np.random.default_rng([end, *key]) for key in self._keys]
        draws = [generator.standard_normal(self._shape, np.float32) for generator in generators]
        return torch.from_numpy(np.stack(draws)).to(self._device)


class LocalNoise:
    """The weather that is too small for the grid, at one lead of some forecasts: a sum of random waves.

    Like `MemberNoise`, it does not depend on which places are asked for.
    """

    def __init__(self, members: Members, initial_time_s: Tensor, lead: timedelta, channels: int) -> None:
        # The passes of `MemberNoise` count from 1, so a leading 0 sets these draws apart.
        seeds = [[0, int(lead.total_seconds()), *key] for key in _keys(members, initial_time_s)]
        draws = [np.random.default_rng(seed).standard_normal((channels, _LOCAL_WAVES, 5), np.float32) for seed in seeds]
        self._directions, self._amplitudes = torch.from_numpy(np.stack(draws)).to(initial_time_s.device).split(3, 3)

    def __call__(self, xyz: Tensor) -> Tensor:
        """(sample, channel, place), of unit variance."""
        phases = _LOCAL_WAVENUMBER * self._directions @ xyz.T
        cosines, sines = self._amplitudes.split(1, 3)
        return (cosines * phases.cos() + sines * phases.sin()).sum(2) / _LOCAL_WAVES**0.5
