"""What each channel did in the training period, and in which seasons, for a run to judge its forecasts by."""

import math

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.data.windows import spread
from dco_cli.geometry.blocks import blocks
from dco_cli.plausibility import steady_mean
from dco_cli.seasons import day_of_year
from dco_cli.spec import TrainingWeather, ValueRange

_SAMPLED_BLOCKS = 16  # of about 48 MB each, spread over the training period


def training_weather(data: DataSet) -> TrainingWeather:
    """The seasons of the training period, and each channel's range in it or, if it is long, in a sample of it."""
    times = data.times[data.period("train")]
    all_blocks = list(blocks(len(times), data.chunk_length))
    sampled = [all_blocks[index] for index in spread(np.arange(len(all_blocks)), _SAMPLED_BLOCKS)]
    return TrainingWeather(
        ranges={name: _value_range(data, name, sampled) for name in data.manifest.changing_names},
        days_of_year=np.unique(day_of_year(times)).tolist(),
    )


def _value_range(data: DataSet, name: str, sampled: list[slice]) -> ValueRange:
    grid, mean = data.grid, data.manifest.moments[name].mean
    extremes, area_means, mean_squares = [], [], []
    point_sums = np.zeros(grid.shape)
    for block in sampled:
        fields = data.read_filled([name], block)[:, 0]
        extremes += [fields.min(), fields.max()]
        area_means += steady_mean(grid, fields).tolist()
        fields -= mean
        mean_squares += grid.mean_square(fields).tolist()
        point_sums += fields.sum(0, np.float64)
    local_variance = np.mean(mean_squares) - grid.mean_square(point_sums / len(area_means))
    return ValueRange(
        lowest=min(extremes),
        highest=max(extremes),
        lowest_mean=min(area_means),
        highest_mean=max(area_means),
        local_std=math.sqrt(max(local_variance, 0)),
    )
