"""Whether a run's input is weather like that which it was trained on, and whether its forecast still is."""

from datetime import timedelta

import numpy as np
from numpy.typing import ArrayLike

from dco_cli.bounds import UNBOUNDED, possible_values
from dco_cli.errors import DcoError
from dco_cli.geometry.grid import Grid
from dco_cli.seasons import SEASON_REACH_DAYS, day_of_year, format_season, is_unseen
from dco_cli.storage.manifests import RunManifest
from dco_cli.times import format_duration, format_span, format_time
from dco_cli.variables import Channel, quantity_of

# A forecast may pass an extreme by this share of the extreme's own distance from the mean, or by this many
# standard deviations if that is more.
_FORECAST_MARGIN = 0.5
_ROLLOUT_MARGIN_STD = 2
# Straight from the input, errors do not feed on themselves. A poor model should then get its poor score.
_DIRECT_MARGIN_STD = 12
# One point of the input may lie this many times as far from the mean as the training extreme: a downpour can.
_INPUT_POINT_REACH = 30
# The input's `steady_mean` may pass the training period's by a share of their range, and by a further tolerance. On
# the globe, that is a point's own standard deviation in time. It is at least this share of the channel's whole one.
_LEAST_TOLERANCE_SHARE = 0.15
# One air mass can fill a region, so there it is this many of a point's standard deviations. In a season that the run
# has not seen, a region's mean may go several times as far again.
_REGIONAL_TOLERANCE_STD = 4
_UNSEEN_SEASON_FACTOR = 6
_TROPICS_DEG = 20


class ImplausibleError(DcoError):
    """A forecast has left the plausible range."""

    lead: timedelta  # at which it did


def steady_mean(grid: Grid, fields: np.ndarray) -> np.ndarray:
    """The area mean of (..., rows, columns) that best tells one variable or level from another.

    On the globe it is that of the tropics, which neither the weather nor the season moves far.
    """
    if not grid.is_global:
        return grid.mean(fields)
    distance_deg = np.abs(grid.lat)
    weights = grid.row_weights() * (distance_deg <= max(_TROPICS_DEG, distance_deg.min()))
    return fields.mean(-1, np.float64) @ weights / weights.sum()


def season_caveat(run: RunManifest, times: np.ndarray) -> str:
    """A sentence for the user if some of the initial `times` are in a season that the run never saw, or nothing."""
    seen_days = run.training_weather.days_of_year
    unseen = times[is_unseen(seen_days, day_of_year(times))]
    if not len(unseen):
        return ""
    when = format_span(unseen) if len(unseen) > 1 else format_time(unseen[0])
    return (
        f"The run never saw the season of {when}: it was trained on {format_season(seen_days)}, over "
        f"{SEASON_REACH_DAYS} days away. It may do worse than persistence there. "
        "Train on a whole year, or on this season."
    )


def skill_caveat(run: RunManifest, lead: timedelta) -> str:
    """A sentence for the user if `lead` is past the run's skill horizon, or nothing."""
    if run.skill is None or lead <= run.skill.horizon:
        return ""
    return f"This forecast reaches {format_duration(lead)}, past the run's skill horizon. {run.skill}"


def require_like_training(run: RunManifest, times: np.ndarray, fields: np.ndarray) -> None:
    """Refuse input that is far outside the training range. `fields` is (times, changing inputs, rows, columns)."""
    data = run.data
    for channel, maps in zip(data.channels(data.changing_inputs), fields.swapaxes(0, 1), strict=True):
        means, lowest, highest = steady_mean(data.grid, maps), maps.min((1, 2)), maps.max((1, 2))
        which_mean = "mean over the tropics" if data.grid.is_global else "area mean"
        point_range = _input_point_range(run, channel.name)
        checks: list[tuple[str, np.ndarray, tuple[ArrayLike, ArrayLike]]] = [
            (which_mean, means, _input_mean_range(run, channel.name, times)),
            ("least value", lowest, point_range),
            ("greatest value", highest, point_range),
        ]
        for what, values, expected in checks:
            low, high = (np.broadcast_to(end, values.shape) for end in expected)
            if (is_outside := (values < low) | (values > high)).any():
                at = is_outside.argmax()
                raise DcoError(
                    f"The input's {channel.name} at {format_time(times[at])} is far outside the run's training range: "
                    f"its {what} is {values[at]:.5g}, and should be {_format_range(low[at], high[at], channel)}. "
                    "Check that it is the same variable, at the same level and in the same units. If it is, train a "
                    "run on weather like it."
                )


