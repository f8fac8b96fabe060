"""A new run's `ModelSpec`: its config, its data and today's tables of variables, resolved into one description."""

import math
import re

from pydantic import JsonValue

from dco_cli.bounds import UNBOUNDED, bounds
from dco_cli.config import ModelConfig
from dco_cli.emd import SIFTS
from dco_cli.models.operators.base import FAINT_IMF_GAIN
from dco_cli.spec import ChannelSpec, Component, DownscalingSpec, ModelSpec, Role, Task, ValueRange
from dco_cli.storage.manifests import DataManifest
from dco_cli.training.defaults import preferences_of
from dco_cli.training.goal import Goal
from dco_cli.variables import Channel, quantity_of

# Data that oversteps a bound by more than this share of its own range is not what its name says: it may be an anomaly.
_BOUND_SLACK = 0.1
_NOISE_WIDTHS_CELLS = (0, 0, 0.7, 0.7, 1.5, 1.5, 4, 12)  # errors come in every size, and most are small


def resolve_spec(
    config: ModelConfig,
    data: DataManifest,
    truth: DataManifest | None,
    goal: Goal,
    ranges: dict[str, ValueRange],
) -> ModelSpec:
    """`data` is as the run sees it. A channel's bound is kept only where the training period's `ranges` bear it out."""
    channels = data.changing + data.static
    downscaling = None
    if truth:
        # A query knows its own latitude already.
        downscaling = DownscalingSpec(grid=truth.grid, static=[name for name in truth.static_inputs if name != "lat2d"])
    task = Task(
        grid=data.grid,
        step=data.step,
        leads=goal.leads,
        channels=[_channel_spec(one, _role(one.name, data), channels, ranges.get(one.name)) for one in channels],
        target_names=data.targets,
        main_targets=goal.main_targets,
        rollout=goal.rollout,
        downscaling=downscaling,
    )
    return ModelSpec(
        task=task,
        feature_groups=_feature_groups(
            config, task, goal.is_ensemble, knows_parities=all(map(quantity_of, data.changing))
        ),
        operator=Component(name=config.name, arguments=config.operator_settings),
        output=config.output,
        averages_flips=config.mirror,
        imfs=0 if config.scattering else config.imfs,
        sifts=SIFTS,
    )


def _feature(name: str, **arguments: JsonValue) -> Component:
    return Component(name=name, arguments=arguments)


def _feature_groups(config: ModelConfig, task: Task, is_ensemble: bool, knows_parities: bool) -> list[list[Component]]:
    """The input features, by their names in `models/features.py`. A new default is a new list here."""
    shared = []
    if task.names("static"):
        shared.append(_feature("static"))
    if len(task.leads) > 1:
        shared.append(_feature("lead_time"))
    if task.rollout:
        shared.append(_feature("elapsed_lead"))
    if is_ensemble:
        shared.append(_feature("noise", widths_cells=[*_NOISE_WIDTHS_CELLS]))
    if config.states == "apart":
        return [[*_modes(config, state), _feature("fields", state=state), *shared] for state in ("current", "previous")]

    group = [_feature("fields", state="current"), _feature("tendency"), _feature("high_pass")]
    group += _modes(config, "previous") + _modes(config, "current")
    if task.names("prognostic"):
        group += [_feature("gradients"), _feature("diurnal_cycle"), _feature("mean_high_pass")]
    group += [_feature("solar_forcing"), _feature("position")]
    group.append(_feature("flip_flags", marks_north_south=not knows_parities))
    return [group + shared]


def _modes(config: ModelConfig, state: str) -> list[Component]:
    """What joins a state in the paper's encoder: its IMFs, their stand-in, or nothing."""
    if config.scattering:
        return [_feature("scattering", state=state)]
    if not config.imfs:
        return []
    gain = preferences_of(config).imf_gain or (1 if config.preset == "paper" else FAINT_IMF_GAIN)
    return [_feature("imfs", state=state, gain=float(gain))]


def _role(name: str, data: DataManifest) -> Role:
    if name in data.static_inputs:
        return "static"
    if name not in data.inputs:
        return "diagnostic"
    return "prognostic" if name in data.targets else "forcing"


def _channel_spec(channel: Channel, role: Role, all_channels: list[Channel], seen: ValueRange | None) -> ChannelSpec:
    low, high = bounds(channel)
    if seen:
        slack = _BOUND_SLACK * (seen.highest - seen.lowest)
        if seen.lowest < low - slack:
            low, high = UNBOUNDED
        elif seen.highest > high + slack:  # a cloud cover in percent or in oktas, which does not say so
            high = math.inf
    return ChannelSpec(
        name=channel.name,
        role=role,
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
