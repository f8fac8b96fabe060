"""From a data set to a finished run."""

from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dco_cli.config import Settings, checked, merged
from dco_cli.data.dataset import DataSet
from dco_cli.data.truth import Truth
from dco_cli.emd import SIFTS
from dco_cli.errors import DcoError
from dco_cli.extras import require_extra
from dco_cli.models.forecaster import count_parameters
from dco_cli.progress import log
from dco_cli.storage.disk import WriteError
from dco_cli.storage.manifests import RunManifest
from dco_cli.storage.staging import discard, move_into_place
from dco_cli.storage.workspace import Location, Workspace
from dco_cli.times import Leads, format_duration, parse_leads
from dco_cli.training.channels import model_spec, training_weather
from dco_cli.training.checkpoints import CHECKPOINT
from dco_cli.training.inheritance import inherited_settings
from dco_cli.training.job import Job
from dco_cli.training.options import read_settings
from dco_cli.training.resuming import require_unchanged, resumable_name
from dco_cli.training.settings import complete
from dco_cli.training.team import Team


def train(
    data: Location | None = None,
    *,
    model: str | None = None,
    lead: Leads | None = None,
    name: str | None = None,
    preset: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    device: str = "auto",
    config: Location | Mapping[str, Mapping[str, Any]] | None = None,
    truth: Location | None = None,
    init: Location | None = None,
    resume: bool = False,
    overwrite: bool = False,
    tensorboard: bool = False,
    workdir: Location | None = None,
) -> Path:
    """Fit one operator, and return the run's folder. The arguments are the options of `dco train`.

    `config` is a TOML file or a mapping of the same form. The named arguments win over it.
    """
    options: Settings = {
        "model": {"name": model, "preset": preset},
        "training": {"steps": steps, "minutes": minutes, "seed": seed},
    }
    given = {section: {k: v for k, v in held.items() if v is not None} for section, held in options.items()}
    from_file = read_settings(config)
    if steps or minutes:
        from_file["training"] = from_file.get("training", {}) | {"steps": None, "minutes": None}
    chosen = merged(checked(merged(from_file, given), "The command").model_dump(exclude_unset=True))
    leads = None if lead is None else parse_leads(lead)
    if tensorboard:
        require_extra("tensorboard", "--tensorboard")
    team, space, parent = Team.join(device), Workspace(workdir), None
    if not team.is_leader:
        return _follow(team)
    if resume:
        name = resumable_name(space, name)
        finished = name not in space.runs.unfinished()
        manifest = RunManifest.load(space.runs.path(name) if finished else space.runs.partial(name))
        dataset = DataSet.matching(manifest.data, data, workdir, manifest.data_name)
        fine = DataSet.matching(manifest.truth, truth, workdir, str(manifest.truth_name)) if manifest.truth else None
        require_unchanged(name, manifest, chosen, leads, truth, init)
        if finished:
            log.info(f"The run {name} is already finished.")
            return team.from_leader(space.runs.path(name))
    else:
        dataset = DataSet.find(data, workdir)
        fine = None if truth is None else DataSet.find(truth, workdir)
        if init is not None:
            parent = space.runs.find(init).resolve()
            chosen = inherited_settings(RunManifest.load(parent), parent.name, chosen)
        manifest = new_manifest(dataset, fine, leads or [dataset.manifest.step], chosen, parent, team)

    claim = space.runs.claim(name, resume or overwrite) if name else space.runs.claim_free(_stem(manifest))
    with claim as name:
        folder, board = space.runs.partial(name), space.tensorboard / name if tensorboard else None
        if resume and not folder.exists():
            raise DcoError(f"Another command has just finished the run '{name}'.")
        if folder.exists() and not (resume or overwrite):
            raise DcoError(
                f"The run '{name}' was started before. Go on with --resume, or start again with --overwrite."
            )
        if not resume and (space.tensorboard / name).exists():
            discard(space.tensorboard / name)  # the curves of a run that this one replaces
        job = Job(name, folder, manifest, dataset.path, fine.path if fine else None, parent, resume, board)
        _work(team.from_leader(job), team)
        move_into_place(folder, space.runs.path(name))
        (space.runs.path(name) / CHECKPOINT).unlink(missing_ok=True)
    return team.from_leader(space.runs.path(name))


def _follow(team: Team) -> Path:
    """The leader sends the job, unless it is done already, and then the finished run's folder."""
    while isinstance(order := team.from_leader(Path()), Job):
        _work(order, team)
    return order


def _work(job: Job, team: Team) -> None:
    try:
        with torch.cuda.device(team.device if team.device.type == "cuda" else -1):
            job.carry_out(team)
    except (KeyboardInterrupt, OSError, WriteError):
        if (job.folder / CHECKPOINT).exists():
            log.warning(f"Stopped, with a checkpoint from which {job.name} can be resumed.")
        raise
    except torch.OutOfMemoryError:
        raise DcoError(f"{team.device} ran out of memory. Lower batch_size or width in a --config file.") from None


def _stem(run: RunManifest) -> str:
    ends = dict.fromkeys(format_duration(run.leads[index]) for index in (0, -1))
    words = [run.data_name, run.config.model.name, run.config.model.preset, *ends]
    return "-".join(word for word in words if word != "default")


def new_manifest(
    data: DataSet, truth: DataSet | None, leads: list[timedelta], chosen: Settings, parent: Path | None, team: Team
) -> RunManifest:
    training, validation = ([data.windows(split, lead) for lead in leads] for split in ("train", "val"))
    if truth:
        Truth.of(truth).require_fit(data, np.concatenate(training + validation), to_learn=True)
    earlier = RunManifest.load(parent) if parent else None
    config = complete(chosen, data, len(training[0]), truth is not None, team)
    weather = training_weather(data)
    manifest = RunManifest(
        data_name=data.name,
        data=data.manifest,
        truth_name=truth.name if truth else None,
        truth=truth.manifest if truth else None,
        leads=leads,
        init=parent.name if parent else None,
        init_periods=[*earlier.init_periods, (earlier.data.start, earlier.data.test_from)] if earlier else [],
        config=config,
        spec=model_spec(data.manifest.changing, data.manifest.static, weather.ranges),
        training_weather=weather,
        sifts=SIFTS,
        device=team.device.type,
    )
    parameters = count_parameters(manifest)
    return manifest.model_copy(update={"parameters": parameters})
