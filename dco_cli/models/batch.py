"""What goes into a model, with each part named. Times are float64 seconds since 1970, in UTC."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class State(NamedTuple):
    """The atmosphere at one time.

    In a `Batch` each tensor starts with (batch, member). In `StepInputs` the two are folded into one axis.
    """

    fields: Tensor  # (..., input channel, row, column), in physical units
    imfs: Tensor  # (..., input channel, IMF, row, column), of the standardised fields
    time_s: Tensor  # (...)

    def map(self, function: Callable[[Tensor], Tensor]) -> "State":
        """The state with `function` applied to each of its tensors."""
        return State(*(function(tensor) for tensor in self))


class Targets(NamedTuple):
    """What predictions are held against."""

    values: Tensor  # (batch, lead, target channel, point), in physical units
    weights: Tensor  # (point,): each point's share of the area, with a mean of 1

    def at(self, points: Tensor) -> "Targets":
        """The targets at some of their points, given by their indexes."""
        return Targets(self.values[..., points], self.weights[points])


class Batch(NamedTuple):
    """Initial states, the times to forecast, and in training the targets at those times.

    Predictions from it are (batch, member, lead, target channel, point).
    """

    previous: State  # one step before the initial time or, under time reversal, one step after it
    current: State
    valid_time_s: Tensor  # (batch, lead)
    targets: Targets | None = None

    @property
    def lead_s(self) -> Tensor:
        """(batch, lead): how far each valid time lies from the initial one."""
        return (self.valid_time_s - self.current.time_s[:, :1]).abs()

    def tensors(self) -> list[Tensor]:
        """All of its tensors, always in the same order."""
        return [*self.previous, *self.current, self.valid_time_s, *(self.targets or ())]

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        """The batch with `function` applied to each of its tensors."""
        targets = self.targets and Targets(*(function(tensor) for tensor in self.targets))
        return Batch(self.previous.map(function), self.current.map(function), function(self.valid_time_s), targets)


class StepInputs(NamedTuple):
    """What one forward pass of the model reads. Every member is a sample of its own here."""

    previous: State
    current: State
    valid_time_s: Tensor  # (sample,)

    @property
    def lead_s(self) -> Tensor:
        """(sample,): how far ahead this pass looks. It is positive under time reversal too."""
        return (self.valid_time_s - self.current.time_s).abs()

    @property
    def times_s(self) -> Tensor:
        """(sample, 3): the previous, the current and the valid time."""
        return torch.stack([self.previous.time_s, self.current.time_s, self.valid_time_s], 1)
