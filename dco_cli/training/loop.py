"""The training loop."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np
import torch

from dco_cli.config import Config, TrainingConfig
from dco_cli.devices import points_at_once
from dco_cli.geometry.blocks import blocks
from dco_cli.geometry.regrid import regrid
from dco_cli.models.forecaster import Forecaster
from dco_cli.progress import track
from dco_cli.runs import Places, decode, encode
from dco_cli.storage.manifests import Validation
from dco_cli.training.checkpoints import TrainingState, checkpoint_bytes
from dco_cli.training.feed import feed
from dco_cli.training.history import Entry, History
from dco_cli.training.samples import Samples
from dco_cli.training.step import Stepper
from dco_cli.training.team import Team

VALIDATIONS = 20
_CHECKPOINTS = 10
_CHECKPOINT_EVERY_S = 240
_DISK_BYTES_PER_S = 4e8
_VALIDATION_SHARE = 0.1
_WARM_UP = 0.03
_EXPLODED = 1e3  # a new model's loss is about 1


def spent(history: History, config: TrainingConfig) -> float:
    """The share of the budget that is used: of the steps or of the minutes, whichever is further on."""
    return max(history.step / (config.steps or math.inf), history.seconds / (60 * (config.minutes or math.inf)))


def learning_rate(history: History, config: TrainingConfig) -> float:
    """A short warm-up, and then a straight fall to zero."""
    share = spent(history, config)
    return config.learning_rate * min(1, (share + 1e-3) / _WARM_UP, (history.step + 1) / 10) * (1 - share)


def fit(
    state: TrainingState,
    config: Config,
    training: Samples,
    validation: Samples,
    team: Team,
    log: Callable[[], None],
    save: Callable[[], None],
) -> bool:
    """Train until the budget is spent, or return False once the loss explodes.

    The leader calls `log` after each validation, and `save` for each checkpoint. Ctrl-C and SIGTERM get one first.
    """
    budget, history = config.training, state.history
    learn, places = Stepper(state, config, training.grid, team), Places(state.model, *validation.grid.points())
    batches = feed(training, config, history.step, team)
    loss_sum = torch.tensor(history.loss_sum, dtype=torch.float64, device=team.device)
    started = time.monotonic() - history.seconds
    saved_s, validating_s, status = history.seconds, 0.0, ""

    with _deferred_stop() as stop, closing(batches), track("Training", 1) as advance:
        advance(min(spent(history, budget), 1))
        while (before := spent(history, budget)) < 1:
            loss_sum += learn(*next(batches), learning_rate(history, budget))
            history.seconds, is_stopping = team.agree(time.monotonic() - started, stop.is_set())
            history.step += 1
            share, has_diverged = min(spent(history, budget), 1), False
            # Under a budget in minutes, a slow validation gives way to training.
            has_time = share == 1 or not budget.minutes or validating_s <= _VALIDATION_SHARE * history.seconds
            if (is_checked := _passes_mark(before, share, VALIDATIONS)) and team.is_leader and has_time:
                scores = validate(state.average, validation, places, history.step)
                history.loss_sum = float(loss_sum)
                has_diverged, status = not _record(state, scores), f"validation loss {scores.loss:.4g}"
                loss_sum.zero_()
                log()
                validating_s += time.monotonic() - started - history.seconds
            if is_checked and team.from_leader(has_diverged):
                return False
            advance(share - before, status)
            if is_stopping or _is_checkpoint_due(before, share, history.seconds - saved_s, state):
                history.loss_sum, saved_s, paused = float(loss_sum), history.seconds, time.monotonic()
                if team.is_leader:
                    save()
                team.from_leader(None)  # torchrun would kill a leader that the others left while it wrote
                started += time.monotonic() - paused
            if is_stopping:
                raise KeyboardInterrupt
    return True


def _passes_mark(before: float, share: float, marks: int) -> bool:
    return int(share * marks) > int(before * marks)


def _is_checkpoint_due(before: float, share: float, unsaved_s: float, state: TrainingState) -> bool:
    if share < 1 and _passes_mark(before, share, _CHECKPOINTS):
        # Work that is quicker to do again than to write is not worth writing.
        return unsaved_s > checkpoint_bytes(sum(p.numel() for p in state.model.parameters())) / _DISK_BYTES_PER_S
    return unsaved_s > _CHECKPOINT_EVERY_S


def validate(model: Forecaster, samples: Samples, places: Places, step: int) -> Validation:
    grid, squares = samples.grid, []
    for block in blocks(len(samples), max(1, points_at_once(model.device) // grid.size)):
        batch = samples.batch(samples.windows[block], model.device)
        truth = batch.truth.unflatten(2, grid.shape).cpu().numpy()
        forecast = decode(model, encode(model, batch.states), places).reshape(truth.shape)
        current = samples.targets(samples.windows[block, 1])
        persistence = regrid(current, model.task.grid, grid, are_vectors=samples.data.manifest.vector_targets)
        errors = [grid.mean_square(values - truth) for values in (forecast, persistence)]
        squares.append([*errors, errors[0] / model.output_scale(batch.seconds)[..., 0].cpu().double().numpy() ** 2])
    ours, persisted, losses = np.concatenate(squares, 1).mean(1)
    return Validation(
        step=step,
        windows=len(samples),
        loss=float(losses.mean()),
        rmse=dict(zip(model.task.targets, np.sqrt(ours).tolist(), strict=True)),
        persistence_rmse=dict(zip(model.task.targets, np.sqrt(persisted).tolist(), strict=True)),
    )


def _record(state: TrainingState, scores: Validation) -> bool:
    """Whether the loss is still sound."""
    history = state.history
    if not (history.training_loss < _EXPLODED and math.isfinite(scores.loss)):
        return False
    history.entries.append(Entry(seconds=history.seconds, training_loss=history.training_loss, validation=scores))
    if history.best is scores:
        state.keep_as_best()
    return True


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
