"""The value of every setting that the user left open. They suit the preset, the operator, the data and the device."""

import math
from typing import TypeVar

import numpy as np

from dco_cli.bounds import is_precipitation
from dco_cli.config import Config, Launch, ModelConfig, ModelOptions, Options, TrainingConfig, TrainingOptions
from dco_cli.data.dataset import DataSet
from dco_cli.devices import can_compile
from dco_cli.emd.cache import chosen_imfs
from dco_cli.errors import DcoError
from dco_cli.models.augmentation import is_symmetric
from dco_cli.models.noise import TRAINING_MEMBERS
from dco_cli.models.operators.base import Preferences, Situation
from dco_cli.models.operators.registry import operator_class
from dco_cli.training.channels import by_channel
from dco_cli.training.distributed import Processes
from dco_cli.training.goal import Goal

Value = TypeVar("Value")

# Regularisation is at its strongest up to the first count of training windows, and at its weakest from the second.
_SCARCE_WINDOWS, _PLENTIFUL_WINDOWS = 10**2.5, 10**3.5
_LEAST_WEIGHT_DECAY = 0.05
_ADDED_WEIGHT_DECAY = {"default": 0.55, "paper": 0.45}  # with scarce data
_LEAST_AUGMENTED_SCARCITY = 0.1  # with more data than this, the flips are not worth a forecast's second pass
_MOST_REVERSAL = 0.3
_MSE_SHARE = 0.5  # the mean is learned twice as fast from single samples as from pairs of members

_BATCH_POINTS = {"cpu": 16384, "cuda": 65536}  # grid points times samples, in each process
_LEAST_BATCHES_PER_EPOCH = 32  # though a batch of 8 is always allowed
_EPOCHS = 120
_LEAST_STEPS = 200
# Grid points times samples in a whole run: five or ten minutes of the default model on a laptop.
_MOST_WORK = {"cpu": 5e7, "cuda": 4e9}
_STEP_S = {"cpu": 0.1, "cuda": 0.0065}  # roughly, to judge the length of a budget in minutes
_FULL_RATE_STEPS = 6000
_COMPILE_STEPS = 40_000  # on an H100, compiling takes 50 s and saves a third of each step


def resolve_config(
    options: Options, data: DataSet, windows: int, has_truth: bool, processes: Processes, goal: Goal | None = None
) -> Config:
    """A run's whole config. With no budget given it has a number of steps, so that a seed fixes the result.

    `windows` counts the training windows of one lead.
    """
    log_range = np.log10([_SCARCE_WINDOWS, _PLENTIFUL_WINDOWS])
    scarcity = float(np.interp(math.log10(windows), log_range, [1, 0]))
    chosen = options.model
    if goal and goal.rollout and chosen.imfs is None:  # those of its own forecasts would be sifted at every pass
        chosen = chosen.model_copy(update={"imfs": 0})
    model = _model_config(chosen, data, has_truth, scarcity)
    members = TRAINING_MEMBERS if goal and goal.is_ensemble else 1
    training = _training_config(options.training, model, data, windows, members, has_truth, scarcity, processes)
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
    states = chosen.states or ("apart" if preset == "paper" else "both")
    output = chosen.output or ("field" if preset == "paper" else "change")
    scattering = _chosen_or(chosen.scattering, False)

    operator = operator_class(name)
    situation = Situation(preset, output == "change", has_truth, scarcity)
    settings = operator.defaults(chosen.operator_settings, situation) | chosen.operator_settings
    return ModelConfig(
        name=name,
        preset=preset,
        states=states,
        output=output,
        imfs=_chosen_or(chosen.imfs, chosen_imfs(data) if operator.uses_emd and not scattering else 0),
        scattering=scattering,
        mirror=_chosen_or(chosen.mirror, _gains_from_flips(preset, states, data, scarcity)),
        **operator.parse_config(settings).model_dump(mode="json"),
    )


def _gains_from_flips(preset: str, states: str, data: DataSet, scarcity: float) -> bool:
    can_flip = preset != "paper" and states == "both" and is_symmetric(data.grid)
    return can_flip and scarcity > _LEAST_AUGMENTED_SCARCITY


def _training_config(
    chosen: TrainingOptions,
    model: ModelConfig,
    data: DataSet,
    windows: int,
    members: int,
    has_truth: bool,
    scarcity: float,
    processes: Processes,
) -> TrainingConfig:
    preferences, hardware = preferences_of(model), processes.device.type
    batch_size = chosen.batch_size or _batch_size(data.grid.size, windows, members, preferences, processes)

    steps = chosen.steps
    if steps is None and chosen.minutes is None:
        samples = min(_EPOCHS * windows, _MOST_WORK[hardware] / data.grid.size)
        steps = max(_LEAST_STEPS, int(round(samples / batch_size, -2)))
    expected_steps = min(steps or math.inf, 60 * (chosen.minutes or math.inf) / _STEP_S[hardware])

    optimiser = chosen.optimiser or ("adamw" if model.preset == "paper" else "muon")
    learning_rate = preferences.learning_rate
    if optimiser == "muon":
        # Muon's steps never shrink with the gradient, so at one rate the weights would grow with the run's length.
        learning_rate = float(f"{learning_rate * min(1, math.sqrt(_FULL_RATE_STEPS / expected_steps)):.2g}")

    weight_decay = round(_LEAST_WEIGHT_DECAY + _ADDED_WEIGHT_DECAY[model.preset] * scarcity, 3)
    # Rain falls where air rises, which is where it would sink if time ran backwards.
    has_rain = any(map(is_precipitation, data.manifest.changing))
    is_reversed = _gains_from_flips(model.preset, model.states, data, scarcity) and not has_rain
    suits_compiling = preferences.can_compile and not has_truth and not model.scattering
    return TrainingConfig(
        steps=steps,
        minutes=chosen.minutes,
        seed=_chosen_or(chosen.seed, 0),
        batch_size=batch_size,
        optimiser=optimiser,
        learning_rate=_chosen_or(chosen.learning_rate, learning_rate),
        weight_decay=_chosen_or(chosen.weight_decay, weight_decay),
        reversal=_chosen_or(chosen.reversal, round(_MOST_REVERSAL * scarcity, 2) if is_reversed else 0),
        mse_share=_chosen_or(chosen.mse_share, _MSE_SHARE),
        mixed_precision=chosen.mixed_precision,
        launch=chosen.launch or _launch(suits_compiling, expected_steps, processes),
        keep_on_card=_chosen_or(chosen.keep_on_card, True),
    )


def _batch_size(grid_points: int, windows: int, members: int, preferences: Preferences, processes: Processes) -> int:
    """Enough samples to keep the devices busy, and for each of them whole ensembles of so many members."""
    to_fill_devices = _BATCH_POINTS[processes.device.type] * processes.count // grid_points
    most = max(8, windows // _LEAST_BATCHES_PER_EPOCH)
    size = max(min(to_fill_devices, most), preferences.least_batch_size, 1)
    multiple = members * processes.count
    return -(-size // multiple) * multiple


def _launch(suits_compiling: bool, steps: float, processes: Processes) -> Launch:
    """Compile only where that repays its time."""
    is_long_on_one_gpu = processes.device.type == "cuda" and steps >= _COMPILE_STEPS and not processes.is_distributed
    return "compiled" if suits_compiling and is_long_on_one_gpu and can_compile() else "graph"
