"""Settings that suit the data and the device, under whatever the user chose."""

import math

import numpy as np

from dco_cli.config import PAPER_PRESET, Config, ModelConfig, Settings, TrainingConfig, checked, merged
from dco_cli.data.dataset import DataSet
from dco_cli.devices import can_compile
from dco_cli.emd.cache import chosen_imfs
from dco_cli.errors import DcoError
from dco_cli.models.registry import operator_class
from dco_cli.models.symmetry import is_symmetric
from dco_cli.training.team import Team

_EPOCHS = 120
_LEAST_STEPS = 200
_BATCH_POINTS = {"cpu": 16384, "cuda": 65536}
# Grid points times samples: five or ten minutes of the default model on a laptop.
_MOST_WORK = {"cpu": 5e7, "cuda": 4e9}
_STEP_S = {"cpu": 0.1, "cuda": 0.0065}  # roughly, to judge the length of a budget in minutes
_FULL_RATE_STEPS = 6000
_COMPILE_STEPS = 40_000  # on an H100, compiling takes 50 s and saves a third of each step


def complete(chosen: Settings, data: DataSet, windows: int, has_truth: bool, team: Team) -> Config:
    """The whole config. With no budget given it has a number of steps, so that a seed fixes the result.

    `windows` counts the training windows of one lead.
    """
    is_paper = chosen["model"].get("preset") == "paper"
    preset = PAPER_PRESET if is_paper else {}
    model = ModelConfig().model_dump() | preset | chosen["model"]
    operator = operator_class(model["name"])
    points, hardware = data.grid.size, team.device.type
    # From 1 with weeks of data, which are memorised within a minute, to 0 with a year or more.
    scarcity = float(np.interp(math.log10(windows), [2.5, 3.5], [1, 0]))
    can_turn = is_symmetric(data.grid) and model["states"] == "both"
    turning = scarcity * (can_turn and not is_paper)
    suited: Settings = {
        "model": {
            **preset,
            "imfs": chosen_imfs(data) if operator.uses_emd and not model["scattering"] else 0,
            "dropout": round(0.25 * scarcity, 3),
            "mirror": turning > 0.1,
        },
        "training": {
            "batch_size": int(np.clip(_BATCH_POINTS[hardware] * team.size // points, 1, max(8, windows // 32))),
            "optimiser": "adamw" if is_paper else "muon",
            "weight_decay": round(0.05 + (0.45 if is_paper else 0.55) * scarcity, 3),
            "reversal": round(0.3 * turning, 2) if turning > 0.1 else 0,
        },
    }
    own = merged(operator.defaults(model, has_truth))
    batch_size = max(layer["training"].get("batch_size", 1) for layer in (own, suited))
    own["training"]["batch_size"] = -(-batch_size // team.size) * team.size
    settings = merged(suited, own, chosen)
    training = settings["training"]
    if training.get("steps") is None and training.get("minutes") is None:
        samples = min(_EPOCHS * windows, _MOST_WORK[hardware] / points)
        training["steps"] = max(_LEAST_STEPS, int(round(samples / training["batch_size"], -2)))
    steps = min(training.get("steps") or math.inf, 60 * (training.get("minutes") or math.inf) / _STEP_S[hardware])
    if training["optimiser"] == "muon" and "learning_rate" not in chosen["training"]:
        # Muon's steps never shrink with the gradient, so at one rate the weights would grow with the run's length.
        rate = training.get("learning_rate", TrainingConfig().learning_rate)
        training["learning_rate"] = float(f"{rate * min(1, math.sqrt(_FULL_RATE_STEPS / steps)):.2g}")
    repays_compiling = hardware == "cuda" and steps >= _COMPILE_STEPS and not team.is_distributed and can_compile()
    if training.get("launch") == "compiled" and "launch" not in chosen["training"] and not repays_compiling:
        del training["launch"]
    config = checked(settings, "The options")
    if (config.model.mirror or config.training.reversal) and not can_turn:
        raise DcoError(
            'mirror and reversal need states = "both", on a grid that circles the globe evenly about the equator.'
        )
    return config
