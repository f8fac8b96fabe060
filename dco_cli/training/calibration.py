"""Calibrating an ensemble's spread on the validation period, where its errors are larger than in training.

Two numbers of its noise are set: the amplitude, for the spread after one pass, and the correlation from pass to pass,
for how fast the spread grows. All leads bear on the second, so a period that holds few long forecasts is enough.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from datetime import timedelta

import numpy as np
import torch
from torch import Tensor

from dco_cli.evaluation.sums import area_weights
from dco_cli.models.features import Noise
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.noise import Members
from dco_cli.models.prediction import Predictor
from dco_cli.models.transforms import Skewness
from dco_cli.progress import log
from dco_cli.training.held_out import HeldOut
from dco_cli.training.samples import Samples

# Every second member may see the world flipped. Half of these pairs share their flip, as in a large ensemble.
_MEMBERS = Members(seed=0, numbers=range(4))
_PAIRS = ((0, 1), (2, 3), (0, 2), (1, 3))
_LOG_AMPLITUDES = (math.log(0.25), math.log(4))
_CORRELATIONS = (-0.5, 0.8)
# How fast the logarithm of spread over error usually grows with each, for the first guess.
_AMPLITUDE_SLOPE, _CORRELATION_SLOPE = 0.85, 0.7
_AMPLITUDE_TRIALS, _CORRELATION_TRIALS = 4, 2
_CLOSE_ENOUGH = 0.01
_FAR_OFF = 0.25
_FIRST_PASS_SHARE = 0.25  # of the passes, for the amplitude


def calibrate(model: Forecaster, noise: Noise, validation: Samples, most_passes: int) -> None:
    """Set the `noise` of `model`, whose weights are final, so that its main targets' spread matches their error."""
    task, predictor = model.task, Predictor(model)
    passes = most_passes / len(_MEMBERS.numbers)

    def held_out(leads: list[timedelta], passes_in_all: float, trials: float) -> HeldOut:
        return HeldOut(predictor, validation, leads, math.ceil(passes_in_all / trials), on_truth=True)

    def log_ratio(forecasts: HeldOut, setting: Tensor, value: float) -> float:
        setting.fill_(value)
        return _log_spread_error_ratio(model, forecasts)

    later = [lead for lead in _later_leads(model) if validation.data.has_windows("val", lead)]
    direct = held_out(task.leads, passes * (_FIRST_PASS_SHARE if later else 1), _AMPLITUDE_TRIALS / 2)
    log_amplitude, miss = _root(
        lambda value: log_ratio(direct, noise.amplitude, math.exp(value)),
        _AMPLITUDE_SLOPE,
        _LOG_AMPLITUDES,
        _AMPLITUDE_TRIALS,
    )
    noise.amplitude.fill_(math.exp(log_amplitude))
    if abs(miss) > _FAR_OFF:
        log.warning(
            f"The ensemble's spread could not be calibrated: on validation data it is {math.exp(miss):.2g} times its "
            "error. Train for longer."
        )

    if later:
        rollouts = held_out(later, passes * (1 - _FIRST_PASS_SHARE), _CORRELATION_TRIALS)
        correlation, _ = _root(
            lambda value: log_ratio(rollouts, noise.correlation, value),
            _CORRELATION_SLOPE,
            _CORRELATIONS,
            _CORRELATION_TRIALS,
        )
        noise.correlation.fill_(correlation)


def _later_leads(model: Forecaster) -> list[timedelta]:
    """Some that take several passes, if the run can take several."""
    task = model.task
    if task.rollout:
        return task.sampled_leads[1:]
    can_roll_out = task.step in task.leads and not task.names("forcing")
    return [count * task.leads[-1] for count in (2, 4)] if can_roll_out else []


def _log_spread_error_ratio(model: Forecaster, held_out: HeldOut) -> float:
    """That of a large ensemble, over the main targets and the leads. A lead with more forecasts counts more.

    A skewed target's is that of its logarithm, or a few downpours would decide it.
    """
    weights, targets = area_weights(held_out.grid), len(model.task.main_targets)
    skewness, std = Skewness(model.task.targets[:targets]), model.normalisation.output_scales[0, :targets].cpu()
    sums: dict[timedelta, np.ndarray] = defaultdict(lambda: np.zeros((2, targets)))
    counts: dict[timedelta, int] = defaultdict(int)
    for lead, forecasts, truth, _ in held_out(_MEMBERS):
        values = torch.from_numpy(np.concatenate([forecasts[:, :, :targets], truth[:, None, :targets]], 1))
        scaled = skewness.logarithm(values, std).double().numpy()
        errors = scaled[:, :-1] - scaled[:, -1:]
        errors = np.where(np.isnan(truth[:, None, :targets]), 0, errors)
        products = np.einsum("fitp,fjtp,p->ijt", errors, errors, weights)
        # Two members' errors have only that of the ensemble's mean in common.
        squared_error = np.mean([products[pair] for pair in _PAIRS], 0)
        sums[lead] += [products.diagonal().mean(-1) - squared_error, squared_error]
        counts[lead] += len(truth)
    variances, squared_errors = np.stack(list(sums.values()), 1).clip(min=np.finfo(float).tiny)
    log_ratios = (np.log(variances) - np.log(squared_errors)).clip(-4, 4) / 2
    return float(np.average(log_ratios.mean(1), weights=np.sqrt([counts[lead] for lead in sums])))


def _root(
    rising: Callable[[float], float], slope: float, limits: tuple[float, float], trials: int
) -> tuple[float, float]:
    """Where a function is zero, by secants from 0 within the limits, and its value at the last of so many trials."""
    at, value = 0.0, rising(0.0)
    for trial in range(1, trials + 1):
        following = float(np.clip(at - value / slope, *limits))
        if trial == trials or abs(value) < _CLOSE_ENOUGH or following == at:
            break
        following_value = rising(following)
        slope = max((following_value - value) / (following - at), slope / 2)
        at, value = following, following_value
    return (following if math.isfinite(following) else 0.0), value
