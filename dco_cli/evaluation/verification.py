"""Some cases and their truth, with the runs and the baselines that can be held against it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.data.fields import Fields, StoredFields
from dco_cli.data.splits import Split
from dco_cli.data.truth import TruthSource
from dco_cli.data.windows import Windows
from dco_cli.evaluation.analyses import Analyses, in_order
from dco_cli.evaluation.baselines import BASELINES, Climate, ClimateForecasts, Persistence, RegressionForecasts
from dco_cli.evaluation.cases import Cases, touches
from dco_cli.evaluation.forecasts import Forecasts
from dco_cli.evaluation.observations import GridObservations, Observations
from dco_cli.evaluation.scoring import Scorer, Tally
from dco_cli.geometry.stations import reaches
from dco_cli.progress import log
from dco_cli.storage.manifests import DataManifest
from dco_cli.times import format_duration

if TYPE_CHECKING:
    from dco_cli.models.noise import Members
    from dco_cli.runs import Run


@dataclass(frozen=True)
class Verification:
    """What all the models of one comparison share."""

    truth: Observations
    cases: Cases
    data: DataSet | None  # that the climatology and the regression are fitted on
    given: Sequence[Fields] = ()  # further sources of initial states
    run_data: DataManifest | None = None  # on whose grid the runs start, and so persistence does

    @classmethod
    def of_period(
        cls,
        data: DataSet,
        truth: DataSet,
        split: Split,
        leads: Iterable[timedelta],
        steps: Iterable[timedelta] = (),
        most_times: int | None = None,
    ) -> Self:
        """One period's windows, on the grid of `truth`, which may be `data` itself.

        `steps` lie between the two input states of the runs to be scored. `most_times` thins the initial times.
        """
        manifest = data.manifest
        windows = {lead: scored_windows(data, split, lead, steps) for lead in leads}
        TruthSource.of(truth).require_fit(data, Windows.concatenate(windows.values()))
        cases = Cases.of({lead: data.times[one.current] for lead, one in windows.items()})
        observed = GridObservations(StoredFields(truth), manifest.channels(manifest.targets), truth.grid, manifest)
        return cls(observed, cases.thinned(most_times) if most_times else cases, data, run_data=manifest)

    @cached_property
    def climate(self) -> Climate | None:
        """Of the training period or, with no data set, of the truth before the first forecast."""
        fitted = self.data.manifest if self.data else self.run_data
        until = np.datetime64(fitted.val_from) if fitted else self.cases.initial_times[0]
        return Climate.of(self.truth, self.data, until, self.cases.valid_times())

    @property
    def std(self) -> np.ndarray:
        """Each channel's in the training period, which is NaN where there is none."""
        manifest = self.run_data or (self.data.manifest if self.data else None)
        known = {one: manifest.moments[one.name].scale for one in manifest.changing} if manifest else {}
        return np.array([known.get(channel, np.nan) for channel in self.truth.channels])

    def baselines(self, members: int = 1, wanted: Collection[str] = BASELINES) -> list[Forecasts]:
        """Those of the `wanted` that can be made here, and for several members their ensembles too."""
        models: list[Forecasts] = []
        if "persistence" in wanted:
            sources, manifest = in_order(self.data, self.given), self.run_data
            models.append(Persistence(Analyses(manifest, self.truth.names, sources) if manifest else None))
        if "climatology" in wanted and self.climate:
            models.append(ClimateForecasts(self.climate, members))
        if "linear regression" in wanted and self.data:
            models += self._regression(self.data, members)
        return models

    def _regression(self, data: DataSet, members: int) -> list[Forecasts]:
        manifest, truth = data.manifest, self.truth
        if manifest.with_holes or not set(truth.channels) <= set(manifest.changing):
            return []
        leads = [
            one for one in self.cases.leads if one and data.has_windows("train", one) and data.has_windows("val", one)
        ]
        for lead in self.cases.leads:
            if lead and lead not in leads:
                log.info(f"The linear regression is left out at {format_duration(lead)}: it has no windows to fit.")
        if not leads or not reaches(data.grid, truth.places).all():
            return []
        seen = data.seen_as(manifest.step, list(dict.fromkeys(manifest.targets + truth.names)))
        states = Analyses(seen.manifest, manifest.changing_names, in_order(data, self.given))
        validation = np.datetime64(manifest.val_from), np.datetime64(manifest.test_from)
        valid_times = self.cases.valid_times()
        scores_validation = touches(valid_times, valid_times, [validation]).any()
        past = self.climate.past if self.climate else None
        is_own = isinstance(past, GridObservations) and past.fields == StoredFields(data) and past.places == data.grid
        is_reusable = is_own and not manifest.masks and truth.names == seen.manifest.targets
        climatology = self.climate.fit if self.climate and is_reusable else None
        return [RegressionForecasts(seen, states, leads, truth, members, bool(scores_validation), climatology)]

    def score_run(self, run: "Run", leads: Sequence[timedelta], members: "Members | None" = None) -> Tally:
        """A run of this data alone. It is labelled "" and, on a finer truth, by the `INTERPOLATIONS` too."""
        from dco_cli.evaluation.run_forecasts import RunForecasts  # files alone are scored without PyTorch

        states = Analyses(run.manifest.data, run.manifest.data.changing_inputs, in_order(self.data, ()))
        model = RunForecasts(run, "", leads, members or run.members(), states, self.truth)
        return Scorer([model], self.truth).score(self.cases)

    def score_baselines(self, members: int = 1) -> Tally:
        """The baselines alone."""
        return Scorer(self.baselines(members), self.truth, self.climate).score(self.cases)


def scored_windows(data: DataSet, split: Split, lead: timedelta, steps: Iterable[timedelta] = ()) -> Windows:
    """The period's windows that have a state each of these steps before the initial time too."""
    windows = data.windows(split, lead)
    for step in set(steps) - {data.manifest.step}:
        with_step = data.seen_as(step, data.manifest.targets).windows(split, lead)
        windows = windows[np.isin(windows.current, with_step.current)]
    return windows
