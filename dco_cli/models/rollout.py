"""The one autoregressive loop, for training, validation, scores and forecasts."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from dco_cli.models.batch import Batch, StepInputs
from dco_cli.models.forecaster import Forecaster, Prediction
from dco_cli.models.query_points import QueryPoints
from dco_cli.models.schedule import DIRECT, Pass

_CUDNN_FLAGS_LOCK = threading.RLock()  # the flags are the whole process's, so threads take turns with them


class Outcome(NamedTuple):
    """What one pass of a rollout gave. Its samples are the batch's, each with its members in a row."""

    forward_pass: Pass
    prediction: Prediction


def rollout(
    model: Forecaster,
    batch: Batch,
    points: QueryPoints | None,
    schedule: Sequence[Pass] = DIRECT,
    *,
    state_points: QueryPoints | None = None,
    flip: Tensor | None = None,
    noise: Callable[[int], Tensor | None] | None = None,
) -> Iterator[Outcome]:
    """Take the forward passes one by one, each from the states that those before it gave.

    Gradients flow through every pass, but for the IMFs of the states on the way.

    Args:
        points: Where to forecast the batch's valid times, unless the caller decodes them itself.
        schedule: The forward passes to take, from `plan_rollout`.
        state_points: The model's `state_points()`, if a pass starts from another's forecast or states are wanted.
        flip: The augmentation's, in training, or an ensemble member's.
        noise: An ensemble's white noise for the pass that ends so many steps ahead.
    """
    members = batch.current.time_s.shape[1]
    previous, current = (state.map(_fold_members) for state in (batch.previous, batch.current))
    valid_time_s = _for_each_member(batch.valid_time_s, members)
    step_s = current.time_s - previous.time_s
    elapsed_s = 0 if batch.elapsed_s is None else _for_each_member(batch.elapsed_s, members)

    states = {-1: previous, 0: current}
    last_read_by = {time: index for index, one in enumerate(schedule) for time in (one.start - 1, one.start)}
    for index, forward_pass in enumerate(schedule):
        start, end, lead_index = forward_pass
        time_s = valid_time_s[:, lead_index] if end is None else current.time_s + end * step_s
        white = noise(end or 1) if noise else None
        inputs = StepInputs(states[start - 1], states[start], time_s, elapsed_s + start * step_s.abs(), white)

        prediction = model(inputs, None if lead_index is None else points, flip, state_points)
        yield Outcome(forward_pass, prediction)

        if end in last_read_by:
            state = prediction.state
            if model.damping and end * model.task.step >= model.task.learned_leads[-1]:
                anomaly = model.anomaly(state.unflatten(2, model.task.grid.shape), time_s)
                state = state + model.damping.relaxation(anomaly, current.time_s).flatten(2)
            states[end] = model.state(model.input_fields(state), time_s)
        states = {time: state for time, state in states.items() if last_read_by.get(time, index) > index}


def _for_each_member(tensor: Tensor, members: int) -> Tensor:
    return _fold_members(tensor[:, None].expand(-1, members, *tensor.shape[1:]))


def _fold_members(tensor: Tensor) -> Tensor:
    return tensor.flatten(0, 1)


@contextmanager
def inference(device: torch.device) -> Iterator[None]:
    """For rollouts that are not learned from: no gradients, and full float32 on a GPU too."""
    with torch.no_grad(), ExitStack() as on_gpu:
        if device.type == "cuda":
            on_gpu.enter_context(_CUDNN_FLAGS_LOCK)
            on_gpu.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
        yield
