"""What a forecast holds: some of a run's targets, and the wind speeds and directions that follow from them."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from dco_cli.errors import DcoError, listing
from dco_cli.storage.manifests import RunManifest
from dco_cli.text import Words
from dco_cli.variables import DIRECTION, HEIGHTS_M, Channel, identify, parse_channels, quantity_of

_MOST_NAMED = 80


class Level(NamedTuple):
    """A pressure, or a height above the ground."""

    value: float
    units: Literal["hPa", "m"]


class Variable(NamedTuple):
    """One variable of a forecast."""

    channel: Channel
    sources: tuple[str, ...]  # the targets that it is worked out from
    compute: Callable[..., np.ndarray]  # from the values of those
    level: Level | None

    @property
    def is_direction(self) -> bool:
        """Whether its values are degrees round the compass."""
        return self.channel.standard_name == DIRECTION


def chosen_variables(run: RunManifest, asked: Words | None) -> list[Variable]:
    """Those that are asked for, in that order, or else all of the run's targets."""
    targets = [
        Variable(channel, (channel.name,), np.asarray, _level(channel))
        for channel in run.data.channels(run.data.targets)
    ]
    if asked is None:
        return targets
    available = {variable.channel.name: variable for variable in _winds(run) + targets}
    in_any_case = {name.lower(): variable for name, variable in available.items()} | available
    names = parse_channels(asked)
    if missing := [name for name in names if name not in available and name.lower() not in in_any_case]:
        raise DcoError(
            f"The run does not forecast {listing(missing)}. --variables takes {listing(available, _MOST_NAMED)}. "
            "A wind's speed and direction need both of its components among the targets."
        )
    chosen = [in_any_case.get(name) or in_any_case[name.lower()] for name in names]
    return list({variable.channel.name: variable for variable in chosen}.values())


def sources_of(variables: list[Variable]) -> list[str]:
    """The targets that these need."""
    return list(dict.fromkeys(name for variable in variables for name in variable.sources))


def values_of(variables: list[Variable], sources: np.ndarray) -> np.ndarray:
    """(..., variable, point), from the (..., target, point) of their `sources_of`."""
    names = sources_of(variables)
    if [variable.channel.name for variable in variables] == names:
        return sources
    computed = [one.compute(*(sources[..., names.index(name), :] for name in one.sources)) for one in variables]
    return np.stack(computed, -2)


def _level(channel: Channel) -> Level | None:
    """That of a known variable."""
    if not (quantity := quantity_of(channel)):
        return None
    if level_hpa := identify(channel.name)[1]:
        return Level(level_hpa, "hPa")
    return Level(HEIGHTS_M[quantity.name], "m") if quantity.name in HEIGHTS_M else None


def _winds(run: RunManifest) -> list[Variable]:
    """For each pair of components such as u10 and v10, a speed ws10 and a direction wd10."""
    winds = []
    for eastward in run.spec.task.targets:
        if eastward.component != "eastward" or eastward.partner not in run.data.targets:
            continue
        pair = eastward.name, str(eastward.partner)
        (channel,) = run.data.channels([eastward.name])
        level = eastward.name[1:] if eastward.name[1:].isdigit() else f"_{eastward.name}"
        of_pair = f"of {pair[0]} and {pair[1]}"
        speed = Channel(f"ws{level}", channel.units, f"wind speed {of_pair}", "wind_speed")
        direction = Channel(f"wd{level}", "degree", f"direction that the wind {of_pair} comes from", DIRECTION)
        winds += [
            Variable(speed, pair, np.hypot, _level(channel)),
            Variable(direction, pair, _direction_deg, _level(channel)),
        ]
    return winds


def _direction_deg(eastward: np.ndarray, northward: np.ndarray) -> np.ndarray:
    """Clockwise from north: a westerly has 270."""
    return (np.rad2deg(np.arctan2(eastward, northward)) + 180) % 360
