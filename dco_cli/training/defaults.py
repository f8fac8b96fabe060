"""The value of every setting that the user left open. They suit the preset, the operator, the data and the device."""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from dco_cli.bounds import is_precipitation
from dco_cli.config import Config, Launch, ModelConfig, ModelOptions, Options, TrainingConfig, TrainingOptions
from dco_cli.data.dataset import DataSet
from dco_cli.devices import can_compile, training_flops
from dco_cli.emd.cache import chosen_imfs
from dco_cli.errors import DcoError
from dco_cli.models.augmentation import is_symmetric
from dco_cli.models.noise import TRAINING_MEMBERS
from dco_cli.models.operators.base import Preferences, Situation
from dco_cli.models.operators.registry import operator_class
from dco_cli.models.operators.slots import are_global
from dco_cli.training.channels import by_channel
from dco_cli.training.distributed import Processes
from dco_cli.training.goal import Goal
from dco_cli.training.sizing import DEFAULT_UNITS, Network, Workload, latent_patches, rate_factor

Value = TypeVar("Value")

# The augmentation is at its strongest up to the first count of training windows, and gone from the second.
_SCARCE_WINDOWS, _PLENTIFUL_WINDOWS = 10**2.5, 10**3.5
_LEAST_AUGMENTED_SCARCITY = 0.1  # with more data than this, the flips are not worth a forecast's second pass
_MOST_REVERSAL = 0.3
_LEAST_WEIGHT_DECAY = 0.05
_ADDED_WEIGHT_DECAY = 0.55  # with scarce data
# IMFs jump by a tenth or more under noise far below the data's precision. Kept faint, they cannot shake the forecast
# or mark a sample for memorising, and a network can still amplify what it finds reliable in them.
_FAINT_IMF_GAIN = 0.1
_MSE_SHARE = 0.5  # the mean is learned twice as fast from single samples as from pairs of members

_BATCH_POINTS = {"cpu": 16384, "cuda": 65536}  # grid points times samples, in each process
_LEAST_BATCHES_PER_EPOCH = 32  # though a batch of 8 is always allowed
_EPOCHS, _AUGMENTED_EPOCHS = 40, 120
_LEAST_STEPS, _LEAST_AFFORDABLE_STEPS = 200, 10  # on little data, and on a huge grid
_TRAINING_SHARE = 0.9  # of a budget in minutes; the rest validates
_FLOPS_PER_UNIT = 6
_FULL_RATE_STEPS = 6000
_COMPILE_UNITS = 1.8e15  # on an H100, compiling takes 50 s and saves a third of each step


class _Schedule(NamedTuple):
    """What a budget comes to."""

    network: Network  # the convolutional one that suits it
    batch_size: int
    steps: int | None  # as the config has them
    expected_steps: float

    @property
    def samples(self) -> float:
        return self.expected_steps * self.batch_size


