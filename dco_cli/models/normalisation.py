"""The statistics that take physical fields to about unit size, and the operator's output back."""

import torch
from torch import Tensor, nn

from dco_cli.spec import Task


class Normalisation(nn.Module):
    """Its buffers come from the training period: `training/statistics.py` sets them."""

    # Each is (input channel, 1, 1).
    input_mean: Tensor
    input_scale: Tensor
    tendency_scale: Tensor  # the typical change over one step
    high_pass_scale: Tensor  # the typical departure from the local mean

    target_mean: Tensor  # (target, 1)
    output_scales: Tensor  # (lead, target, 1): the typical size of what is predicted, and the loss's unit
    leads_s: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        inputs, targets = len(task.inputs), len(task.targets)
        self.register_buffer("input_mean", torch.zeros(inputs, 1, 1))
        for name in ("input_scale", "tendency_scale", "high_pass_scale"):
            self.register_buffer(name, torch.ones(inputs, 1, 1))
        self.register_buffer("target_mean", torch.zeros(targets, 1))
        self.register_buffer("output_scales", torch.ones(len(task.sampled_leads), targets, 1))
        leads_s = torch.tensor([lead.total_seconds() for lead in task.sampled_leads], dtype=torch.float64)
        self.register_buffer("leads_s", leads_s, persistent=False)

    def standardise(self, fields: Tensor) -> Tensor:
        """Physical (..., input channel, row, column) to zero mean and unit variance."""
        return (fields - self.input_mean) / self.input_scale

    def output_scale(self, lead_s: Tensor) -> Tensor:
        """The output scales of the nearest trained lead: (...) to (..., target, 1)."""
        nearest = (lead_s[..., None] - self.leads_s).abs().argmin(-1)
        return self.output_scales[nearest]
