"""What goes into a model, with each part named. Times are float64 seconds since 1970, in UTC."""

from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor


class State(NamedTuple):
    """The atmosphere at one time.

    In a `Batch` each tensor starts with (batch, member). In `StepInputs` the two are folded into one axis.
    """

    fields: Tensor  # (..., input channel, row, column), in physical units
    imfs: Tensor  # (..., one of the spec's `imf_channels`, IMF, row, column), of the standardised fields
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
    elapsed_s: Tensor | None = None  # (batch,): where the states are forecasts themselves, the current one's lead
    # On the model's own grid, where `targets` are a finer truth's and it rolls out.
    state_targets: Targets | None = None

    @property
    def lead_s(self) -> Tensor:
        """(batch, lead): how far each valid time lies from the last state of the data."""
        ahead_s = (self.valid_time_s - self.current.time_s[:, :1]).abs()
        return ahead_s if self.elapsed_s is None else ahead_s + self.elapsed_s[:, None]

    def take(self, samples: Tensor) -> "Batch":
        """Some of its samples, given by their indexes."""
        chosen = itemgetter(samples)
        targets, state_targets = (
            one and one._replace(values=one.values[samples]) for one in (self.targets, self.state_targets)
        )
        elapsed_s = None if self.elapsed_s is None else self.elapsed_s[samples]
        previous, current = self.previous.map(chosen), self.current.map(chosen)
        return Batch(previous, current, self.valid_time_s[samples], targets, elapsed_s, state_targets)

    def with_members(self, count: int) -> "Batch":
        """From a batch of one member, one of so many that start alike."""

        def repeated(tensor: Tensor) -> Tensor:
            return tensor.expand(-1, count, *tensor.shape[2:])

        return self._replace(previous=self.previous.map(repeated), current=self.current.map(repeated))

    def tensors(self) -> list[Tensor]:
        """All of its tensors, always in the same order."""
        targets = [*(self.targets or ()), *(self.state_targets or ())]
        elapsed = [] if self.elapsed_s is None else [self.elapsed_s]
        return [*self.previous, *self.current, self.valid_time_s, *targets, *elapsed]

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        """The batch with `function` applied to each of its tensors."""
        targets, state_targets = (one and Targets(*map(function, one)) for one in (self.targets, self.state_targets))
        elapsed_s = None if self.elapsed_s is None else function(self.elapsed_s)
        previous, current = self.previous.map(function), self.current.map(function)
        return Batch(previous, current, function(self.valid_time_s), targets, elapsed_s, state_targets)


class StepInputs(NamedTuple):
    """What one forward pass of the model reads. Every member is a sample of its own here."""

    previous: State
    current: State
    valid_time_s: Tensor  # (sample,)
    elapsed_s: Tensor | None = None  # (sample,): the lead that a rollout has reached in the current state
    noise: Tensor | None = None  # white (sample, map, row, column), for an ensemble. None is no noise.

    @property
    def lead_s(self) -> Tensor:
        """(sample,): how far ahead this pass looks. It is positive under time reversal too."""
        return (self.valid_time_s - self.current.time_s).abs()

    @property
    def times_s(self) -> Tensor:
        """(sample, 3): the previous, the current and the valid time."""
        return torch.stack([self.previous.time_s, self.current.time_s, self.valid_time_s], 1)
