"""Carrying out a study: each model's search, its runs, and longer runs for those that have not converged."""

import gc
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dco_cli.config import ModelOptions, Options, TrainingOptions
from dco_cli.devices import choose_device
from dco_cli.errors import DcoError
from dco_cli.progress import log
from dco_cli.runs import Run
from dco_cli.storage.manifests import RunManifest
from dco_cli.storage.staging import discard
from dco_cli.storage.workspace import Workspace
from dco_cli.study.plan import Experiment, Variant, distance_from_focus
from dco_cli.study.results import Result, squared_errors
from dco_cli.study.search import (
    RATE_FACTOR,
    TRIAL_SHARE,
    TRIALS,
    Settings,
    Tuning,
    best_tuning,
    next_tuning,
    searched_settings,
)
from dco_cli.study.study import Study
from dco_cli.training.defaults import resolve_config
from dco_cli.training.distributed import Processes
from dco_cli.training.job import DivergedError
from dco_cli.training.train import train

_FAILURES = (DcoError, MemoryError, RuntimeError)
_LONGER, _LEAST_LONGER = 2, 1.5  # factors on the time of a run that is trained again


def carry_out(study: Study) -> None:
    """Train and score all that remains. A run that fails goes into the study's `failures`, and the others go on."""
    # The baselines come first: they are quick, and show at once if the data cannot serve.
    for part in study.parts:
        for lead in part.leads:
            study.baselines(part.scale, lead)
    while True:
        remaining = study.remaining()
        for index, experiment in enumerate(remaining, 1):
            log.info(f"Run {index} of {len(remaining)}")
            try:
                _run(study, experiment)
            except _FAILURES as error:
                study.failures[experiment.name] = str(error) or type(error).__name__
                log.warning(f"{experiment.name} failed: {study.failures[experiment.name]}")
            gc.collect()
        if study.failures or not _give_more_time(study):
            return


def _give_more_time(study: Study) -> bool:
    """Share the spare time among the runs that have not converged, and those that take the same steps."""
    minutes = {}
    for pacesetter, followers in study.followers.items():
        results = [study.results.get(one.name) or Result() for one in followers]
        if not all(result.is_settled for result in results):
            minutes[pacesetter] = results[0].minutes or study.run_minutes
    if not minutes:
        return False
    affordable = study.spare_minutes / sum(each * len(study.followers[one]) for one, each in minutes.items())
    if affordable < _LEAST_LONGER:
        return False
    # The last round takes all that is left.
    factor = _LONGER if affordable >= _LONGER + _LONGER**2 else affordable
    log.info(f"{len(minutes)} model(s) have not converged, and are trained again for {factor:.1f} times as long.")
    for pacesetter, each in minutes.items():
        study.results.put(f"longer-{pacesetter.name}", Result(minutes=factor * each))
    return True


def _run(study: Study, experiment: Experiment) -> None:
    """Train it, or go on with it, and store its scores."""
    name, lead = experiment.name, experiment.lead
    earlier = study.results.get(name)
    train_with = partial(_train, study, name, experiment, is_retraining=earlier is not None)
    try:
        run = train_with(lambda: _settings(study, experiment))
    except DivergedError:
        # A short trial can favour a rate that a whole run cannot bear. The pacesetter's followers take the lower one.
        slower = _settings(study, experiment)
        slower["training"]["learning_rate"] /= RATE_FACTOR
        run = train_with(lambda: slower)

    result = Result.of(run)
    paced = study.results.get(experiment.pacesetter.name) or Result()
    result.minutes = study.longer_minutes(experiment) or run.manifest.config.training.minutes or paced.minutes
    result.spent_minutes = result.minutes + (earlier.spent_minutes or study.run_minutes if earlier else 0)
    for scale in study.experiments[experiment]:
        result.squares[scale] = squared_errors(study.verification(scale, lead).score_run(run, [lead]))
    study.results.put(name, result)


