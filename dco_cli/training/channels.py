"""How a new run treats each channel: from the tables of variables, the data, and the config's `[channels.NAME]`."""

import math

from dco_cli.bounds import UNBOUNDED, Interval, bounds, is_precipitation
from dco_cli.config import ChannelOptions
from dco_cli.errors import DcoError, listing
from dco_cli.spec import ChannelSpec, Role, ValueRange
from dco_cli.storage.manifests import DataManifest
from dco_cli.training.goal import Goal
from dco_cli.variables import Channel, are_one_vector, parse_channels

# Data that oversteps a bound by more than this share of its own range is not what its name says: it may be an anomaly.
_BOUND_SLACK = 0.1
_ADDED_TARGET_WEIGHT = 0.25  # of a channel that is predicted only so that the rollout can go on


def by_channel(chosen: dict[str, ChannelOptions], data: DataManifest) -> dict[str, ChannelOptions]:
    """The config's sections under the channels' own names. A known variable's may be in any case, or an alias."""
    names = {name: name if name in data.changing_names else "".join(parse_channels([name])) for name in chosen}
    if unknown := [name for name, own in names.items() if own not in data.changing_names]:
        raise DcoError(
            f"The config has [channels.{unknown[0]}], and the data's changing channels are "
            f"{listing(data.changing_names, 60)}."
        )
    return {names[name]: options for name, options in chosen.items()}


def channel_specs(
    data: DataManifest, goal: Goal, chosen: dict[str, ChannelOptions], ranges: dict[str, ValueRange]
) -> list[ChannelSpec]:
    """`data` is as the run sees it, and `ranges` are the training period's."""
    specs = [
        _channel_spec(channel, data, goal, chosen.get(channel.name, ChannelOptions()), ranges.get(channel.name))
        for channel in data.changing + data.static
    ]
    if not any(spec.loss_weight for spec in specs if spec.name in goal.main_targets):
        raise DcoError("The config gives every target a loss_weight of 0. Give one of them more.")
    return specs


def _channel_spec(
    channel: Channel, data: DataManifest, goal: Goal, chosen: ChannelOptions, seen: ValueRange | None
) -> ChannelSpec:
    low, high = _bounds(channel, chosen, seen)
    is_skewed = is_precipitation(channel) and math.isfinite(low) and channel.name in data.changing_names
    transform = chosen.transform or ("skewed" if is_skewed else "none")
    if transform == "skewed" and not math.isfinite(low):
        raise DcoError(f'The transform "skewed" needs a lower_bound. Give one under [channels.{channel.name}].')
    is_added = channel.name in data.targets and channel.name not in goal.main_targets
    usual_weight = _ADDED_TARGET_WEIGHT if is_added else 1
    return ChannelSpec(
        name=channel.name,
        role=_role(channel.name, data),
        parity="odd" if channel.component == "northward" else "even",
        lower_bound=low if math.isfinite(low) else None,
        upper_bound=high if math.isfinite(high) else None,
        component=channel.component,
        partner=next((other.name for other in data.changing + data.static if are_one_vector(channel, other)), None),
        mask=data.masks.get(channel.name),
        transform=transform,
        loss_weight=usual_weight if chosen.loss_weight is None else chosen.loss_weight,
    )


def _bounds(channel: Channel, chosen: ChannelOptions, seen: ValueRange | None) -> Interval:
    """Where the data does not bear a bound out, the tables' is dropped, and the config's is an error."""
    low, high = bounds(channel)
    slack = _BOUND_SLACK * (seen.highest - seen.lowest) if seen else math.inf
    if seen and seen.lowest < low - slack:
        low, high = UNBOUNDED
    elif seen and seen.highest > high + slack:  # a cloud cover in percent or in oktas, which does not say so
        high = math.inf
    low = low if chosen.lower_bound is None else chosen.lower_bound
    high = high if chosen.upper_bound is None else chosen.upper_bound
    if not low < high:
        raise DcoError(f"[channels.{channel.name}] has a lower_bound of {low:g}, and an upper_bound of {high:g}.")
    if seen and (seen.lowest < low - slack or seen.highest > high + slack):
        raise DcoError(
            f"[channels.{channel.name}] bounds it from {low:g} to {high:g}, and the training period runs from "
            f"{seen.lowest:.5g} to {seen.highest:.5g} {channel.units}. Give the bounds in those units."
        )
    return low, high


def _role(name: str, data: DataManifest) -> Role:
    if name in data.static_inputs:
        return "static"
    if name not in data.inputs:
        return "diagnostic"
    return "prognostic" if name in data.targets else "forcing"
