"""A study: the runs that its parts need, their data, their time, and which of them are done."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from pathlib import Path

from dco_cli.data.dataset import DataSet
from dco_cli.evaluation.verification import Verification
from dco_cli.runs import Run
from dco_cli.study.plan import Experiment, Part, Scale, Variant
from dco_cli.study.results import Result, Results, squared_errors
from dco_cli.study.search import TRIAL_SHARE, TRIALS
from dco_cli.study.truths import Truths
from dco_cli.times import format_duration


@dataclass
class Study:
    """The runs that some parts need, and their results. Its folder is the work folder of those runs."""

    folder: Path
    data: DataSet
    truths: Truths
    parts: list[Part]
    seeds: int
    first_minutes: float  # of training, for all runs together, as the study was started
    minutes: float  # and as it now is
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
        """Each run once, however many parts use it, with the scales that it is scored on.

        Each comes after its pacesetter, and a seed is finished before the next is begun.
        """
        scales: dict[Experiment, list[Scale]] = {}
        for part in self.parts:
            for experiment in part.experiments(self.seeds):
                if part.scale not in scales.setdefault(experiment, []):
                    scales[experiment].append(part.scale)
        in_order = sorted(scales, key=lambda experiment: (experiment.seed, bool(experiment.variant.ablation)))
        return {experiment: scales[experiment] for experiment in in_order}

    @cached_property
    def followers(self) -> dict[Experiment, list[Experiment]]:
        """By pacesetter, the runs that take its steps. It is the first of them."""
        followers = defaultdict(list)
        for experiment in self.experiments:
            followers[experiment.pacesetter].append(experiment)
        return dict(followers)

    @property
    def searched(self) -> list[Variant]:
        """The models and presets that each get a search."""
        return list(dict.fromkeys(experiment.variant.parent for experiment in self.experiments))

    @property
    def run_minutes(self) -> float:
        """Each run's equal share of the time that the study was started with."""
        return self.first_minutes / (len(self.experiments) + TRIAL_SHARE * TRIALS * len(self.searched))

    @property
    def spare_minutes(self) -> float:
        """What is left once every search and run has had its time. One that is yet to come counts as an equal share."""
        results = [self.results.get(experiment.name) or Result() for experiment in self.experiments]
        beyond_shares = sum(result.spent_minutes - self.run_minutes for result in results if result.spent_minutes)
        return self.minutes - self.first_minutes - beyond_shares

    def give_longer(self, pacesetter: Experiment, minutes: float) -> None:
        """Have it and its followers trained again, in so many minutes each."""
        self.results.put(f"longer-{pacesetter.name}", Result(minutes=minutes))

    def longer_minutes(self, experiment: Experiment) -> float:
        """The time that it was given to be trained again in, or 0."""
        return (self.results.get(f"longer-{experiment.pacesetter.name}") or Result()).minutes

    def remaining(self) -> list[Experiment]:
        """The runs that have no result yet, or one from less time than they now have."""
        results = {experiment: self.results.get(experiment.name) for experiment in self.experiments}
        return [one for one, result in results.items() if not result or result.minutes < self.longer_minutes(one)]

    def inputs(self, on_coarse: bool) -> DataSet:
        """The data set that a run reads."""
        return self.truths.coarse_copy(self.folder) if on_coarse else self.data

    def verification(self, scale: Scale, lead: timedelta) -> Verification:
        """What scores the test period at this lead, against the truth of this scale."""
        if (scale, lead) not in self._verifications:
            inputs = self.inputs(on_coarse=scale != "small" and not self.truths)
            truth = self.truths.open(scale, self.folder)
            self._verifications[scale, lead] = Verification.of_period(inputs, truth, "test", [lead])
        return self._verifications[scale, lead]

    def baselines(self, scale: Scale, lead: timedelta) -> Result:
        """The scores of the simple baselines, which are worked out once."""
        name = f"baselines-{scale}-{format_duration(lead)}"
        if not (result := self.results.get(name)):
            result = Result(squares={scale: squared_errors(self.verification(scale, lead).score_baselines())})
            self.results.put(name, result)
        return result

    def run_of(self, experiment: Experiment) -> Run:
        """Load a finished experiment's run."""
        return Run.find(experiment.name, self.folder, self.device)
