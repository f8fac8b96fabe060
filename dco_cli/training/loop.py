"""The training loop."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import torch

from dco_cli.config import TrainingConfig
from dco_cli.progress import track
from dco_cli.storage.manifests import RunManifest
from dco_cli.training.checkpoints import TrainingState, checkpoint_bytes
from dco_cli.training.distributed import Processes
from dco_cli.training.history import Entry, History
from dco_cli.training.loader import batches
from dco_cli.training.samples import Samples
from dco_cli.training.step import TrainingStep
from dco_cli.training.validation import Validator, validation_count

_MOST_VALIDATION_SHARE = 0.1  # of a budget in minutes
_CHECKPOINTS = 10
_CHECKPOINT_EVERY_S = 240
_DISK_BYTES_PER_S = 4e8  # roughly, to judge whether a checkpoint is worth its time
_WARM_UP_SHARE, _LEAST_WARM_UP_STEPS = 0.03, 10
_HEAD_START = 1e-3  # of the budget, so that the first step's rate is not zero
_EXPLODED_LOSS = 1e3  # a new model's is about 1


def spent(history: History, config: TrainingConfig) -> float:
    """The share of the budget that is used: of the steps or of the minutes, whichever is further on."""
    return max(history.step / (config.steps or math.inf), history.seconds / (60 * (config.minutes or math.inf)))


def learning_rate(history: History, config: TrainingConfig) -> float:
    """A short warm-up, and then a straight fall to zero."""
    share = spent(history, config)
    warm_up = min(1, (share + _HEAD_START) / _WARM_UP_SHARE, (history.step + 1) / _LEAST_WARM_UP_STEPS)
    return config.learning_rate * warm_up * (1 - share)


class TrainingLoop:
    """Steps until the budget is spent. Rank 0 validates, calls `log` after that, and calls `save` for checkpoints."""

    def __init__(
        self,
        state: TrainingState,
        run: RunManifest,
        training: Samples,
        validation: Samples,
        processes: Processes,
        log: Callable[[], None],
        save: Callable[[], None],
    ) -> None:
        self._state, self._history, self._budget = state, state.history, run.config.training
        self._processes, self._log, self._save = processes, log, save
        self._step = TrainingStep(state, run, processes)
        self._validate = Validator(state.ema, validation)
        self._batches = batches(training, run, self._history.step, processes)
        # It stays on the device, so that adding to it never makes a GPU wait.
        self._loss_sum = torch.tensor(self._history.loss_sum, dtype=torch.float64, device=processes.device)
        self._is_ensemble = run.spec.is_ensemble
        self._validations = validation_count(run, len(validation))
        self._status = ""
        # The run's clock, which stands still during checkpoints.
        self._clock_start = time.monotonic() - self._history.seconds
        self._saved_at_s, self._validating_s = self._history.seconds, 0.0

    def run(self) -> bool:
        """Returns False if the loss explodes. Ctrl-C and SIGTERM get a checkpoint before they end it."""
        history, budget = self._history, self._budget
        with _deferred_stop() as stop, closing(self._batches), track("Training", 1) as advance:
            advance(min(spent(history, budget), 1))
            while (before := spent(history, budget)) < 1:
                if self._is_ensemble and history.crps_from_step is None and before >= budget.mse_share:
                    history.crps_from_step = history.step
                batch, flip = next(self._batches)
                self._loss_sum += self._step(batch, flip, learning_rate(history, budget))
                history.step += 1
                history.seconds, is_stopping = self._processes.agree(self._clock_s(), stop.is_set())
                after = min(spent(history, budget), 1)

                if _passes_mark(before, after, self._validations) and not self._is_sound_on_validation(
                    is_last=after == 1
                ):
                    return False
                advance(after - before, self._status)
                if is_stopping or self._is_checkpoint_due(before, after):
                    self._checkpoint()
                if is_stopping:
                    raise KeyboardInterrupt
        return True

    def _clock_s(self) -> float:
        return time.monotonic() - self._clock_start

    def _is_sound_on_validation(self, is_last: bool) -> bool:
        """Validate on rank 0, and tell every process whether the loss is still sound."""
        # Under a budget in minutes, a slow validation gives way to training.
        has_time = not self._budget.minutes or self._validating_s <= _MOST_VALIDATION_SHARE * self._history.seconds
        is_sound = True
        if self._processes.is_rank_zero and (has_time or is_last):
            is_sound = self._record_validation()
            self._log()
            self._validating_s += self._clock_s() - self._history.seconds
        return self._processes.broadcast(is_sound)

    def _record_validation(self) -> bool:
        """Validate the EMA, and keep it if it is the best so far. Returns False if the loss has exploded."""
        history = self._history
        scores = self._validate(history.step)
        self._status = f"validation loss {scores.loss:.4g}"
        history.loss_sum = float(self._loss_sum)
        self._loss_sum.zero_()
        if not (history.training_loss < _EXPLODED_LOSS and math.isfinite(scores.loss)):
            return False
        history.entries.append(Entry(seconds=history.seconds, training_loss=history.training_loss, validation=scores))
        if history.best is scores:
            self._state.keep_as_best()
        return True

    def _is_checkpoint_due(self, before: float, after: float) -> bool:
        unsaved_s = self._history.seconds - self._saved_at_s
        if after < 1 and _passes_mark(before, after, _CHECKPOINTS):
            # Work that is quicker to do again than to write is not worth writing.
            parameters = sum(parameter.numel() for parameter in self._state.parameters)
            return unsaved_s > checkpoint_bytes(parameters) / _DISK_BYTES_PER_S
        return unsaved_s > _CHECKPOINT_EVERY_S

    def _checkpoint(self) -> None:
        self._history.loss_sum = float(self._loss_sum)
        self._saved_at_s, paused = self._history.seconds, time.monotonic()
        self._step.gather_carried()
        if self._processes.is_rank_zero:
            self._save()
        self._processes.broadcast(None)  # torchrun would kill rank 0 if the others left while it wrote
        self._clock_start += time.monotonic() - paused


def _passes_mark(before: float, after: float, marks: int) -> bool:
    """Whether a step from one share of the budget to another passes one of so many even marks."""
    return int(after * marks) > int(before * marks)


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
