"""What a new run stores of its channels: how to treat each, and what each did in the training period."""

import math
import re

import numpy as np

from dco_cli.bounds import UNBOUNDED, bounds
from dco_cli.data.dataset import DataSet
from dco_cli.data.windows import spread
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.plausibility import steady_mean
from dco_cli.seasons import day_of_year
from dco_cli.spec import ChannelSpec, ModelSpec, TrainingWeather, ValueRange
from dco_cli.variables import Channel, quantity_of

_SAMPLED_BLOCKS = 16  # of about 48 MB each, spread over the training period
# Data that oversteps a bound by more than this share of its own range is not what its name says: it may be an anomaly.
_BOUND_SLACK = 0.1


def training_weather(data: DataSet) -> TrainingWeather:
    """The seasons of the training period, and each channel's range in it or, if it is long, in a sample of it."""
    names, grid = data.manifest.changing_names, data.grid
    times = data.times[data.period("train")]
    all_blocks = list(blocks(len(times), block_length(len(names), grid)))
    sampled = [all_blocks[index] for index in spread(np.arange(len(all_blocks)), _SAMPLED_BLOCKS)]
    return TrainingWeather(
        ranges={name: _value_range(data, name, sampled) for name in names},
        days_of_year=np.unique(day_of_year(times)).tolist(),
    )


def _value_range(data: DataSet, name: str, sampled: list[slice]) -> ValueRange:
    grid, mean = data.grid, data.manifest.moments[name].mean
    extremes, area_means, mean_squares = [], [], []
    point_sums = np.zeros(grid.shape)
    for block in sampled:
        fields = data.read([name], block)[:, 0]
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


def model_spec(changing: list[Channel], static: list[Channel], ranges: dict[str, ValueRange]) -> ModelSpec:
    """From today's tables of variables. A bound is kept only where the training period's `ranges` bear it out."""
    channels = changing + static
    return ModelSpec(
        channels=[_channel_spec(channel, channels, ranges.get(channel.name)) for channel in channels],
        is_told_of_mirror=not all(map(quantity_of, changing)),
    )


def _channel_spec(channel: Channel, all_channels: list[Channel], seen: ValueRange | None) -> ChannelSpec:
    low, high = bounds(channel)
    if seen:
        slack = _BOUND_SLACK * (seen.highest - seen.lowest)
        if seen.lowest < low - slack:
            low, high = UNBOUNDED
        elif seen.highest > high + slack:  # a cloud cover in percent or in oktas, which does not say so
            high = math.inf
    return ChannelSpec(
        name=channel.name,
        parity="odd" if channel.component == "northward" else "even",
        lower_bound=low if math.isfinite(low) else None,
        upper_bound=high if math.isfinite(high) else None,
        component=channel.component,
        partner=next((other.name for other in all_channels if _are_one_vector(channel, other)), None),
    )


def _are_one_vector(first: Channel, second: Channel) -> bool:
    """Whether they are an eastward and a northward component whose names differ in nothing else, as u10 and v10."""
    stems = {re.sub("east|north|u|v", "", channel.name.lower()) for channel in (first, second)}
    is_pair = {first.component, second.component} == {"eastward", "northward"}
    return is_pair and len(stems) == 1 and first.units == second.units
