"""Carrying out a run whose settings are resolved, in each of its processes."""

import shlex
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from dco_cli.data.dataset import DataSet
from dco_cli.data.files import DECODER_LOCK
from dco_cli.devices import bfloat16_is_fast
from dco_cli.errors import DcoError
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.noise import TRAINING_MEMBERS
from dco_cli.models.rollout import inference
from dco_cli.progress import log
from dco_cli.runs import EXAMPLE_INPUT, WEIGHTS, Run
from dco_cli.seeding import seeded
from dco_cli.storage.disk import netcdf_writing, reading, require_room
from dco_cli.storage.manifests import DataManifest, RunManifest, Skill
from dco_cli.storage.staging import staged
from dco_cli.storage.tensors import save_tensors
from dco_cli.training.calibration import calibrate
from dco_cli.training.checkpoints import CHECKPOINT, TrainingState, checkpoint_bytes
from dco_cli.training.damping import fit_damping
from dco_cli.training.distributed import Processes
from dco_cli.training.dry_share import calibrate_dry_share
from dco_cli.training.finetune import copy_weights
from dco_cli.training.history import open_logs
from dco_cli.training.loop import TrainingLoop
from dco_cli.training.memory import require_step_memory
from dco_cli.training.samples import Samples
from dco_cli.training.skill import skill_of
from dco_cli.training.statistics import fit_statistics
from dco_cli.training.validation import most_validation_windows

_FIT_PASSES_PER_SAMPLE, _MOST_FIT_PASSES = 0.15, 20_000
_LEAST_FIT_POINTS, _LEAST_FIT_PASSES = 400_000, (16, 200)  # the passes of so many points, within these ends


class DivergedError(DcoError):
    """The loss has exploded."""


def new_state(run: RunManifest, training: Samples, device: torch.device, parent: Path | None = None) -> TrainingState:
    """A model before its first step: with seeded weights or those of `parent`, and the statistics of `training`."""
    config = run.config.training
    mixed_precision = bfloat16_is_fast(device) if config.mixed_precision is None else config.mixed_precision
    with seeded(config.seed):
        model = Forecaster(run.spec, mixed_precision)
    if parent:
        copy_weights(model, Run(parent, "cpu").forecaster, parent.name)
    fit_statistics(model, training)
    return TrainingState(model.to(device), config)


