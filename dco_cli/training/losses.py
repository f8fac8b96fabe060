"""What training minimises.

Predictions and truths are physical (sample, target, point), and `weights` are those of the points. A loss is given by
target, in units of its `scale`, which is (sample, target, 1). For the CRPS, the samples are pairs of members.
"""

import torch
from torch import Tensor

from dco_cli.geometry.grid import Grid
from dco_cli.spec import Task

_SPECTRUM_WEIGHT = 0.1
# In squared scales. Fainter waves do not matter, and the gradient of their logarithm would swamp the rest.
_LEAST_POWER = 1e-5


def target_weights(task: Task) -> Tensor:
    """(target,): each target's share of the loss."""
    weights = torch.tensor([target.loss_weight for target in task.targets])
    return weights / weights.sum()


def without_missing(truth: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The truth with 0 for NaN, and (sample, target, point) weights that leave those out and have a mean of 1."""
    is_missing = truth.isnan()
    weights = torch.where(is_missing, 0, weights)
    return torch.where(is_missing, 0, truth), weights / weights.mean(2, keepdim=True).clamp(min=1e-12)


def weighted_mse(predictions: Tensor, truth: Tensor, weights: Tensor, scale: Tensor) -> Tensor:
    """The paper's equation 4: the latitude-weighted mean squared error."""
    errors = (predictions - truth) / scale
    return (errors.square() * weights).mean((0, 2))


def fair_crps(predictions: Tensor, truth: Tensor, weights: Tensor, scale: Tensor) -> Tensor:
    """The latitude-weighted fair CRPS. It is least where the members are drawn as the truth is."""
    return _pair_crps((predictions - truth) / scale * weights).mean((0, 2))


def spectral_crps(predictions: Tensor, truth: Tensor, weights: Tensor, scale: Tensor, grid: Grid) -> Tensor:
    """The fair CRPS of the logarithm of the zonal power spectrum, for fields on `grid`, at its weight in the loss.

    The CRPS at each point is blind to how a member's points go together. Without this, a rollout's members would lose
    their cyclones and gain noise at the grid's scale.
    """
    row_weights = weights.view(grid.shape)[:, :1]

    def log_power(fields: Tensor) -> Tensor:
        waves = torch.fft.rfft((fields / scale).unflatten(2, grid.shape), norm="forward")[..., 1:]
        power = (torch.view_as_real(waves).square().sum(-1) * row_weights).mean(2)
        return (power + _LEAST_POWER).log()

    return _SPECTRUM_WEIGHT * _pair_crps(log_power(predictions) - log_power(truth)).mean((0, 2))


def _pair_crps(errors: Tensor) -> Tensor:
    """Of each pair of samples in a row."""
    first, second = errors.unflatten(0, (-1, 2)).unbind(1)
    return (first.abs() + second.abs() - (first - second).abs()) / 2
