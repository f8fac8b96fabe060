"""Calibrating an ensemble's skewed targets, so that its members are dry as often as the truth, and have its mean.

The CRPS says little of either. Forecasts of the training and of the validation period count alike: the first may be
memorised, and the second may be a wet or a dry spell.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch

from dco_cli.evaluation.sums import area_weights
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.noise import Members
from dco_cli.models.prediction import Predictor
from dco_cli.models.transforms import stretch, unstretch
from dco_cli.training.held_out import HeldOut
from dco_cli.training.samples import Samples

_MEMBERS = Members(seed=0, numbers=range(2))
_DRY = 0.01  # standard deviations above the bound; for daily rain, about 0.1 mm
_MOST_CUT_OFF = 2  # standard deviations, either way
_GAINS = (0.25, 8)
_ROUNDS = 2
_MOST_VALUES = 20_000_000  # of one target


def calibrate_dry_share(model: Forecaster, periods: Sequence[Samples], most_passes: int) -> None:
    """Set the cut-off and the gain of each skewed main target of `model`, whose noise is calibrated."""
    task, skewness = model.task, model.target_skewness
    grid = periods[0].truth.grid
    passes = math.ceil(min(most_passes, _MOST_VALUES / grid.size) / len(_MEMBERS.numbers) / len(periods))
    forecasts = [HeldOut(Predictor(model), samples, task.leads, passes, on_truth=True) for samples in periods]
    columns = [column for column in range(len(task.main_targets)) if skewness.is_skewed[column]]

    # With the cut-off at its lowest, the output can be had back from the forecast.
    skewness.cut_offs[columns] = -_MOST_CUT_OFF
    pairs = [(one.forecasts[:, :, columns], one.truth[:, columns]) for period in forecasts for one in period(_MEMBERS)]
    all_members, all_truth = (np.concatenate(part) for part in zip(*pairs, strict=True))
    for index, column in enumerate(columns):
        floor, std = float(skewness.floors[column]), float(model.normalisation.output_scales[0, column])
        members, truth = (all_members[:, :, index] - floor) / std, (all_truth[:, index] - floor) / std
        weights = ~np.isnan(truth) * area_weights(grid)
        member_weights = np.broadcast_to(weights[:, None], members.shape)
        output = unstretch(torch.from_numpy(members).clamp(min=0)) - _MOST_CUT_OFF

        dry_share = np.average(truth < _DRY, weights=weights)
        driest = np.quantile(output.numpy(), dry_share, weights=member_weights, method="inverted_cdf")
        cut_off, gain = 0.0, 1.0
        for _ in range(_ROUNDS):  # the gain moves what counts as dry
            cut_off = float(np.clip(driest - _DRY / gain, -_MOST_CUT_OFF, _MOST_CUT_OFF)) if dry_share else 0.0
            mean = np.average(stretch((output - cut_off).relu()).numpy(), weights=member_weights)
            gain = float(np.clip(np.average(np.nan_to_num(truth), weights=weights) / mean, *_GAINS)) if mean else 1.0
        skewness.cut_offs[column], skewness.gains[column] = cut_off, gain