def _input_point_range(run: RunManifest, name: str) -> tuple[float, float]:
    seen, moments = run.training_weather.ranges[name], run.data.moments[name]
    reach = _INPUT_POINT_REACH * max(seen.highest - moments.mean, moments.mean - seen.lowest, moments.scale)
    return moments.mean - reach, moments.mean + reach


def _input_mean_range(run: RunManifest, name: str, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest `steady_mean` that the input may have at each of `times`."""
    seen, scale = run.training_weather.ranges[name], run.data.moments[name].scale
    seen_span = seen.highest_mean - seen.lowest_mean
    least_tolerance = _LEAST_TOLERANCE_SHARE * scale
    if run.data.grid.is_global:
        reach = np.array(seen_span / 2 + max(seen.local_std, least_tolerance))
    else:
        in_unseen_season = is_unseen(run.training_weather.days_of_year, day_of_year(times))
        factor = np.where(in_unseen_season, _UNSEEN_SEASON_FACTOR, 1)
        reach = factor * (seen_span + max(_REGIONAL_TOLERANCE_STD * seen.local_std, least_tolerance))
    return seen.lowest_mean - reach, seen.highest_mean + reach


def _format_range(low: float, high: float, channel: Channel) -> str:
    return f"within {low:.5g} to {high:.5g} {channel.units}".rstrip()


class PlausibleRange:
    """The range of each target that forecasts from some initial states must stay within.

    It reaches a margin beyond the training period's extremes, or beyond the initial state's where those go further.
    """

    def __init__(
        self, run: RunManifest, run_name: str, times: np.ndarray, current: np.ndarray, is_rollout: bool
    ) -> None:
        """`current` is (initial times, changing inputs, rows, columns)."""
        data = run.data
        self._run, self._run_name, self._times = run, run_name, times
        self._targets = data.channels(data.targets)
        self._low, self._high = np.empty((2, len(times), len(self._targets)))
        for index, channel in enumerate(self._targets):
            seen, moments = run.training_weather.ranges[channel.name], data.moments[channel.name]
            lowest, highest = np.array(seen.lowest), np.array(seen.highest)
            if channel.name in data.changing_inputs:
                maps = current[:, data.changing_inputs.index(channel.name)]
                lowest, highest = np.minimum(lowest, maps.min((1, 2))), np.maximum(highest, maps.max((1, 2)))
            least_margin = (_ROLLOUT_MARGIN_STD if is_rollout else _DIRECT_MARGIN_STD) * moments.scale
            low = lowest - np.maximum(_FORECAST_MARGIN * (moments.mean - lowest), least_margin)
            high = highest + np.maximum(_FORECAST_MARGIN * (highest - moments.mean), least_margin)
            # Only a known variable's limits are sure. Any other may be a namesake, or have its land filled in.
            limits = possible_values(channel) if quantity_of(channel) else UNBOUNDED
            self._low[:, index], self._high[:, index] = np.clip([low, high], *limits)

    def require_within(self, lowest: np.ndarray, highest: np.ndarray, which: slice, lead: timedelta) -> None:
        """Refuse forecasts from some of the times whose extremes, (initial times, targets), are outside the range."""
        times, low, high = self._times[which], self._low[which], self._high[which]
        is_within = (lowest >= low) & (highest <= high)  # and so not NaN
        if is_within.all():
            return
        at = tuple(np.argwhere(~is_within)[0])
        channel = self._targets[at[1]]
        if lead in self._run.leads:
            advice = "Check the input, or train for longer or on more data."
        else:
            advice = (
                f"The run was trained to {format_duration(self._run.leads[-1])}, and its errors grow as it is rolled "
                f"out. Ask for leads shorter than {format_duration(lead)}, or train with a longer --rollout, on more "
                "data if you can."
            )
        error = ImplausibleError(
            f"The forecast by {self._run_name} from {format_time(times[at[0]])} left the plausible range at a "
            f"lead of {format_duration(lead)}: {channel.name} ran from {lowest[at]:.5g} to {highest[at]:.5g}, and "
            f"should be {_format_range(low[at], high[at], channel)}. {advice}"
        )
        error.lead = lead
        raise error
