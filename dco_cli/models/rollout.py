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

        places = [] if lead_index is None or points is state_points else [points]
        places += [state_points] if state_points else []
        forecasts = model(StepInputs(states[start - 1], states[start], time_s), places, flip)

        if state_points:
            check(forward_pass, forecasts[-1])
        if len(schedule) == 1:
            predictions = forecasts[0][:, None]  # with no copy
        elif lead_index is not None:
            predictions[:, lead_index] = forecasts[0]
        if end in last_read_by:
            input_columns = [task.target_names.index(channel.name) for channel in task.inputs]
            fields = forecasts[-1][:, input_columns].unflatten(2, task.grid.shape)
            states[end] = model.state(fields, time_s)
        states = {time: state for time, state in states.items() if last_read_by.get(time, index) > index}

    return predictions.unflatten(0, (batch_size, members))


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
