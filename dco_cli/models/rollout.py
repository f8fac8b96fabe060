"""The one autoregressive loop, for training, validation, scores and forecasts."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from dco_cli.models.batch import Batch, StepInputs
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.query_points import QueryPoints
from dco_cli.models.schedule import DIRECT, Pass
from dco_cli.spec import Task

_CUDNN_FLAGS_LOCK = threading.RLock()  # the flags are the whole process's, so threads take turns with them


def rollout(
    model: Forecaster,
    batch: Batch,
    points: QueryPoints,
    schedule: Sequence[Pass] = DIRECT,
    *,
    state_points: QueryPoints | None = None,
    flip: Tensor | None = None,
    check: Callable[[Pass, Tensor], None] = lambda forward_pass, values: None,
) -> Tensor:
    """Forecast the batch's valid times at `points`: physical (batch, member, lead, target, point).

    Gradients flow through every pass, but for the IMFs of the states on the way.

    Args:
        schedule: The forward passes to take, from `plan_rollout`.
        state_points: The model's `state_points()`, if a pass starts from another's forecast or `check` is given.
        flip: The augmentation's, in training.
        check: Gets each pass, and its forecast at `state_points` as (sample, target, point), before that is stepped
            from. It may raise.
    """
    task, (batch_size, members) = model.task, batch.current.time_s.shape
    previous, current = (state.map(_fold_members) for state in (batch.previous, batch.current))
    valid_time_s = _fold_members(batch.valid_time_s[:, None].expand(-1, members, -1))
    step_s = current.time_s - previous.time_s

    states = {-1: previous, 0: current}
    last_read_by = {time: index for index, one in enumerate(schedule) for time in (one.start - 1, one.start)}
    predictions = current.fields.new_empty(*valid_time_s.shape, len(task.target_names), points.size)

    for index, forward_pass in enumerate(schedule):
        start, end, lead_index = forward_pass
        time_s = valid_time_s[:, lead_index] if end is None else current.time_s + end * step_s

        inputs = StepInputs(states[start - 1], states[start], time_s)
        if state_points is None:
            (at_points,) = model(inputs, [points], flip)
        else:
            is_asked_elsewhere = lead_index is not None and points is not state_points
            on_grid, *elsewhere = model(inputs, [state_points, points] if is_asked_elsewhere else [state_points], flip)
            at_points = elsewhere[0] if is_asked_elsewhere else on_grid
            check(forward_pass, on_grid)
            if end in last_read_by:
                states[end] = model.state(_input_fields(on_grid, task), time_s)

        if len(schedule) == 1:
            predictions = at_points[:, None]  # with no copy
        elif lead_index is not None:
            predictions[:, lead_index] = at_points
        states = {time: state for time, state in states.items() if last_read_by.get(time, index) > index}

    return predictions.unflatten(0, (batch_size, members))


def _input_fields(forecast: Tensor, task: Task) -> Tensor:
    """A forecast on the model's grid, (sample, target, point), as a state's (sample, input channel, row, column)."""
    columns = [task.target_names.index(channel.name) for channel in task.inputs]
    return forecast[:, columns].unflatten(2, task.grid.shape)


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
