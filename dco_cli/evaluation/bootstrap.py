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
_CORRELATED_DAYS = 2  # for about so long, one forecast's error is like the next one's
_NORMAL_QUANTILE = 1.96  # at 97.5%


def forecasts_per_block(count: int, per_day: float) -> int:
    """How many of `count` consecutive forecasts to draw together, so that their correlation is kept.

    A block spans two days, or the usual cube root of the count if that is more, as far as five blocks are left.
    """
    wanted = max(math.ceil(count ** (1 / 3)), round(_CORRELATED_DAYS * per_day))
    return max(1, min(wanted, count // _LEAST_BLOCKS))


def rmse_difference(squares: np.ndarray, reference: np.ndarray, per_day: float) -> np.ndarray:
    """One model's RMSE minus another's, and the two ends of its 95% interval: (3, channel).

    `squares` and `reference` are their mean squared errors, as (forecast, channel). Both are resampled in the same
    circular blocks of consecutive forecasts. Fewer than five forecasts give no interval.
    """
    count = len(squares)
    length = forecasts_per_block(count, per_day)
    both = np.stack([squares, reference], 1)
    rmse, reference_rmse = np.sqrt(both.mean(0))
    difference = rmse - reference_rmse

    block_means = np.mean([np.roll(both, -shift, 0) for shift in range(length)], 0)  # by the block's first forecast
    blocks_per_draw = math.ceil(count / length)
    starts = np.random.default_rng(0).integers(count, size=(_DRAWS, blocks_per_draw))
    draws = np.sqrt(sum(block_means[column] for column in starts.T) / blocks_per_draw)
    ends = np.percentile(draws[:, 0] - draws[:, 1], [2.5, 97.5], 0)

    widening = _widening(count / length) if count >= _LEAST_BLOCKS else math.nan
    low, high = difference + widening * (ends - difference)
    return np.stack([difference, low, high])


def _widening(blocks: float) -> float:
    """From few blocks the percentiles lie too close, as a normal quantile does where Student's t is due."""
    return stdtrit(blocks - 1, 0.975) / _NORMAL_QUANTILE * math.sqrt(blocks / (blocks - 1))
