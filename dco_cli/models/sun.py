"""Where the sun stands. Times are float64 seconds since 1970 in UTC, and places are unit vectors."""

import math
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

_DAY_S = 86400
_YEAR_DAYS = 365.2422

Times = TypeVar("Times", np.ndarray, Tensor)


def day_angle(seconds: Times) -> Times:
    """Radians since mean noon at Greenwich."""
    return 2 * math.pi * (seconds % _DAY_S / _DAY_S - 0.5)


def year_angle(seconds: Times) -> Times:
    """Radians since the new year."""
    return 2 * math.pi * (seconds / _DAY_S % _YEAR_DAYS) / _YEAR_DAYS


def sun_height(seconds: Tensor, unit: Tensor) -> Tensor:
    """The cosine of the solar zenith angle, zero at night: (...) and (points, 3) to (..., points)."""
    solstice = 2 * math.pi * 10 / _YEAR_DAYS
    declination, hour = -math.radians(23.44) * (year_angle(seconds) + solstice).cos(), day_angle(seconds)
    sun = torch.stack([declination.cos() * hour.cos(), -declination.cos() * hour.sin(), declination.sin()], -1)
    return (sun.float() @ unit.T).relu()
