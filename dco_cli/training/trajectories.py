"""How a run learns from its own rollouts: some samples of each step go on from the last step's forecasts.

So every forward pass of a rollout is learned from, and a step's time and memory do not depend on the rollout's length.
No gradient flows from one pass back into the one before.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dco_cli.data.windows import Windows
from dco_cli.models.batch import Batch, State
from dco_cli.models.forecaster import Forecaster
from dco_cli.spec import TrainingWeather

_ROLLED_OUT_SHARE = 0.4  # of the samples; the others start from the data
_RANGE_MARGIN = 0.5  # a new model's rollouts may run away, so they are held within this much of the training range


class Lanes:
    """Which window each sample of a batch has reached, and in how many passes."""

    def __init__(self, windows: Windows, longest: int, count: int) -> None:
        """`windows` are those of one pass, `longest` is the rollout in passes, and `count` the batch size."""
        self._windows = windows
        self._starting_at = np.full(windows.positions.max() + 1, -1)  # for each position, the window that starts there
        self._starting_at[windows.current] = np.arange(len(windows))
        # The share of the samples that have n passes behind them falls as 1 / n: each doubling of lead gets as many.
        rolled_out = 1 / np.arange(1, longest)
        rolled_out *= _ROLLED_OUT_SHARE / (1 - _ROLLED_OUT_SHARE) / max(rolled_out.sum(), 1)
        shares = np.r_[1, rolled_out, 0]
        self._chance_to_go_on = shares[1:] / shares[:-1]
        self._following = np.full(count, -1)
        self._passes = np.zeros(count, int)

    def advance(self, fresh: Windows, random: np.random.Generator) -> tuple[Windows, np.ndarray]:
        """The next step's windows, and the passes behind each. A lane whose rollout has ended takes a `fresh` one."""
        goes_on = (self._following >= 0) & (random.random(len(fresh)) < self._chance_to_go_on[self._passes])
        windows = Windows(np.where(goes_on[:, None], self._windows.positions[self._following], fresh.positions))
        self._passes = np.where(goes_on, self._passes + 1, 0)
        self._following = self._starting_at[windows.targets]
        return windows, self._passes


class CarriedStates(NamedTuple):
    """The two latest states of each lane's rollout, as physical (lane, member, input channel, row, column)."""

    previous: Tensor
    current: Tensor


def continued(batch: Batch, carried: CarriedStates, model: Forecaster) -> Batch:
    """The batch, with the carried states in place of the data's in each lane whose rollout goes on."""
    assert batch.elapsed_s is not None
    goes_on = batch.elapsed_s > 0

    def chosen(from_data: State, fields: Tensor) -> State:
        forecast = model.state(fields, from_data.time_s)
        masks = (goes_on.view(-1, *[1] * (tensor.ndim - 1)) for tensor in from_data)
        tensors = zip(masks, forecast, from_data, strict=True)
        return State(*(torch.where(mask, own.to(true.dtype), true) for mask, own, true in tensors))

    previous, current = chosen(batch.previous, carried.previous), chosen(batch.current, carried.current)
    return batch._replace(previous=previous, current=current)


def state_limits(model: Forecaster, weather: TrainingWeather) -> Tensor:
    """(2, input channel, 1, 1): the least and the greatest value of a carried state."""
    limits = []
    for channel in model.task.inputs:
        seen = weather.ranges[channel.name]
        margin = _RANGE_MARGIN * (seen.highest - seen.lowest)
        limits.append(np.clip([seen.lowest - margin, seen.highest + margin], *channel.bounds))
    return torch.tensor(np.array(limits).T, dtype=torch.float32, device=model.device)[..., None, None]
