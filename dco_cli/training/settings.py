"""Settings that suit the data and the device, under whatever the user chose."""

import math

import numpy as np
import torch

from dco_cli.config import PAPER_PRESET, Config, ModelConfig, Settings, checked, merged
from dco_cli.data.dataset import DataSet
from dco_cli.emd import DEFAULT_IMFS
from dco_cli.emd.cache import caches
from dco_cli.models.registry import operator_class

_EPOCHS = 120
_LEAST_STEPS = 200
_BATCH_POINTS = {"cpu": 8192, "cuda": 65536}
# Grid points times samples: five or ten minutes of the default model on a laptop.
_MOST_WORK = {"cpu": 6e7, "cuda": 4e9}


def complete(chosen: Settings, data: DataSet, windows: int, has_truth: bool, device: torch.device) -> Config:
    """The whole config. With no budget given it has a number of steps, so that a seed fixes the result."""
    preset = PAPER_PRESET if chosen["model"].get("preset") == "paper" else {}
    model = ModelConfig().model_dump() | preset | chosen["model"]
    operator = operator_class(model["name"])
    cached_imfs = [manifest.imfs for manifest in caches(data).values() if manifest.imfs]
    points = data.grid.size
    # From 1 with weeks of data, which are memorised within a minute, to 0 with a year or more.
    scarcity = float(np.interp(math.log10(windows), [2.5, 3.5], [1, 0]))
    suited: Settings = {
        "model": {
            **preset,
            "imfs": (cached_imfs or [DEFAULT_IMFS])[-1] if operator.uses_emd and not model["scattering"] else 0,
            "dropout": round(0.15 * scarcity, 3),
        },
        "training": {
            "batch_size": int(np.clip(_BATCH_POINTS[device.type] // points, 1, max(4, windows // 32))),
            "weight_decay": round(0.05 + 0.45 * scarcity, 3),
        },
    }
    own = merged(operator.defaults(model, has_truth))
    own["training"]["batch_size"] = max(layer["training"].get("batch_size", 1) for layer in (own, suited))
    settings = merged(suited, own, chosen)
    training = settings["training"]
    if training.get("steps") is None and training.get("minutes") is None:
        samples = min(_EPOCHS * windows, _MOST_WORK[device.type] / points)
        training["steps"] = max(_LEAST_STEPS, int(round(samples / training["batch_size"], -2)))
    return checked(settings, "The options")
