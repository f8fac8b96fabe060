"""From a data set to a finished run."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import torch

from dco_cli.config import Options
from dco_cli.data.dataset import DataSet
from dco_cli.data.stations.report_tables import Source, Sources, as_list, split_reports
from dco_cli.data.stations.reports import Reports
from dco_cli.data.truth import TruthSource
from dco_cli.data.windows import Windows
from dco_cli.errors import DcoError, listing
from dco_cli.evaluation.truths import data_set_among
from dco_cli.extras import require_extra
from dco_cli.models.parameters import count_parameters
from dco_cli.progress import log
from dco_cli.storage.disk import WriteError
from dco_cli.storage.manifests import RunManifest
from dco_cli.storage.staging import discard, move_into_place
from dco_cli.storage.workspace import Location, Workspace
from dco_cli.times import Duration, Leads, format_duration
from dco_cli.training.checkpoints import CHECKPOINT
from dco_cli.training.defaults import resolve_config
from dco_cli.training.distributed import Processes
from dco_cli.training.finetune import with_parents_network
from dco_cli.training.goal import Request
from dco_cli.training.job import TrainingJob
from dco_cli.training.new_spec import resolve_spec
from dco_cli.training.options import ConfigSource, read_options, with_command_options
from dco_cli.training.resuming import require_unchanged, resumable_name
from dco_cli.training.seen_weather import training_weather
from dco_cli.training.stations import fit_stations, station_spec, training_reports


class _Plan(NamedTuple):
    """A run that is yet to be trained, or to be finished."""

    manifest: RunManifest
    data: DataSet
    truth: DataSet | None
    parent: Path | None = None  # the run to start from
    stations: dict[str, torch.Tensor] | None = None  # the buffers of a new run's station model


def train(
    data: Location | None = None,
    *,
    model: str | None = None,
    lead: Leads | None = None,
    rollout: Duration | None = None,
    ensemble: bool = False,
    name: str | None = None,
    preset: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    device: str = "auto",
    config: ConfigSource | None = None,
    truth: Sources | None = None,
    init: Location | None = None,
    resume: bool = False,
    overwrite: bool = False,
    tensorboard: bool = False,
    workdir: Location | None = None,
) -> Path:
    """Train one operator, keep the weights that validate best, and return the run's folder.

    Args:
        data: A data set's name or folder. Default: the newest.
        model: The operator's name. Default: dco.
        lead: How far ahead to forecast: one lead time or several. Default: one step of the data. With `rollout` it is
            the length of each pass, by default 6 hours where the data's step divides that.
        rollout: The longest lead time that matters, such as "5d". The run predicts every changing input, learns from
            its own rollouts, and is validated out to there.
        ensemble: Make a probabilistic run, which is trained on the fair CRPS and gives calibrated members.
        name: What to call the run. Default: a name made from the data set, the model and the leads.
        preset: "default"; "paper", for the paper's model; or "global", for that with fully connected networks.
        steps: A budget in steps. Default: one that suits the data and the device.
        minutes: A budget in minutes. With `steps`, the first to run out ends the run.
        seed: With a budget in steps, it fixes the result on a CPU. Default: 0.
        device: "auto", "cpu", "cuda" or "cuda:N".
        config: A TOML file, or a mapping of the same form. The other arguments win over it.
        truth: What to learn from beside the data: a finer data set of the same times, or station reports, as CSV or
            NetCDF files or a DataFrame.
        init: A run whose weights to start from.
        resume: Go on with the run called `name`, or else with the newest unfinished one.
        overwrite: Replace a run that has this name.
        tensorboard: Log for TensorBoard too, beside the CSV.
        workdir: The work folder. Default: `DCO_WORKDIR`, or `./dco-work`.
    """
    options = read_options(config)
    options = with_command_options(options, model=model, preset=preset, steps=steps, minutes=minutes, seed=seed)
    request = Request.parse(lead, rollout, ensemble)
    truths = [] if truth is None else as_list(truth)
    if tensorboard:
        require_extra("tensorboard", "--tensorboard")
    processes, space = Processes.join(device), Workspace(workdir)
    if not processes.is_rank_zero:
        return _follow_rank_zero(processes)

    if resume:
        name = resumable_name(space, name)
        is_finished = name not in space.runs.unfinished()
        plan = _stored_plan(space.runs.path(name) if is_finished else space.runs.partial(name), data, truths, space)
        require_unchanged(name, plan.manifest, options, request, bool(truths), init)
        if is_finished:
            log.info(f"The run {name} is already finished.")
            return processes.broadcast(space.runs.path(name))
    else:
        plan = _new_plan(options, data, truths, init, request, space, processes)

    claim = space.runs.claim(name, resume or overwrite) if name else space.runs.claim_free(_default_name(plan.manifest))
    with claim as name:
        _make_way(space, name, resume, overwrite)
        job = TrainingJob(
            name=name,
            folder=space.runs.partial(name),
            manifest=plan.manifest,
            data=plan.data.path,
            truth=plan.truth.path if plan.truth else None,
            parent=plan.parent,
            stations=plan.stations,
            resume=resume,
            tensorboard=space.tensorboard / name if tensorboard else None,
        )
        _carry_out(processes.broadcast(job), processes)
        move_into_place(job.folder, space.runs.path(name))
        (space.runs.path(name) / CHECKPOINT).unlink(missing_ok=True)
    return processes.broadcast(space.runs.path(name))


def _stored_plan(folder: Path, data: Location | None, truths: list[Source], space: Workspace) -> _Plan:
    """A run that was started before, with the very data that it was started on."""
    manifest = RunManifest.load(folder)
    dataset = DataSet.matching(manifest.data, data, space.root, manifest.data_name)
    truth = next((one for one in truths if isinstance(one, str | PathLike)), None)
    finer = DataSet.matching(manifest.truth, truth, space.root, str(manifest.truth_name)) if manifest.truth else None
    return _Plan(manifest, dataset, finer)


def _new_plan(
    options: Options,
    data: Location | None,
    truths: list[Source],
    init: Location | None,
    request: Request,
    space: Workspace,
    processes: Processes,
) -> _Plan:
    dataset = DataSet.find(data, space.root)
    finer, reports = _truth(truths, dataset, request, space)
    parent = None if init is None else space.runs.find(init).resolve()
    manifest = new_manifest(dataset, finer, request, options, parent, processes, reports)
    stations = fit_stations(manifest.spec.task, dataset, reports) if reports else None
    return _Plan(manifest, dataset, finer, parent, stations)


def _truth(
    sources: list[Source], data: DataSet, request: Request, space: Workspace
) -> tuple[DataSet | None, Reports | None]:
    """The finer data set that they name, or the station reports that they hold."""
    finer, files = data_set_among(sources, space)
    tables, fields = split_reports(files, {})
    if fields:
        raise DcoError(
            "To learn from finer fields, make a data set of them with `dco prepare`, and give that as --truth."
        )
    if finer and tables:
        raise DcoError("A run learns from a finer data set or from station reports, and not from both.")
    return finer, training_reports(tables, data, request.goal_on(data).targets) if tables else None


def new_manifest(
    data: DataSet,
    truth: DataSet | None,
    request: Request,
    options: Options,
    parent: Path | None,
    processes: Processes,
    reports: Reports | None = None,
) -> RunManifest:
    """Describe a new run: the user's options become its config, and that its spec."""
    init_periods = []
    if parent:
        earlier = RunManifest.load(parent)
        options = with_parents_network(options, data.manifest, earlier, parent.name)
        init_periods = [*earlier.init_periods, (earlier.data.start, earlier.data.test_from)]
    if holed := data.manifest.with_holes:
        raise DcoError(
            f"'{data.name}' has missing values that come and go in {listing(holed)}, and so can only be a --truth. "
            "To train on it, prepare it with --drop-nan."
        )
    goal = request.goal_on(data)
    seen = data.seen_as(goal.step, goal.targets)
    training, validation = ([seen.windows(split, lead) for lead in goal.leads] for split in ("train", "val"))
    if truth:
        TruthSource.of(truth).require_fit(data, Windows.concatenate(training + validation), to_learn=True)

    truth_manifest = truth.manifest if truth else None
    config = resolve_config(options, data, len(training[0]), truth is not None, processes, goal, parent is not None)
    weather = training_weather(data)
    stations = station_spec(reports, goal.main_targets) if reports else None
    spec = resolve_spec(config, seen.manifest, truth_manifest, goal, weather.ranges, stations)
    return RunManifest(
        data_name=data.name,
        data=seen.manifest,
        truth_name=truth.name if truth else reports and reports.label,
        truth=truth_manifest,
        init=parent.name if parent else None,
        init_periods=init_periods,
        config=config,
        spec=spec,
        training_weather=weather,
        device=processes.device.type,
        parameters=count_parameters(spec),
    )


