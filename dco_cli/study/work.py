"""Carrying out a study: each model's search, its runs, and longer runs for those that have not converged."""

import gc
import math
from collections.abc import Callable
from functools import partial

from dco_cli.config import ModelOptions, Options, TrainingOptions
from dco_cli.devices import choose_device
from dco_cli.errors import DcoError
from dco_cli.progress import log
from dco_cli.runs import Run
from dco_cli.storage.manifests import RunManifest
from dco_cli.storage.staging import discard, move_into_place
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
from dco_cli.training.validation import least_validation_windows

_FAILURES = (DcoError, MemoryError, RuntimeError)
_LONGER, _LEAST_LONGER = 2, 1.5  # factors on the time of a run that is trained again
_VALIDATION_POINTS = 2**16  # a small grid affords more windows, and needs them


def carry_out(study: Study) -> None:
    """Train and score all that remains. A run that fails goes into the study's `failures`, and the others go on."""
    # The baselines come first: they are quick, and show at once if the data cannot serve.
    for part in study.parts:
        for lead in part.leads:
            study.baselines(part.scale, lead)
    while True:
        remaining = study.remaining()
        for index, experiment in enumerate(remaining, 1):
            # A follower that went on alone would not have its pacesetter's steps.
            if {experiment.name, experiment.pacesetter.name} & set(study.failures):
                continue
            log.info(f"Run {index} of {len(remaining)}")
            try:
                _run(study, experiment)
            except _FAILURES as error:
                study.failures[experiment.name] = str(error) or type(error).__name__
                log.warning(f"{experiment.name} failed: {study.failures[experiment.name]}")
            gc.collect()
        if not _give_more_time(study):
            return


def _give_more_time(study: Study) -> bool:
    """Share the spare time among the runs that have not converged, and those that take the same steps."""
    minutes = {}
    for pacesetter, followers in study.followers.items():
        results = [study.results.get(one.name) or Result() for one in followers]
        has_failed = any(one.name in study.failures for one in followers)
        if not (has_failed or all(result.is_settled for result in results)):
            minutes[pacesetter] = results[0].minutes or study.run_minutes
    if not minutes:
        return False

    # One that was cut short after its trial, in error, gets its full share first.
    longer = {
        pacesetter: study.run_minutes
        for pacesetter, each in minutes.items()
        if each < study.run_minutes / _LEAST_LONGER
    }
    if not longer:
        once_more = sum(each * len(study.followers[pacesetter]) for pacesetter, each in minutes.items())
        affordable = study.spare_minutes / once_more
        if affordable < _LEAST_LONGER:
            wanted = study.minutes - study.spare_minutes + _LONGER * once_more
            study.notes.append(
                f"Some runs have not converged. To train them twice as long, resume with --minutes {math.ceil(wanted)}."
            )
            log.info(study.notes[-1])
            return False
        factor = _LONGER if affordable >= _LONGER + _LONGER**2 else affordable  # the last round takes all that is left
        longer = {pacesetter: factor * each for pacesetter, each in minutes.items()}
    log.info(f"{len(longer)} model(s) have not converged, and are trained again for longer.")
    for pacesetter, each in longer.items():
        study.give_longer(pacesetter, each)
    return True


def _run(study: Study, experiment: Experiment) -> None:
    """Train it, or go on with it, and store its scores. A shorter run that it replaces is kept until then."""
    name, lead = experiment.name, experiment.lead
    earlier = study.results.get(name)
    train_with = partial(_train, study, f"{name}-longer" if earlier else name, experiment)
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
    result.spent_minutes = result.minutes
    for scale in study.experiments[experiment]:
        result.squares[scale] = squared_errors(study.verification(scale, lead).score_run(run, [lead]))
    if earlier:
        result.spent_minutes += earlier.spent_minutes or study.run_minutes
        move_into_place(run.path, run.path.with_name(name))
    study.results.put(name, result)