@dataclass(frozen=True)
class TrainingJob:
    """What rank 0 sends to the other processes."""

    name: str
    folder: Path  # of the unfinished run
    manifest: RunManifest
    data: Path
    truth: Path | None
    parent: Path | None  # the run to start from
    stations: dict[str, torch.Tensor] | None  # the buffers of a new run's station model
    resume: bool
    tensorboard: Path | None

    def carry_out(self, processes: Processes) -> None:
        """Train to the end of the budget, and leave the finished run in `folder`."""
        config = self.manifest.config
        batch_size = config.training.batch_size
        if batch_size % processes.count:
            raise DcoError(f"{processes.count} processes cannot share a batch_size of {batch_size} equally.")
        if self.manifest.spec.is_ensemble and batch_size % (multiple := TRAINING_MEMBERS * processes.count):
            raise DcoError(f"An ensemble learns from pairs of members, so give a batch_size that {multiple} divides.")
        training, validation = self._samples()
        require_room(self.folder, 2 * checkpoint_bytes(self.manifest.parameters), "Checkpointing this model")
        state = new_state(self.manifest, training, processes.device, self.parent)
        for model in (state.model, state.ema):
            if model.stations and self.stations:
                model.stations.load_state_dict(self.stations)
        if processes.device.type == "cpu":  # a GPU refuses at once what it cannot hold
            require_step_memory(state.model, training, batch_size // processes.count)

        if self.resume:
            self._resume(state)
        elif processes.is_rank_zero:
            self._start_folder(state)
        if processes.is_rank_zero:
            self._write_example(validation)
        self._announce(state, len(training), processes)

        no_logs = nullcontext(lambda: None)
        with open_logs(state.history, self.folder, self.tensorboard) if processes.is_rank_zero else no_logs as update:
            save = partial(state.save, self.folder)
            is_sound = TrainingLoop(state, self.manifest, training, validation, processes, update, save).run()
        if processes.is_rank_zero:
            self._finish(state, training, validation, diverged=not is_sound)

    def _samples(self) -> tuple[Samples, Samples]:
        """Those of the training and of the validation period."""
        manifest, spec = self.manifest, self.manifest.spec
        data = _reopened(self.data, manifest.data)
        truth = _reopened(self.truth, manifest.truth) if self.truth and manifest.truth else None
        main_targets = spec.task.main_targets if spec.task.rollout else None
        of_period = partial(
            Samples,
            data,
            truth,
            leads=spec.task.leads,
            imfs=spec.imfs,
            main_targets=main_targets,
            imf_channels=spec.imf_channels,
            imfs_along=spec.imfs_along,
        )
        return of_period("train"), of_period("val", most=most_validation_windows(manifest))

    def _resume(self, state: TrainingState) -> None:
        if (self.folder / CHECKPOINT).exists():
            state.load(self.folder)
        elif state.model.stations:
            raise DcoError(f"{self.name} has lost its checkpoint, with the stations. Start again with --overwrite.")
        else:
            log.warning(f"{self.name} was stopped before its first checkpoint, so it starts again.")

    def _start_folder(self, state: TrainingState) -> None:
        with staged(self.folder) as aside:
            self.manifest.save(aside)
            if self.parent or self.stations:
                state.save(aside)  # so that resuming needs neither the parent nor the reports

    def _announce(self, state: TrainingState, windows: int, processes: Processes) -> None:
        manifest, training = self.manifest, self.manifest.config.training
        budget = [f"{training.steps} steps"] if training.steps else []
        budget += [f"{training.minutes:g} minutes"] if training.minutes else []
        where = f"{processes.count} {processes.device.type} processes" if processes.count > 1 else processes.device
        log.info(
            f"Training {self.name} on {where}{f', from step {state.history.step}' if self.resume else ''}: "
            f"{manifest.parameters:,} parameters, {manifest.spec.imfs} IMFs, {windows} windows, "
            f"for {' or '.join(budget)}."
        )
        if manifest.init_saw(manifest.data.val_from, manifest.data.end):
            log.warning(
                f"{manifest.init} learned from dates in this run's validation or test period. If that was the "
                "same weather, the scores will be too good. To avoid it, prepare the data with later periods."
            )
        if self.tensorboard:
            log.info(f"Watch it with: {shlex.join(['tensorboard', '--logdir', str(self.tensorboard.parent)])}")
        if state.model.operator.notice:
            log.warning(state.model.operator.notice)

    def _write_example(self, validation: Samples) -> None:
        """Save the last validation window's two states, as an example of the run's input."""
        with self.manifest.data.staying_at(self.data), reading(str(self.data)):
            fields = validation.data.to_xarray()[self.manifest.data.changing_inputs]
            example = fields.isel(time=validation.windows.inputs[-1]).drop_encoding().load()
        with staged(self.folder / EXAMPLE_INPUT) as aside, DECODER_LOCK, netcdf_writing():
            example.to_netcdf(aside, engine="netcdf4")

    def _finish(self, state: TrainingState, training: Samples, validation: Samples, diverged: bool) -> None:
        history, manifest = state.history, self.manifest
        if diverged:
            _require_something_learned(state)
        passes = _passes_for_each_fit(state, manifest)
        if manifest.spec.is_fitted_on_validation:
            _fit_on_validation(state, training, validation, passes)
        save_tensors(state.best, self.folder / WEIGHTS)
        ending = {"steps_done": history.step, "seconds": history.seconds, "best": history.best, "diverged": diverged}
        manifest = manifest.model_copy(update=ending)
        manifest.save(self.folder)
        if manifest.spec.task.rollout:
            manifest.model_copy(update={"skill": self._skill(state.model.device, passes // 2)}).save(self.folder)

    def _skill(self, device: torch.device, passes: int) -> Skill | None:
        """The finished run is worth keeping without it, as when its data set was rebuilt meanwhile."""
        log.info("Finding the skill horizon on the validation period.")
        try:
            with self.manifest.data.staying_at(self.data):
                return skill_of(Run(self.folder, str(device), self.name), DataSet(self.data), passes)
        except DcoError as error:
            log.warning(f"{self.name} gets no skill horizon. {error}")
            return None


def _passes_for_each_fit(state: TrainingState, run: RunManifest) -> int:
    """How many forward passes the work after training may take: about as long as a twentieth of the training did."""
    trained = state.history.step * run.config.training.batch_size
    both_flips = 2 if run.spec.averages_flips and not run.spec.is_ensemble else 1
    least = int(np.clip(_LEAST_FIT_POINTS / run.data.grid.size, *_LEAST_FIT_PASSES))
    return min(_MOST_FIT_PASSES, max(least, int(_FIT_PASSES_PER_SAMPLE * trained / both_flips)))


def _fit_on_validation(state: TrainingState, training: Samples, validation: Samples, passes: int) -> None:
    """Give the best weights their calibration or their damping."""
    model = state.ema
    model.load_state_dict(state.best)
    with inference(model.device):
        if model.noise:
            log.info("Calibrating the spread on the validation period.")
            calibrate(model, model.noise, validation, passes)
        if model.noise and any(model.task.channel(name).transform == "skewed" for name in model.task.main_targets):
            calibrate_dry_share(model, [training, validation], passes // 2)
        if model.damping:
            fit_damping(model, model.damping, training, validation, passes)
    state.keep_as_best()


def _reopened(path: Path, manifest: DataManifest) -> DataSet:
    with manifest.staying_at(path):
        return DataSet(path).seen_as(manifest.step, manifest.targets)


def _require_something_learned(state: TrainingState) -> None:
    """A run whose loss exploded is kept only if its best weights beat persistence on some target."""
    message = (
        f"The loss had exploded by step {state.history.step}. Train again with a lower learning_rate under "
        "[training] in a --config file."
    )
    best = state.history.best if state.best else None
    if not best or all(best.rmse[name] >= best.persistence_rmse[name] for name in best.rmse):
        raise DivergedError(message)
    log.warning(f"{message} This run ends here, with the weights of step {best.step}.")