def _default_name(run: RunManifest) -> str:
    first_and_last_lead = dict.fromkeys(format_duration(run.leads[index]) for index in (0, -1))
    words = [run.data_name, run.config.model.name, run.config.model.preset, *first_and_last_lead]
    words += ["ensemble"] if run.spec.is_ensemble else []
    words += ["stations"] if run.spec.task.stations else []
    return "-".join(word for word in words if word != "default")


def _make_way(space: Workspace, name: str, resume: bool, overwrite: bool) -> None:
    """With the name claimed: refuse what would lose an unfinished run, and clear what a replaced run leaves."""
    is_started = space.runs.partial(name).exists()
    if resume and not is_started:
        raise DcoError(f"Another command has just finished the run '{name}'.")
    if is_started and not (resume or overwrite):
        raise DcoError(f"The run '{name}' was started before. Go on with --resume, or start again with --overwrite.")
    if not resume and (space.tensorboard / name).exists():
        discard(space.tensorboard / name)


def _follow_rank_zero(processes: Processes) -> Path:
    """Rank 0 sends the job, unless the run is finished already, and then the finished run's folder."""
    while isinstance(message := processes.broadcast(Path()), TrainingJob):
        _carry_out(message, processes)
    return message


def _carry_out(job: TrainingJob, processes: Processes) -> None:
    device = processes.device
    try:
        with torch.cuda.device(device if device.type == "cuda" else -1):
            job.carry_out(processes)
    except (KeyboardInterrupt, OSError, WriteError):
        if (job.folder / CHECKPOINT).exists():
            log.warning(f"Stopped, with a checkpoint from which {job.name} can be resumed.")
        raise
    except torch.OutOfMemoryError:
        raise DcoError(f"{device} ran out of memory. Lower batch_size or width in a --config file.") from None
