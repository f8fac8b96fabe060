"""How sure a difference between two models is."""

import math

import numpy as np
from scipy.special import stdtrit

DEFINITIONS = {
    "rmse_difference": "rmse minus that of the first run at this lead",
    "difference_low": "the lower end of its 95% interval, by a paired block bootstrap over the forecasts",
    "difference_high": "the upper end of that interval",
}
_DRAWS = 2000
_LEAST_BLOCKS = 5


def block_length(count: int, per_day: float) -> int:
    """Errors stay alike for a day or two, so a block spans two days, as far as that leaves five blocks."""
    return max(1, min(max(math.ceil(count ** (1 / 3)), round(2 * per_day)), count // _LEAST_BLOCKS))


def rmse_difference(squares: np.ndarray, reference: np.ndarray, per_day: float) -> np.ndarray:
    """(3, channels): the difference and its interval, from two models' (forecasts, channels) squared errors.

    Both models are scored on the same circular blocks of consecutive forecasts. Under five give no interval.
    """
    count = len(squares)
    length = block_length(count, per_day)
    both = np.stack([squares, reference], 1)
    block_means = np.mean([np.roll(both, -shift, 0) for shift in range(length)], 0)
    starts = np.random.default_rng(0).integers(count, size=(_DRAWS, -(-count // length)))
    draws = np.sqrt(sum(block_means[column] for column in starts.T) / starts.shape[1])
    exact = np.sqrt(both.mean(0))
    difference, ends = exact[0] - exact[1], np.percentile(draws[:, 0] - draws[:, 1], [2.5, 97.5], 0)
    # From few blocks the percentiles lie too close, as a normal quantile does where Student's t is due.
    held = count / length
    widening = stdtrit(held - 1, 0.975) / 1.96 * math.sqrt(held / (held - 1)) if count >= _LEAST_BLOCKS else math.nan
    return np.stack([difference, *(difference + widening * (ends - difference))])
