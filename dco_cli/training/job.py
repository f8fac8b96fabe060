"""Carrying out a run whose settings are known, in each process of the team."""

import math
import shlex
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from dco_cli.data.dataset import DataSet
from dco_cli.data.files import DECODER_LOCK
from dco_cli.devices import bfloat16_is_fast
from dco_cli.errors import DcoError
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.task import Task
from dco_cli.progress import log
from dco_cli.runs import EXAMPLE_INPUT, WEIGHTS, Run
from dco_cli.seeding import seeded
from dco_cli.storage.disk import netcdf_writing, reading, require_room
from dco_cli.storage.manifests import DataManifest, RunManifest
from dco_cli.storage.staging import staged
from dco_cli.training.calibration import calibrate
from dco_cli.training.checkpoints import CHECKPOINT, TrainingState, checkpoint_bytes, save_tensors
from dco_cli.training.history import open_logs
from dco_cli.training.inheritance import inherit
from dco_cli.training.loop import fit
from dco_cli.training.memory import require_memory
from dco_cli.training.samples import Samples
from dco_cli.training.team import Team

_VALIDATION_POINTS = 300_000


class DivergedError(DcoError):
    """The loss has exploded."""


def new_state(run: RunManifest, training: Samples, device: torch.device, parent: Path | None = None) -> TrainingState:
    settings = run.config.training
    mixed = bfloat16_is_fast(device) if settings.mixed_precision is None else settings.mixed_precision
    with seeded(settings.seed):
        model = Forecaster(run.config.model, Task.of(run), mixed)
    if parent:
        inherit(model, Run(parent, "cpu").model, parent.name)
    calibrate(model, training)
    return TrainingState(model.to(device), settings)


@dataclass(frozen=True)
class Job:
    name: str
    folder: Path  # for the unfinished run
    manifest: RunManifest
    data: Path
    truth: Path | None
    parent: Path | None
    resume: bool
    tensorboard: Path | None

    def carry_out(self, team: Team) -> None:
        config, folder = self.manifest.config, self.folder
        if config.training.batch_size % team.size:
            raise DcoError(f"{team.size} processes cannot share a batch_size of {config.training.batch_size} equally.")
        data = _reopened(self.data, self.manifest.data)
        truth = _reopened(self.truth, self.manifest.truth) if self.truth and self.manifest.truth else None
        training = Samples(data, truth, "train", self.manifest.leads, config.model.imfs)
        # Validation, twenty times over, must not eat a short budget.
        affordable = 16 * (config.training.minutes or math.inf), (config.training.steps or math.inf) / 10
        most = max(32, int(min(_VALIDATION_POINTS / training.grid.size, *affordable)))
        validation = Samples(data, truth, "val", self.manifest.leads, config.model.imfs, most)
        require_room(folder, 2 * checkpoint_bytes(self.manifest.parameters), "Checkpointing this model")
        state = new_state(self.manifest, training, team.device, self.parent)
        if team.device.type == "cpu":  # a card refuses at once what it cannot hold
            require_memory(state.model, training, config.training.batch_size // team.size)
        if self.resume and (folder / CHECKPOINT).exists():
            state.load(folder)
        elif self.resume:
            log.warning(f"{self.name} was stopped before its first checkpoint, so it starts again.")
        elif team.is_leader:
            with staged(folder) as aside:
                self.manifest.save(aside)
                if self.parent:
                    state.save(aside)  # so that resuming never needs the parent
        if team.is_leader:
            self._write_example(validation)
        self._announce(state, len(training), team)
        logs = open_logs(state.history, folder, self.tensorboard) if team.is_leader else nullcontext(lambda: None)
        with logs as update:
            diverged = not fit(state, config, training, validation, team, update, partial(state.save, folder))
        if team.is_leader:
            self._finish(state, diverged)

    def _announce(self, state: TrainingState, windows: int, team: Team) -> None:
        config = self.manifest.config
        budget = [f"{config.training.steps} steps"] if config.training.steps else []
        budget += [f"{config.training.minutes:g} minutes"] if config.training.minutes else []
        where = f"{team.size} {team.device.type} processes" if team.size > 1 else team.device
        log.info(
            f"Training {self.name} on {where}{f', from step {state.history.step}' if self.resume else ''}: "
            f"{self.manifest.parameters:,} parameters, {config.model.imfs} IMFs, {windows} windows, "
            f"for {' or '.join(budget)}."
        )
        if self.manifest.init_saw(self.manifest.data.val_from, self.manifest.data.end):
            log.warning(
                f"{self.manifest.init} learned from dates in this run's validation or test period. If that was the "
                "same weather, the scores will be too good. To avoid it, prepare the data with later periods."
            )
        if self.tensorboard:
            log.info(f"Watch it with: {shlex.join(['tensorboard', '--logdir', str(self.tensorboard.parent)])}")
        if state.model.operator.notice:
            log.warning(state.model.operator.notice)

    def _write_example(self, validation: Samples) -> None:
        with self.manifest.data.staying_at(self.data), reading(str(self.data)):
            fields = validation.data.to_xarray()[self.manifest.data.changing_inputs]
            example = fields.isel(time=validation.windows[-1, :2]).drop_encoding().load()
        with staged(self.folder / EXAMPLE_INPUT) as aside, DECODER_LOCK, netcdf_writing():
            example.to_netcdf(aside, engine="netcdf4")

    def _finish(self, state: TrainingState, diverged: bool) -> None:
        history, folder = state.history, self.folder
        if diverged:
            _require_something_learned(state)
        save_tensors(state.best, folder / WEIGHTS)
        ending = {"steps_done": history.step, "seconds": history.seconds, "best": history.best, "diverged": diverged}
        self.manifest.model_copy(update=ending).save(folder)


def _reopened(path: Path, manifest: DataManifest) -> DataSet:
    with manifest.staying_at(path):
        return DataSet(path)


def _require_something_learned(state: TrainingState) -> None:
    message = (
        f"The loss had exploded by step {state.history.step}. Train again with a lower learning_rate under "
        "[training] in a --config file."
    )
    best = state.history.best if state.best else None
    if not best or all(best.rmse[name] >= best.persistence_rmse[name] for name in best.rmse):
        raise DivergedError(message)
    log.warning(f"{message} This run ends here, with the weights of step {best.step}.")
