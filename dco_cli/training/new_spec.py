"""A new run's `ModelSpec`: its config, its data and today's tables of variables, resolved into one description."""

from datetime import timedelta

from pydantic import JsonValue

from dco_cli.config import Config, ModelConfig
from dco_cli.emd import SIFTS
from dco_cli.spec import Component, DownscalingSpec, ModelSpec, StationSpec, Task, ValueRange
from dco_cli.storage.manifests import DataManifest
from dco_cli.training.channels import channel_specs
from dco_cli.training.goal import Goal
from dco_cli.variables import quantity_of

_LEAST_CLIMATE, _LEAST_SHARE_PRESENT = timedelta(days=3 * 365), 0.9
_NOISE_WIDTHS_CELLS = (0, 0, 0.7, 0.7, 1.5, 1.5, 4, 12)  # errors come in every size, and most are small


def resolve_spec(
    run_config: Config,
    data: DataManifest,
    truth: DataManifest | None,
    goal: Goal,
    ranges: dict[str, ValueRange],
    stations: StationSpec | None = None,
) -> ModelSpec:
    """`data` is as the run sees it, and `ranges` are the training period's."""
    config = run_config.model
    downscaling = None
    if truth:
        # A query knows its own latitude already.
        static = [name for name in truth.static_inputs if name != "lat2d"]
        masks = {name: mask for name, mask in truth.masks.items() if name in goal.main_targets}
        downscaling = DownscalingSpec(grid=truth.grid, static=static, masks=masks)
    task = Task(
        grid=data.grid,
        step=data.step,
        leads=goal.leads,
        channels=channel_specs(data, goal, run_config.channels, ranges),
        target_names=data.targets,
        main_targets=goal.main_targets,
        rollout=goal.rollout,
        downscaling=downscaling,
        stations=stations,
    )
    return ModelSpec(
        task=task,
        feature_groups=_feature_groups(config, task, data, goal.is_ensemble),
        operator=Component(name=config.name, arguments=config.operator_settings),
        output=config.output,
        averages_flips=config.mirror,
        imfs=0 if config.scattering else config.imfs,
        imf_channels=data.imf_channels(config.imfs_of),
        imfs_along=config.imfs_along,
        sifts=SIFTS,
    )


def _feature(name: str, **arguments: JsonValue) -> Component:
    return Component(name=name, arguments=arguments)


def _feature_groups(config: ModelConfig, task: Task, data: DataManifest, is_ensemble: bool) -> list[list[Component]]:
    """The input features, by their names in `models/features.py`. A new default is a new list here."""
    shared = []
    if task.names("static"):
        shared.append(_feature("static"))
    if any(channel.mask for channel in task.channels):
        shared.append(_feature("masks"))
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
    if _knows_seasons(data):
        group.append(_feature("seasonal_cycle"))
    group += [_feature("solar_forcing"), _feature("position")]
    group.append(_feature("flip_flags", marks_north_south=not all(map(quantity_of, data.changing))))
    return [group + shared]


def _knows_seasons(data: DataManifest) -> bool:
    """Whether the training period has years enough, with few gaps, for a climatology that is not its own weather."""
    share_present = data.time_count / ((data.end - data.start) / data.step + 1)
    return data.val_from - data.start >= _LEAST_CLIMATE and share_present >= _LEAST_SHARE_PRESENT


def _modes(config: ModelConfig, state: str) -> list[Component]:
    """What joins a state in the paper's encoder: its IMFs, their stand-in, or nothing."""
    if config.scattering:
        return [_feature("scattering", state=state)]
    if not config.imfs:
        return []
    return [_feature("imfs", state=state, gain=config.imf_gain)]