def resolve_config(
    options: Options,
    data: DataSet,
    windows: int,
    has_truth: bool,
    processes: Processes,
    goal: Goal | None = None,
    is_fine_tuning: bool = False,
) -> Config:
    """A run's whole config. With no budget given it has a number of steps, so that a seed fixes the result.

    `windows` counts the training windows of one lead.
    """
    scarcity = float(np.interp(math.log10(windows), np.log10([_SCARCE_WINDOWS, _PLENTIFUL_WINDOWS]), [1, 0]))
    chosen = options.model
    if goal and goal.rollout and chosen.imfs is None:  # those of its own forecasts would be sifted at every pass
        chosen = chosen.model_copy(update={"imfs": 0})
    model = _model_config(chosen, data, has_truth, scarcity)  # as yet unsized
    networks = preferences_of(model).convolutional_networks
    patches = latent_patches(data.grid) if networks else []
    if networks and "patches" in chosen.operator_settings:
        patches = model.operator_settings["patches"]
    workload = Workload(
        grid=data.grid,
        step=data.manifest.step,
        windows=windows,
        inputs=len(data.manifest.changing_inputs),
        targets=len(goal.targets if goal else data.manifest.targets),
        has_truth=has_truth,
        is_augmented=model.mirror,
        patch=math.prod(patches),
        networks=networks,
    )
    members = TRAINING_MEMBERS if goal and goal.is_ensemble else 1
    chosen_network = Network.chosen(chosen.operator_settings)
    schedule = _schedule(options.training, model, chosen_network, workload, members, processes)
    allowance = workload.allowance(schedule.network, patches, schedule.samples)
    sized = operator_class(model.name).parse_config(model.operator_settings).sized(allowance)
    if chosen_network and networks:
        sized = {key: value for key, value in sized.items() if key not in Network._fields}
    model = _model_config(ModelOptions(**sized | chosen.model_dump()), data, has_truth, scarcity)

    # A high rate would shake what a fine-tuned run, a rollout or an ensemble has to keep.
    may_boost = not (is_fine_tuning or (goal and (goal.rollout or goal.is_ensemble)))
    training = _training_config(options.training, model, data, workload, schedule, scarcity, processes, may_boost)
    if (model.mirror or training.reversal) and not (model.states == "both" and is_symmetric(data.grid)):
        raise DcoError(
            'mirror and reversal need states = "both", on a grid that circles the globe evenly about the equator.'
        )
    return Config(model=model, training=training, channels=by_channel(options.channels, data.manifest))


def preferences_of(model: ModelConfig) -> Preferences:
    """How the model's operator is best trained."""
    return operator_class(model.name).parse_config(model.operator_settings).preferences


def _chosen_or(chosen: Value | None, default: Value) -> Value:
    return default if chosen is None else chosen


def _model_config(chosen: ModelOptions, data: DataSet, has_truth: bool, scarcity: float) -> ModelConfig:
    name = _chosen_or(chosen.name, "dco")
    preset = chosen.preset or "default"
    is_papers = preset != "default"
    states = chosen.states or ("apart" if is_papers else "both")
    output = chosen.output or ("field" if is_papers else "change")

    operator = operator_class(name)
    situation = Situation(preset, output == "change", has_truth, scarcity, states == "apart")
    own = operator.parse_config(operator.defaults(chosen.operator_settings, situation) | chosen.operator_settings)
    scattering = _chosen_or(chosen.scattering, own.preferences.reads_scattering and not chosen.imfs)
    return ModelConfig(
        name=name,
        preset=preset,
        states=states,
        output=output,
        imfs=_chosen_or(chosen.imfs, chosen_imfs(data) if operator.uses_emd and not scattering else 0),
        imfs_of=chosen.imfs_of or ("inputs" if is_papers else "targets"),
        imfs_along=chosen.imfs_along or "flattened",
        imf_gain=chosen.imf_gain or _FAINT_IMF_GAIN,
        scattering=scattering,
        mirror=_chosen_or(chosen.mirror, _gains_from_flips(preset, states, data, scarcity)),
        **own.model_dump(mode="json"),
    )


def _gains_from_flips(preset: str, states: str, data: DataSet, scarcity: float) -> bool:
    can_flip = preset == "default" and states == "both" and is_symmetric(data.grid)
    return can_flip and scarcity > _LEAST_AUGMENTED_SCARCITY


