"""The training loop."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dco_cli.config import TrainingConfig
from dco_cli.data.regrid import regrid
from dco_cli.data.store import blocks
from dco_cli.devices import bfloat16_is_fast
from dco_cli.errors import DcoError
from dco_cli.evaluation.scores import mean_square
from dco_cli.manifests import Validation
from dco_cli.models.forecaster import Forecaster
from dco_cli.progress import track
from dco_cli.runs import Places, answer
from dco_cli.training.checkpoints import Entry, History, TrainingState
from dco_cli.training.samples import Samples

VALIDATIONS = 20
_CHECKPOINT_EVERY_S = 240
_DISK_BYTES_PER_S = 4e8
_VALIDATION_SHARE = 0.1
_WARM_UP = 0.03


class DivergedError(DcoError):
    """The loss is no longer a number."""


def weighted_mse(errors: Tensor, weights: Tensor) -> Tensor:
    """Equation 4, for errors (batch, targets, points) and each point's latitude weight."""
    return (errors.square() * weights).mean()


def spent(history: History, config: TrainingConfig) -> float:
    """The share of the budget that is used: of the steps or of the minutes, whichever is further on."""
    return max(history.step / (config.steps or math.inf), history.seconds / (60 * (config.minutes or math.inf)))


def learning_rate(history: History, config: TrainingConfig) -> float:
    """A short warm-up, and then a straight fall to zero."""
    share = spent(history, config)
    return config.learning_rate * min(1, (share + 1e-3) / _WARM_UP, (history.step + 1) / 10) * (1 - share)


def fit(state: TrainingState, config: TrainingConfig, training: Samples, validation: Samples, folder: Path) -> None:
    """Train until the budget is spent. Ctrl-C and SIGTERM leave a checkpoint in `folder` first."""
    model, history, device = state.model, state.history, state.model.mean.device
    grid, points = training.grid, model.task.grid.size
    all_queries, places = model.queries(*grid.points()), Places(model, *grid.points())
    all_weights = torch.tensor(grid.row_weights(), dtype=torch.float32, device=device).repeat_interleave(grid.shape[1])
    mixed = bfloat16_is_fast(device) if config.mixed_precision is None else config.mixed_precision
    parameters: list[Tensor] = list(model.parameters())
    averages: list[Tensor] = list(state.average.parameters())
    losses: list[Tensor] = []
    # Writing the checkpoints of a large model should take no more than about a tenth of the time.
    worth_saving_s = 10 * 20 * sum(parameter.numel() for parameter in parameters) / _DISK_BYTES_PER_S
    started = time.monotonic() - history.seconds
    saved_s, validating_s, status = history.seconds, 0.0, ""

    with _deferred_stop() as stop, track("Training", 1) as advance:
        advance(min(spent(history, config), 1))
        while (before := spent(history, config)) < 1:
            # Seeding each step makes dropout and sampling the same after a resumption.
            torch.manual_seed(config.seed * 1_000_003 + history.step)
            states, truth = training.batch(training.shuffled(config.seed, history.step, config.batch_size), device)
            queries, weights = all_queries, all_weights
            if grid.size > points:
                chosen = torch.randint(grid.size, (points,), device=device)
                queries, weights, truth = queries.take(chosen), weights[chosen], truth[:, :, chosen]
            with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
                forecast = model(states, queries)
            loss = weighted_mse((forecast - truth) / model.output_scale, weights)
            state.optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            for group in state.optimiser.param_groups:
                group["lr"] = learning_rate(history, config)
            state.optimiser.step()
            # The average reaches back over about the last tenth of the steps so far.
            with torch.no_grad():
                torch._foreach_lerp_(averages, parameters, 10 / (history.step + 10))
            losses.append(loss.detach())
            history.step, history.seconds = history.step + 1, time.monotonic() - started

            share = min(spent(history, config), 1)
            due = int(share * VALIDATIONS) > int(before * VALIDATIONS)
            # Under a budget in minutes, a slow validation gives way to training.
            if due and (share == 1 or not config.minutes or validating_s <= _VALIDATION_SHARE * history.seconds):
                scores = validate(state.average, validation, places, history.step)
                validating_s += time.monotonic() - started - history.seconds
                _record(state, scores, float(torch.stack(losses).mean()))
                losses, status = [], f"validation loss {scores.loss:.4g}"
            advance(share - before, status)
            unsaved_s = history.seconds - saved_s
            if share < 1 and unsaved_s > (worth_saving_s if due else _CHECKPOINT_EVERY_S):
                state.save(folder)
                saved_s = history.seconds
            if stop.is_set():
                state.save(folder)
                raise KeyboardInterrupt


def validate(model: Forecaster, samples: Samples, places: Places, step: int) -> Validation:
    grid, squares = samples.grid, []
    for batch in blocks(len(samples), max(1, 16384 // grid.size)):
        states, truth_points = samples.batch(batch, model.mean.device)
        truth = truth_points.unflatten(2, grid.shape).cpu().numpy()
        forecast = answer(model, states, places).reshape(truth.shape)
        persistence = regrid(samples.current_targets(batch), model.task.grid, grid)
        squares.append([mean_square(values - truth, grid) for values in (forecast, persistence)])
    ours, persisted = np.concatenate(squares, 1).mean(1)
    return Validation(
        step=step,
        windows=len(samples),
        loss=float(np.mean(ours / model.output_scale[:, 0].cpu().numpy() ** 2)),
        rmse=dict(zip(model.task.targets, np.sqrt(ours).tolist(), strict=True)),
        persistence_rmse=dict(zip(model.task.targets, np.sqrt(persisted).tolist(), strict=True)),
    )


def _record(state: TrainingState, scores: Validation, training_loss: float) -> None:
    history = state.history
    if not math.isfinite(training_loss + scores.loss):
        raise DivergedError(
            f"The loss stopped being finite by step {history.step}. Train again with a lower "
            "learning_rate under [training] in a --config file."
        )
    history.entries.append(Entry(seconds=history.seconds, training_loss=training_loss, validation=scores))
    if history.best is scores:
        state.keep_as_best()


@contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a flag, so that a step is never cut in half."""
    stop = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