def _settings(study: Study, experiment: Experiment) -> Settings:
    """Its pacesetter's or, if it is one, those that the search chose."""
    variant = experiment.variant
    if experiment != experiment.pacesetter:
        manifest = RunManifest.load(Workspace(study.folder).runs.path(experiment.pacesetter.name))
        settings = searched_settings(manifest.config)
        settings["training"]["steps"] = manifest.steps_done
        if variant == experiment.pacesetter.variant or variant.has_parents_slots:
            settings["model"] = manifest.config.model.model_dump() | variant.settings
        return settings

    # What suits one kind of network says nothing of the other.
    best = Result() if variant.ablation else _best_trial(study, variant)
    # A run that converged within its own trial leaves the rest of its share to the others.
    is_quick = best.is_settled and experiment == _tried_on(study, variant)
    minutes = study.run_minutes * (_LONGER * TRIAL_SHARE if is_quick else 1)
    return _tuned(study, experiment, best.tuning, study.longer_minutes(experiment) or minutes)


def _tuned(study: Study, experiment: Experiment, tuning: Tuning, minutes: float) -> Settings:
    """The model's defaults for so many minutes, changed by `tuning`."""
    data = study.inputs(experiment.on_coarse)
    options = Options(model=ModelOptions(**experiment.variant.settings), training=TrainingOptions(minutes=minutes))
    windows, processes = len(data.windows("train", experiment.lead)), Processes(choose_device(study.device))
    settings = tuning.applied_to(resolve_config(options, data, windows, experiment.on_truth, processes))
    settings["training"]["minutes"] = minutes
    return settings


def _tried_on(study: Study, variant: Variant) -> Experiment:
    """The run that the variant's trials are short forms of."""
    runs = (one for one in study.followers if one.variant == variant)
    return min(runs, key=lambda one: (one.on_truth, one.on_coarse, distance_from_focus(one.lead)))


def _best_trial(study: Study, variant: Variant) -> Result:
    """Of the variant's search, which is first finished."""
    trials: list[Result] = []
    for number in range(TRIALS):
        name = variant.trial_name(number)
        if not (trial := study.results.get(name)):
            log.info(f"Trial {number + 1} of {TRIALS} for {variant.key}")
            tuning = next_tuning([(one.tuning, one.loss) for one in trials])
            trial = _trial(study, name, _tried_on(study, variant), tuning)
            study.results.put(name, trial)
        trials.append(trial)
    best = best_tuning([(one.tuning, one.loss) for one in trials])
    return next(trial for trial in trials if trial.tuning == best)


def _trial(study: Study, name: str, experiment: Experiment, tuning: Tuning) -> Result:
    """One that diverges has lost, and so has a wider one that fails, as it may be too large for the memory."""
    minutes = TRIAL_SHARE * study.run_minutes
    try:
        run = _train(study, name, experiment, lambda: _tuned(study, experiment, tuning, minutes))
    except _FAILURES as error:
        if tuning.width <= 1 and not isinstance(error, DivergedError):
            raise
        log.info(f"{name} is given up. {error}")
        discard(Workspace(study.folder).runs.partial(name))
        return Result(tuning=tuning)
    result = Result.of(run).model_copy(update={"tuning": tuning})
    discard(run.path)
    return result


def _train(study: Study, name: str, experiment: Experiment, settings: Callable[[], Settings]) -> Run:
    """Start a run with `settings`, or go on with it. One that diverges is removed, and raises a `DivergedError`."""
    folders = Workspace(study.folder).runs
    resume = name in folders.unfinished() or folders.path(name).exists()
    truth = study.truths.open("medium", study.folder) if experiment.on_truth else None
    config = None if resume else settings()
    if config:
        config["model"] = experiment.variant.settings | config["model"]
        # The same windows whatever the budget, so that losses and learning curves compare.
        points = (truth or study.data).grid.size
        config["training"]["validation_windows"] = max(least_validation_windows(points), _VALIDATION_POINTS // points)
    try:
        path = train(
            study.inputs(experiment.on_coarse).path,
            lead=experiment.lead,
            name=name,
            seed=experiment.seed,
            device=study.device,
            config=config,
            truth=truth.path if truth else None,
            resume=resume,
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
