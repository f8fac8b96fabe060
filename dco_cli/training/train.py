"""From a data set to a finished run."""

import math
import shutil
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dco_cli.config import Settings, checked, merged, read_settings
from dco_cli.data.dataset import DataSet
from dco_cli.data.truth import truth_positions
from dco_cli.devices import choose_device
from dco_cli.disk import move_into_place, require_room, staged
from dco_cli.emd import SIFTS
from dco_cli.errors import DcoError
from dco_cli.manifests import RunManifest
from dco_cli.models.forecaster import Forecaster, Task, count_parameters
from dco_cli.progress import log
from dco_cli.runs import EXAMPLE_INPUT, LOG, WEIGHTS
from dco_cli.times import format_duration, parse_duration
from dco_cli.training.checkpoints import CHECKPOINT, TrainingState, save_tensors
from dco_cli.training.loop import fit
from dco_cli.training.resuming import require_unchanged, resumable_name
from dco_cli.training.samples import Samples
from dco_cli.training.settings import complete
from dco_cli.workspace import Location, Workspace

_VALIDATION_POINTS = 300_000


def train(
    data: Location | None = None,
    *,
    model: str | None = None,
    lead: str | timedelta | None = None,
    name: str | None = None,
    preset: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    device: str = "auto",
    config: Location | Mapping[str, Mapping[str, Any]] | None = None,
    truth: Location | None = None,
    resume: bool = False,
    overwrite: bool = False,
    workdir: Location | None = None,
) -> Path:
    """Fit one operator, and return the run's folder. The arguments are the options of `dco train`.

    `config` is a TOML file or a mapping of the same form. The named arguments win over it.
    """
    options: Settings = {
        "model": {"name": model and model.lower(), "preset": preset and preset.lower()},
        "training": {"steps": steps, "minutes": minutes, "seed": seed},
    }
    given = {section: {k: v for k, v in held.items() if v is not None} for section, held in options.items()}
    from_file = read_settings(config)
    if steps or minutes:
        from_file["training"] = from_file.get("training", {}) | {"steps": None, "minutes": None}
    chosen = merged(from_file, given)
    checked(chosen, "The command")
    duration = None if lead is None else parse_duration(lead)
    hardware, space = choose_device(device), Workspace(workdir)
    if resume:
        name = resumable_name(space, name)
        finished = name not in space.runs.unfinished()
        manifest = RunManifest.load(space.runs.path(name) if finished else space.runs.partial(name))
        dataset = DataSet.matching(manifest.data, data, workdir, manifest.data_name)
        fine = DataSet.matching(manifest.truth, truth, workdir, str(manifest.truth_name)) if manifest.truth else None
        require_unchanged(name, manifest, chosen, duration, truth)
        if finished:
            log.info(f"The run {name} is already finished.")
            return space.runs.path(name)
    else:
        dataset = DataSet.find(data, workdir)
        fine = None if truth is None else DataSet.find(truth, workdir)
        manifest = _new_manifest(dataset, fine, duration or dataset.manifest.step, chosen, hardware)
        settings = manifest.config.model
        stem = [dataset.name, settings.name, settings.preset, format_duration(manifest.lead)]
        name = name or space.runs.free_name("-".join(w for w in stem if w != "default"), resumable=True)

    with space.runs.claim(name) as folder, torch.random.fork_rng([hardware] if hardware.type == "cuda" else []):
        if not resume and not overwrite:
            space.runs.require_free(name)
            if folder.exists():
                raise DcoError(
                    f"The run '{name}' was started before. Go on with --resume, or start again with --overwrite."
                )
        try:
            _run(name, folder, manifest, dataset, fine, hardware, resume)
        except KeyboardInterrupt:
            if (folder / CHECKPOINT).exists():
                log.warning(f"Stopped, with a checkpoint from which {name} can be resumed.")
            raise
        except torch.OutOfMemoryError:
            raise DcoError(f"{hardware} ran out of memory. Lower batch_size or width in a --config file.") from None
        move_into_place(folder, space.runs.path(name))
        (space.runs.path(name) / CHECKPOINT).unlink(missing_ok=True)
    return space.runs.path(name)


def _new_manifest(
    data: DataSet, truth: DataSet | None, lead: timedelta, chosen: Settings, device: torch.device
) -> RunManifest:
    training, validation = data.windows("train", lead), data.windows("val", lead)
    if truth and not truth.grid.covers(data.grid):
        raise DcoError(f"To learn from it, the truth ({truth.grid}) must cover the data set's grid ({data.grid}).")
    if truth:
        truth_positions(data, truth, np.concatenate([training, validation]))
    manifest = RunManifest(
        data_name=data.name,
        data=data.manifest,
        truth_name=truth.name if truth else None,
        truth=truth.manifest if truth else None,
        lead=lead,
        config=complete(chosen, data, len(training), truth is not None, device),
        sifts=SIFTS,
        device=device.type,
    )
    parameters = count_parameters(manifest)
    return manifest.model_copy(update={"parameters": parameters})


def _run(
    name: str,
    folder: Path,
    manifest: RunManifest,
    data: DataSet,
    truth: DataSet | None,
    device: torch.device,
    resume: bool,
) -> None:
    config, task = manifest.config, Task.of(manifest)
    training = Samples(data, truth, "train", manifest.lead, config.model.imfs)
    # Validation, twenty times over, must not eat a short budget.
    affordable = 16 * (config.training.minutes or math.inf), (config.training.steps or math.inf) / 10
    most = max(32, int(min(_VALIDATION_POINTS / training.grid.size, *affordable)))
    validation = Samples(data, truth, "val", manifest.lead, config.model.imfs, most)
    # Two checkpoints at once, each of the weights, their average, its best, and Adam's two moments.
    require_room(folder, 2 * 5 * 4 * manifest.parameters, "Checkpointing this model")
    torch.manual_seed(config.training.seed)
    model = Forecaster(config.model, task)
    windows = training.whole_windows(256, config.training.batch_size)
    model.calibrate(manifest, data.read(task.static), (truth or data).read(task.truth_static), windows)
    state = TrainingState(model.to(device), config.training)
    if not resume:
        shutil.rmtree(folder, ignore_errors=True)
        with staged(folder) as aside:
            aside.mkdir()
            manifest.save(aside)
    elif (folder / CHECKPOINT).exists():
        state.load(folder)
    else:
        log.warning(f"{name} was stopped before its first checkpoint, so it starts again.")
    budget = [f"{config.training.steps} steps"] if config.training.steps else []
    budget += [f"{config.training.minutes:g} minutes"] if config.training.minutes else []
    log.info(
        f"Training {name} on {device}{f', from step {state.history.step}' if resume else ''}: "
        f"{manifest.parameters:,} parameters, {config.model.imfs} IMFs, {len(training)} windows, "
        f"for {' or '.join(budget)}."
    )
    if model.operator.notice:
        log.warning(model.operator.notice)
    fit(state, config.training, training, validation, folder)

    history = state.history
    save_tensors(state.best, folder / WEIGHTS)
    history.write_csv(folder / LOG)
    example = data.to_xarray()[list(task.changing)].isel(time=validation.windows[-1, :2])
    example.drop_encoding().to_netcdf(folder / EXAMPLE_INPUT, engine="netcdf4")
    ending = {"steps_done": history.step, "seconds": history.seconds, "best": history.best}
    manifest.model_copy(update=ending).save(folder)
