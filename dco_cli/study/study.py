"""A study under way: it trains and scores whatever its parts still lack."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path

from dco_cli.config import Config, ModelOptions, Options
from dco_cli.data.dataset import DataSet
from dco_cli.devices import choose_device
from dco_cli.errors import DcoError
from dco_cli.evaluation.scoring import Tally
from dco_cli.evaluation.verification import Verification
from dco_cli.progress import log
from dco_cli.runs import Run
from dco_cli.storage.staging import discard
from dco_cli.storage.workspace import Workspace
from dco_cli.study.plan import RATE_FACTOR, TRIAL_SHARE, TRIALS, Experiment, Part, Scale, Variant, focus, next_rate
from dco_cli.study.results import Result, Results
from dco_cli.study.truths import Truths
from dco_cli.times import format_duration
from dco_cli.training.defaults import resolve_config
from dco_cli.training.distributed import Processes
from dco_cli.training.job import DivergedError
from dco_cli.training.train import train

_SIZED_KEYS = ("width", "depth", "dropout")


@dataclass
class Study:
    """The runs that some parts need, and their results. Its folder is the work folder of those runs."""

    folder: Path
    data: DataSet
    truths: Truths
    parts: list[Part]
    seeds: int
    minutes: float  # of training, for all runs together
    device: str
    notes: list[str] = field(default_factory=list)  # for the plan and the report
    failures: dict[str, str] = field(default_factory=dict)  # the cause, by the run's name
    _verifications: dict[tuple[Scale, timedelta], Verification] = field(default_factory=dict)

    @cached_property
    def results(self) -> Results:
        """What is finished, from this attempt and from earlier ones."""
        return Results(self.folder)

    @cached_property
    def experiments(self) -> dict[Experiment, list[Scale]]:
        """Each run once, however many parts use it, with the scales that it is scored on. Ablations come last."""
        scales: dict[Experiment, list[Scale]] = {}
        for part in self.parts:
            for experiment in part.experiments(self.seeds):
                if part.scale not in scales.setdefault(experiment, []):
                    scales[experiment].append(part.scale)
        in_order = sorted(scales, key=lambda experiment: bool(experiment.variant.ablation))
        return {experiment: scales[experiment] for experiment in in_order}

    @cached_property
    def trials(self) -> dict[str, Variant]:
        """The short runs that choose learning rates, by name."""
        parents = dict.fromkeys(experiment.variant.parent for experiment in self.experiments)
        return {f"trial-{variant.key}-{number}": variant for variant in parents for number in range(TRIALS)}

    @property
    def run_minutes(self) -> float:
        """The training time of each whole run."""
        return self.minutes / (len(self.experiments) + TRIAL_SHARE * len(self.trials))

    def remaining(self) -> tuple[list[str], list[Experiment]]:
        """The trials and the experiments that have no result yet."""
        return (
            [name for name in self.trials if not self.results.get(name)],
            [experiment for experiment in self.experiments if not self.results.get(experiment.name)],
        )

    def verification(self, scale: Scale, lead: timedelta) -> Verification:
        """What scores the test period at this lead, against the truth of this scale."""
        if (scale, lead) not in self._verifications:
            truth = self.truths.open(scale, self.folder)
            self._verifications[scale, lead] = Verification.of_period(self.data, truth, "test", [lead])
        return self._verifications[scale, lead]

    def baselines(self, scale: Scale, lead: timedelta) -> Result:
        """The scores of the simple baselines, which are worked out once."""
        name = f"baselines-{scale}-{format_duration(lead)}"
        if not (result := self.results.get(name)):
            result = Result(squares={scale: _squared_errors(self.verification(scale, lead).score_baselines())})
            self.results.put(name, result)
        return result

    def run_of(self, experiment: Experiment) -> Run:
        """Load a finished experiment's run."""
        return Run.find(experiment.name, self.folder, self.device)

    def work(self) -> None:
        """Train and score all that remains. The runs that fail go into `failures`."""
        # The baselines come first: they are quick, and show at once if the data cannot serve.
        for part in self.parts:
            for lead in part.leads:
                self.baselines(part.scale, lead)
        trials, experiments = self.remaining()
        for index, name in enumerate(trials, 1):
            log.info(f"Learning-rate trial {index} of {len(trials)}")
            with self._recording_failure(name):
                self._try_rate(name)
        for index, experiment in enumerate(experiments, 1):
            log.info(f"Run {index} of {len(experiments)}")
            with self._recording_failure(experiment.name):
                self._run(experiment)

    @contextmanager
    def _recording_failure(self, name: str) -> Iterator[None]:
        """A run that fails is reported, and tried again next time. The others go on."""
        try:
            yield
        except (DcoError, MemoryError, RuntimeError) as error:
            self.failures[name] = str(error) or type(error).__name__
            log.warning(f"{name} failed: {self.failures[name]}")
        gc.collect()

    def _train(self, name: str, experiment: Experiment, budget: dict[str, float], learning_rate: float) -> Run:
        """Start or resume a run. One that diverges is removed, and raises a `DivergedError`."""
        folders = Workspace(self.folder).runs
        resume = name in folders.unfinished() or folders.path(name).exists()
        # Trials and ablations have other budgets than the run that they stand for, and must have its size all the same.
        usual, settings = self._usual_config(experiment.variant.parent), experiment.variant.settings
        sizes = {key: value for key, value in usual.model.operator_settings.items() if key in _SIZED_KEYS}
        training = {"learning_rate": learning_rate, "batch_size": usual.training.batch_size}
        config = {"model": sizes | settings, "training": budget | training}
        try:
            path = train(
                self.data.path,
                lead=experiment.lead,
                name=name,
                seed=experiment.seed,
                device=self.device,
                config=None if resume else config,
                truth=self.truths.open("medium", self.folder).path if experiment.on_truth else None,
                resume=resume,
                workdir=self.folder,
            )
        except DivergedError:
            discard(folders.partial(name))
            raise
        run = Run(path, self.device)
        if run.manifest.diverged:
            discard(path)
            raise DivergedError(f"The loss of {name} exploded.")
        return run

    def _trial_losses(self, variant: Variant) -> dict[float, float]:
        """The validation loss at each learning rate that has been tried for the variant's parent."""
        tried = (self.results.get(name) for name, parent in self.trials.items() if parent == variant.parent)
        return {result.learning_rate: result.loss for result in tried if result}

    def _usual_config(self, variant: Variant) -> Config:
        """That of the default budget."""
        options, windows = Options(model=ModelOptions(**variant.settings)), self.data.period("train").stop
        return resolve_config(options, self.data, windows, False, Processes(choose_device(self.device)))

    def _default_rate(self, variant: Variant) -> float:
        return self._usual_config(variant).training.learning_rate

    def _try_rate(self, name: str) -> None:
        variant = self.trials[name]
        lead = focus([lead for part in self.parts for lead in part.leads])
        experiment = Experiment(variant, lead, on_truth=False, seed=0)
        rate = next_rate(self._default_rate(variant), self._trial_losses(variant))
        try:
            run = self._train(name, experiment, {"minutes": TRIAL_SHARE * self.run_minutes}, rate)
        except DivergedError:
            self.results.put(name, Result(learning_rate=rate))
            return
        self.results.put(name, Result.of(run))
        discard(run.path)

    def _chosen_rate(self, variant: Variant) -> float:
        """The rate of the best trial. It is stored, so that a trial that succeeds only later cannot change it."""
        name = f"rate-{variant.parent.key}"
        if not (chosen := self.results.get(name)):
            losses = self._trial_losses(variant)
            best_rate = min(losses, key=losses.__getitem__) if losses else self._default_rate(variant)
            chosen = Result(learning_rate=best_rate)
            self.results.put(name, chosen)
        return chosen.learning_rate

    def _run(self, experiment: Experiment) -> None:
        # An ablation takes the steps of the whole model, so that a part is judged by its use and not its cost.
        whole = self.results.get(replace(experiment, variant=experiment.variant.parent).name)
        budget: dict[str, float] = {"steps": whole.steps} if whole else {"minutes": self.run_minutes}
        rate = whole.learning_rate if whole else self._chosen_rate(experiment.variant)
        try:
            run = self._train(experiment.name, experiment, budget, rate)
        except DivergedError:
            # A short trial can favour a rate that a whole run cannot bear. The runs to come take the lower one too.
            if not experiment.variant.ablation:
                self.results.put(f"rate-{experiment.variant.key}", Result(learning_rate=rate / RATE_FACTOR))
            run = self._train(experiment.name, experiment, budget, rate / RATE_FACTOR)
        result, lead = Result.of(run), experiment.lead
        for scale in self.experiments[experiment]:
            result.squares[scale] = _squared_errors(self.verification(scale, lead).score_run(run, [lead]))
        self.results.put(experiment.name, result)


def _squared_errors(tally: Tally) -> dict[str, list[list[float]]]:
    """What the study keeps: each forecast's mean squared error for each target."""
    return {label: tally.by_forecast((lead, label)).mse.tolist() for lead, label in tally.sums}
