"""How sure a difference between two models is."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.special import stdtrit

from dco_cli.evaluation.sums import ratio

DEFINITIONS = {
    "rmse_difference": "rmse minus that of the first model at this lead",
    "difference_low": "the lower end of its 95% interval, by a paired block bootstrap over the forecasts",
    "difference_high": "the upper end of that interval",
}
CRPS_DEFINITIONS = {
    "crps_difference": "crps minus that of the first model at this lead",
    "crps_difference_low": "the lower end of its 95% interval, likewise",
    "crps_difference_high": "the upper end of that interval",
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
    """One model's RMSE minus another's, as `differences` gives it, from their MSEs as (forecast, channel)."""
    both = np.stack([reference, squares], 1)
    return differences(both, np.ones_like(both), per_day, np.sqrt)[:, 1]


def differences(
    sums: np.ndarray, weights: np.ndarray, per_day: float, score: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """Each model's score minus the first's, and the two ends of its 95% interval: (3, model, column).

    `sums` and their `weights` are (forecast, model, column), and the `score` is of their ratio. All models are
    resampled in the same circular blocks of consecutive forecasts. Fewer than five forecasts give no interval.
    """
    count = len(sums)
    length = forecasts_per_block(count, per_day)
    scores = score(ratio(sums.sum(0), weights.sum(0)))
    difference = scores - scores[:1]
    if count < _LEAST_BLOCKS:
        return np.stack([difference, *np.full((2, *difference.shape), np.nan)])

    def drawn(values: np.ndarray) -> np.ndarray:
        running = np.cumsum(np.concatenate([0 * values[:1], values, values[:length]]), 0, float)
        by_block = running[length:-1] - running[:count]  # by the block's first forecast
        return (_draws(count, length) @ by_block.reshape(count, -1)).reshape(_DRAWS, *values.shape[1:])

    draws = score(ratio(drawn(sums).clip(min=0), drawn(weights)))
    # A draw may hold no truth for a channel that has little. It then says nothing either way.
    gaps = np.nan_to_num(draws - draws[:, :1] - difference)
    low, high = difference + _widening(count / length) * np.percentile(gaps, [2.5, 97.5], 0)
    return np.stack([difference, low, high])


@lru_cache(4)
def _draws(count: int, length: int) -> sparse.csr_array:
    """(draw, forecast): how many of each draw's blocks start at each forecast."""
    starts = np.random.default_rng(0).integers(count, size=(_DRAWS, math.ceil(count / length)))
    rows = np.arange(0, starts.size + 1, starts.shape[1])
    return sparse.csr_array((np.ones(starts.size), starts.ravel(), rows), (_DRAWS, count))


def _widening(blocks: float) -> float:
    """From few blocks the percentiles lie too close, as a normal quantile does where Student's t is due."""
    return stdtrit(blocks - 1, 0.975) / _NORMAL_QUANTILE * math.sqrt(blocks / (blocks - 1))
