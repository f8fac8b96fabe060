"""Solar forcing, and each place's usual diurnal cycle.

The cycle is two tides and a response to the sun's height, so that it carries over to other seasons. Times are float64
seconds since 1970 in UTC, and places are unit vectors.
"""

import math

import torch
from torch import Tensor

from dco_cli.geometry.blocks import blocks
from dco_cli.seasons import TROPICAL_YEAR_DAYS, day_angle, year_angle

CYCLE_TERMS = 6  # the cosine and sine of two tides, and the sun's height at two lags
_SUN_LAGS_S = (3600, 12600)  # the ground warms late
# The ridge on each term, in samples. The tides' is the stronger, so that the sun explains what it can.
_RIDGE = (12, 12, 12, 12, 1, 1)
# The ridge scales with a term's mean square, but with no less than this. It holds at zero a term that the data cannot
# show, such as any tide in daily data.
_LEAST_MEAN_SQUARE = 1e-3
_POINTS_AT_ONCE = 2**15

_SEASON_HARMONICS = 2
SEASON_TERMS = 1 + 2 * _SEASON_HARMONICS

_OBLIQUITY_DEG = 23.44
_SOLSTICE_TO_NEW_YEAR_DAYS = 10


def season_terms(time_s: Tensor) -> Tensor:
    """(..., term): 1, and the cosine and sine of each annual harmonic."""
    angle = year_angle(time_s).float()
    waves = [wave(n * angle) for n in range(1, _SEASON_HARMONICS + 1) for wave in (torch.cos, torch.sin)]
    return torch.stack([torch.ones_like(angle), *waves], -1)


def sun_height(time_s: Tensor, xyz: Tensor) -> Tensor:
    """The cosine of the solar zenith angle, zero at night: (...) and (point, 3) to (..., point)."""
    since_solstice = year_angle(time_s) + 2 * math.pi * _SOLSTICE_TO_NEW_YEAR_DAYS / TROPICAL_YEAR_DAYS
    declination = -math.radians(_OBLIQUITY_DEG) * since_solstice.cos()
    hour = day_angle(time_s)
    to_sun = torch.stack([declination.cos() * hour.cos(), -declination.cos() * hour.sin(), declination.sin()], -1)
    return (to_sun.float() @ xyz.T).relu()


def cycle_terms(time_s: Tensor, xyz: Tensor) -> Tensor:
    """The functions that a diurnal cycle is a sum of: (...) and (point, 3) to (..., term, point)."""
    hour = day_angle(time_s).float()[..., None]
    tides = [wave(n * hour) for n in (1, 2) for wave in (torch.cos, torch.sin)]
    sunshine = [sun_height(time_s - lag_s, xyz) for lag_s in _SUN_LAGS_S]
    return torch.stack(torch.broadcast_tensors(*tides, *sunshine), -2)


def interpolation_weights(steps: float, steps_per_day: float) -> dict[float, float]:
    """The times, in steps, whose cycles together stand for that of a time between two steps, each with its weight.

    Three or four states a day cannot show the half-daily tide, so the sun's height only guesses the shape between them.
    It then counts half, and the smoothest curve through the day's states counts for the rest.
    """
    if steps_per_day not in (3, 4) or steps % 1 == 0:
        return {steps: 1}
    weights = {steps: 0.5}
    for state in range(math.floor(steps) - 1, math.floor(steps) - 1 + int(steps_per_day)):
        angle = 2 * math.pi * (steps - state) / steps_per_day
        half_daily = math.cos(2 * angle) if steps_per_day == 4 else 0
        weights[state] = (1 + 2 * math.cos(angle) + half_daily) / steps_per_day / 2
    return weights


def add_cycle_sums(sums: Tensor, time_s: Tensor, fields: Tensor, xyz: Tensor) -> None:
    """Add some pairs of states to `sums`, the normal equations of the cycle's fit: (point, term, term and channel).

    `time_s` is (pair, 2) and `fields` (pair, 2, channel, point). The fit is to the change within each pair, which
    leaves slow weather out of it.
    """
    for points in blocks(len(xyz), _POINTS_AT_ONCE):
        term_changes = cycle_terms(time_s, xyz[points]).diff(dim=1)[:, 0]
        field_changes = fields[..., points].diff(dim=1)[:, 0]
        sums[points] += torch.einsum("bip,bjp->pij", term_changes, torch.cat([term_changes, field_changes], 1))


def solve_cycle(sums: Tensor, pairs: int) -> Tensor:
    """The cycle's coefficients, (term, channel, point), from the sums of so many pairs."""
    mean_squares = (sums.diagonal(0, 1, 2).double().mean(0) / pairs).clamp(min=_LEAST_MEAN_SQUARE)
    ridge = torch.diag(mean_squares * torch.tensor(_RIDGE))
    parts = (some.double().tensor_split([CYCLE_TERMS], 2) for some in sums.split(_POINTS_AT_ONCE))
    return torch.cat([torch.linalg.solve(gram + ridge, products).float() for gram, products in parts]).permute(1, 2, 0)


def cycle_values(terms: Tensor, coefficients: Tensor) -> Tensor:
    """Evaluate a cycle: (..., term, point) and (..., term, channel, point) to (..., channel, point)."""
    return (terms[..., None, :] * coefficients).sum(-3)