def _settings(study: Study, experiment: Experiment) -> Settings:
    """Its pacesetter's, if that is done, and otherwise those that the search chose."""
    pacesetter = experiment.pacesetter
    if pacesetter != experiment and study.results.get(pacesetter.name):
        manifest = RunManifest.load(Workspace(study.folder).runs.path(pacesetter.name))
        settings = searched_settings(manifest.config)
        settings["training"]["steps"] = manifest.steps_done
        if pacesetter.variant == experiment.variant:
            settings["model"] = manifest.config.model.model_dump()
        return settings

    best = _best_trial(study, experiment.variant.parent)
    # A model that converged within its trial leaves the rest of its share to the others.
    minutes = study.run_minutes * (_LONGER * TRIAL_SHARE if best.is_settled else 1)
    return _tuned(study, experiment, best.tuning, study.longer_minutes(experiment) or minutes)


def _tuned(study: Study, experiment: Experiment, tuning: Tuning, minutes: float) -> Settings:
    """The model's defaults for so many minutes, changed by `tuning`."""
    data = study.inputs(experiment.on_coarse)
    options = Options(model=ModelOptions(**experiment.variant.settings), training=TrainingOptions(minutes=minutes))
    windows, processes = len(data.windows("train", experiment.lead)), Processes(choose_device(study.device))
    settings = tuning.applied_to(resolve_config(options, data, windows, experiment.on_truth, processes))
    settings["training"]["minutes"] = minutes
    return settings


def _best_trial(study: Study, variant: Variant) -> Result:
    """Of the variant's search, which is first finished."""
    experiment = min(
        (one for one in study.experiments if one.variant.parent == variant),
        key=lambda one: (one.on_truth, one.on_coarse, distance_from_focus(one.lead)),
    )
    trials: list[Result] = []
    for number in range(TRIALS):
        name = f"search-{variant.key}-{number}"
        if not (trial := study.results.get(name)):
            log.info(f"Trial {number + 1} of {TRIALS} for {variant.key}")
            tuning = next_tuning([(one.tuning, one.loss) for one in trials])
            trial = _trial(study, name, replace(experiment, variant=variant, seed=0), tuning)
            study.results.put(name, trial)
        trials.append(trial)
    best = best_tuning([(one.tuning, one.loss) for one in trials])
    return next(trial for trial in trials if trial.tuning == best)


def _trial(study: Study, name: str, experiment: Experiment, tuning: Tuning) -> Result:
    """One that diverges, or is too large for the memory, has lost."""
    minutes = TRIAL_SHARE * study.run_minutes
    try:
        run = _train(study, name, experiment, lambda: _tuned(study, experiment, tuning, minutes))
    except _FAILURES as error:
        log.info(f"{name} is given up. {error}")
        return Result(tuning=tuning)
    result = Result.of(run).model_copy(update={"tuning": tuning})
    discard(run.path)
    return result


def _train(
    study: Study, name: str, experiment: Experiment, settings: Callable[[], Settings], is_retraining: bool = False
) -> Run:
    """Start a run with `settings`, or go on with it. One that diverges is removed, and raises a `DivergedError`."""
    folders = Workspace(study.folder).runs
    resume = name in folders.unfinished() or (folders.path(name).exists() and not is_retraining)
    config = None if resume else settings()
    if config:
        config = config | {"model": experiment.variant.settings | config["model"]}
    try:
        path = train(
            study.inputs(experiment.on_coarse).path,
            lead=experiment.lead,
            name=name,
            seed=experiment.seed,
            device=study.device,
            config=config,
            truth=study.truths.open("medium", study.folder).path if experiment.on_truth else None,
            resume=resume,
            overwrite=not resume,
            workdir=study.folder,
        )
    except DivergedError:
        discard(folders.partial(name))
        raise
    run = Run(path, study.device)
    if run.manifest.diverged:
        discard(path)
        raise DivergedError(f"The loss of {name} exploded.")
    return run
