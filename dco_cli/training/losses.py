"""What training minimises."""

from torch import Tensor

from dco_cli.models.batch import Targets


def weighted_mse(predictions: Tensor, targets: Targets, output_scale: Tensor) -> Tensor:
    """The paper's equation 4: the latitude-weighted mean squared error, in units of each target's output scale.

    `predictions` is (batch, member, lead, target, point), and `output_scale` is (batch, lead, target, 1).
    """
    errors = (predictions - targets.values[:, None]) / output_scale[:, None]
    return (errors.square() * targets.weights).mean()
