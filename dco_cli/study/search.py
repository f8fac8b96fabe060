"""The search over learning rate, size and regularisation, which is the same for every model.

It looks for factors on a model's defaults. Those follow the budget, so a short trial's factors suit a longer run.
"""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict

from dco_cli.config import Config
from dco_cli.sizes import MAX_WIDTH

TRIALS = 8  # for each model and preset: four of the rate, two of the size and two of the regularisation
TRIAL_SHARE = 0.15  # of a run's time, for each trial
RATE_FACTOR = 3  # between neighbouring learning rates, in the trials and after a run diverges
_RATE_TRIALS = 4
_LATER_TRIALS = (("width", 0.5), ("width", 2), ("regularisation", 1 / 3), ("regularisation", 3))
_LEAST_GAIN = 0.01  # of the validation loss; a short trial can win by less through luck
_ADDED_DROPOUT = 0.1
_LEAST_WIDTH = 8
_SIZE_KEYS = ("width", "depth", "dropout")

Settings = dict[str, dict[str, Any]]  # tables of a config


class Tuning(BaseModel):
    """Factors on a model's default learning rate, width and weight decay."""

    model_config = ConfigDict(frozen=True)

    rate: float = 1
    width: float = 1
    regularisation: float = 1  # above 1 it adds dropout too, and below 1 it takes that away

    def applied_to(self, config: Config) -> Settings:
        """The `searched_settings` of a config, changed by these factors."""
        model, training = searched_settings(config).values()
        training["learning_rate"] = min(1, float(f"{self.rate * training['learning_rate']:.2g}"))
        training["weight_decay"] = round(self.regularisation * training["weight_decay"], 3)
        if "width" in model and self.width != 1:
            model["width"] = min(MAX_WIDTH, max(_LEAST_WIDTH, round(self.width * model["width"])))
        if "dropout" in model and self.regularisation != 1:
            model["dropout"] = round(model["dropout"] + _ADDED_DROPOUT, 3) if self.regularisation > 1 else 0
        return {"model": model, "training": training}


def searched_settings(config: Config) -> Settings:
    """A run's size, rate and regularisation, for another run to take."""
    return {
        "model": {key: value for key, value in config.model.operator_settings.items() if key in _SIZE_KEYS},
        "training": config.training.model_dump(include={"learning_rate", "weight_decay", "batch_size"}),
    }


def best_tuning(trials: Sequence[tuple[Tuning, float]]) -> Tuning:
    """Given each trial's validation loss, in order. A later one must be clearly better to win."""
    best, least_loss = trials[0]
    for tuning, loss in trials[1:]:
        if loss < (1 - _LEAST_GAIN) * least_loss:
            best, least_loss = tuning, loss
    return best


def next_tuning(trials: Sequence[tuple[Tuning, float]]) -> Tuning:
    """What to try after these: first the rate, and then from the best so far the width, and the regularisation."""
    if len(trials) < _RATE_TRIALS:
        return Tuning(rate=next_rate({tuning.rate: loss for tuning, loss in trials}))
    key, factor = _LATER_TRIALS[len(trials) - _RATE_TRIALS]
    return best_tuning(trials).model_copy(update={key: factor})


def next_rate(losses: dict[float, float]) -> float:
    """The factor on the learning rate to try next, given the validation loss of each one tried so far.

    First come 1, a third and 3. Then one further out if an end won, or else one between the best two.
    """
    first_rates = (1, 1 / RATE_FACTOR, RATE_FACTOR)
    if len(losses) < len(first_rates):
        return first_rates[len(losses)]
    best, second, *_ = sorted(losses, key=lambda tried: (losses[tried], tried))
    if best == min(losses):
        return best / RATE_FACTOR
    if best == max(losses):
        return best * RATE_FACTOR
    return (best * second) ** 0.5