def _schedule(
    chosen: TrainingOptions,
    model: ModelConfig,
    network: Network | None,
    workload: Workload,
    members: int,
    processes: Processes,
) -> _Schedule:
    """`network` is the user's, if they chose one."""
    hardware = processes.device.type

    def batch_size(points: float = math.inf) -> int:
        points = min(points, _BATCH_POINTS[hardware] * processes.count)
        return chosen.batch_size or _batch_size(points, workload, members * processes.count, preferences_of(model))

    units, most_samples = math.inf, chosen.steps * batch_size() if chosen.steps else math.inf
    if chosen.minutes:
        flops = processes.count * training_flops(processes.device, chosen.mixed_precision)
        units = _TRAINING_SHARE * 60 * chosen.minutes * flops / _FLOPS_PER_UNIT
    elif not chosen.steps:
        units = DEFAULT_UNITS[hardware] * processes.count
        epochs = _EPOCHS if workload.networks and not workload.is_augmented else _AUGMENTED_EPOCHS
        most_samples = max(epochs * workload.windows, _LEAST_STEPS * batch_size())

    if network is None:
        by_steps = chosen.steps and not chosen.minutes
        network = (
            workload.network_for_samples(int(most_samples), hardware)
            if by_steps
            else workload.network_for_work(units, most_samples)
        )
    samples = min(units / workload.units(network), most_samples)
    # A GPU is idle with small batches, and so is an operator that asks for large ones.
    is_free = hardware == "cpu" and not chosen.steps and preferences_of(model).least_batch_size == 1
    size = batch_size(workload.batch_points(samples) if is_free else math.inf)
    if chosen.steps or chosen.minutes:
        return _Schedule(network, size, chosen.steps, max(1, samples / size))
    steps = max(_LEAST_AFFORDABLE_STEPS, int(float(f"{samples / size:.2g}")))
    return _Schedule(network, size, steps, steps)


def _batch_size(points: float, workload: Workload, multiple: int, preferences: Preferences) -> int:
    """About so many points, in whole ensembles for each process."""
    most = max(8, workload.windows // _LEAST_BATCHES_PER_EPOCH)
    size = max(min(round(points / workload.grid.size), most), preferences.least_batch_size, 1)
    return -(-size // multiple) * multiple


def _training_config(
    chosen: TrainingOptions,
    model: ModelConfig,
    data: DataSet,
    workload: Workload,
    schedule: _Schedule,
    scarcity: float,
    processes: Processes,
    may_boost: bool,
) -> TrainingConfig:
    preferences, network = preferences_of(model), schedule.network
    has_global_slots = model.preset == "global" or are_global(model.operator_settings)
    optimiser = chosen.optimiser or ("adamw" if has_global_slots and model.preset != "default" else "muon")
    learning_rate = preferences.learning_rate
    if optimiser == "muon":
        # Muon's steps never shrink with the gradient, so at one rate the weights would grow with the run's length.
        learning_rate *= min(1, math.sqrt(_FULL_RATE_STEPS / schedule.expected_steps))
        learning_rate *= rate_factor(network, schedule.expected_steps, may_boost) if workload.networks else 1

    added_decay = _ADDED_WEIGHT_DECAY * workload.scarcity
    # Rain falls where air rises, which is where it would sink if time ran backwards.
    has_rain = any(map(is_precipitation, data.manifest.changing))
    is_reversed = _gains_from_flips(model.preset, model.states, data, scarcity) and not has_rain
    suits_compiling = preferences.can_compile and not workload.has_truth and not model.scattering
    return TrainingConfig(
        steps=schedule.steps,
        minutes=chosen.minutes,
        seed=_chosen_or(chosen.seed, 0),
        batch_size=schedule.batch_size,
        optimiser=optimiser,
        learning_rate=_chosen_or(chosen.learning_rate, float(f"{learning_rate:.2g}")),
        weight_decay=_chosen_or(chosen.weight_decay, round(_LEAST_WEIGHT_DECAY + added_decay, 3)),
        reversal=_chosen_or(chosen.reversal, round(_MOST_REVERSAL * scarcity, 2) if is_reversed else 0),
        mse_share=_chosen_or(chosen.mse_share, _MSE_SHARE),
        validation_windows=chosen.validation_windows,
        mixed_precision=chosen.mixed_precision,
        launch=chosen.launch or _launch(suits_compiling, schedule.samples * workload.units(network), processes),
        keep_on_card=_chosen_or(chosen.keep_on_card, True),
    )


def _launch(suits_compiling: bool, units: float, processes: Processes) -> Launch:
    """Compile only where that repays its time."""
    is_long_on_one_gpu = processes.device.type == "cuda" and units >= _COMPILE_UNITS and not processes.is_distributed
    return "compiled" if suits_compiling and is_long_on_one_gpu and can_compile() else "graph"
