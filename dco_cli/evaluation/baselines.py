"""The simple forecasts that stand beside every score."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple, Self

import numpy as np

from dco_cli.bounds import is_precipitation
from dco_cli.data.dataset import DataSet
from dco_cli.data.fields import StoredFields
from dco_cli.data.windows import spread
from dco_cli.errors import DcoError, listing
from dco_cli.evaluation.analyses import Analyses
from dco_cli.evaluation.climatology import Climatology
from dco_cli.evaluation.forecasts import Block, ByLabel, Forecasts, rows_of
from dco_cli.evaluation.observations import GridObservations, Observations, StationObservations
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.regrid import regrid
from dco_cli.geometry.stations import reaches
from dco_cli.seasons import day_of_year, days_to_nearest, format_season
from dco_cli.text import Words, split_words

BASELINES = ("persistence", "climatology", "linear regression")
ALL_BASELINES = (*BASELINES, "climatological ensemble", "dressed regression")  # beside an ensemble
_WINDOWS_PER_ERROR = 4  # errors from windows that lie closer together would be much alike
_SEASON_DAYS = 31  # the dates of so long a part of the year share their anomalies
_LEAST_CANDIDATES = 120  # times: from a few days alone, the anomalies would be much alike
_LEAST_PAST_DAYS = 5  # of files or reports, for a climatology of their own
_MOST_PAST_TIMES = 4096  # of those


def parse_baselines(given: Words) -> list[str]:
    """Some of the `BASELINES`, from their last words, or from `all` or `none`."""
    by_word = {name.split()[-1]: [name] for name in BASELINES} | {"all": list(BASELINES), "none": []}
    words = [word.lower() for word in split_words(given) if word.lower() != "linear"]
    if unknown := [word for word in words if word not in by_word]:
        raise DcoError(f"--baselines takes {listing(by_word)}, not {listing(unknown)}.")
    return [name for word in words for name in by_word[word]]


def _on_places(maps: np.ndarray, grid: Grid, truth: Observations) -> np.ndarray:
    """(..., channel, row, column) to (..., channel, point), bilinearly."""
    are_vectors = [channel.component is not None for channel in truth.channels]
    return regrid(maps, grid, truth.places, are_vectors=are_vectors).reshape(*maps.shape[:-2], -1)


def _without_negative_rain(forecast: np.ndarray, truth: Observations) -> np.ndarray:
    floors = np.array([0 if is_precipitation(channel) else -np.inf for channel in truth.channels], np.float32)
    return np.maximum(forecast, floors[:, None]) if np.isfinite(floors).any() else forecast


class Climate(NamedTuple):
    """A climatology at the truth's places, and the weather that it was taken from."""

    fit: Climatology
    past: Observations

    @classmethod
    def of(cls, truth: Observations, data: DataSet | None, until: np.datetime64, needed: np.ndarray) -> Self | None:
        """From the truth before `until`. If that lacks the season of a `needed` time, from the data's training period.

        None if there is neither.
        """
        stored = truth.fields if isinstance(truth, GridObservations) else None
        times = truth.times[truth.times < until]
        is_stored = isinstance(stored, StoredFields)
        own = None
        if len(np.unique(times.astype("datetime64[D]"))) >= (1 if is_stored else _LEAST_PAST_DAYS):
            own = cls._fitted(truth, times if is_stored else spread(times, _MOST_PAST_TIMES))
            is_the_data = data is not None and stored == StoredFields(data)
            if is_the_data or own.fit.knows_season(needed).all():
                return own
        if data and set(truth.names) <= set(data.manifest.changing_names) and reaches(data.grid, truth.places).all():
            past = GridObservations(StoredFields(data), truth.channels, truth.places, None)
            other = cls._fitted(past, data.times[data.period("train")])
            return other if not own or other.fit.knows_season(needed).all() else own
        return own

    @classmethod
    def _fitted(cls, past: Observations, times: np.ndarray) -> Self:
        return cls(Climatology(past.read, times, np.tile(past.weights, (len(past.channels), 1))), past)

    def season_caveat(self, valid_times: np.ndarray) -> str:
        """Why there is no ACC, if some forecasts hold in a season that it lacks. Or nothing."""
        if self.fit.knows_season(valid_times).all():
            return ""
        return (
            f"The training period saw only {format_season(self.fit.seen_days)}, and these forecasts reach "
            "into another season. The climatology is a poor baseline there, and no ACC can be taken from it."
        )


class Persistence(Forecasts):
    """The state that the runs start from or, with no such `states`, the truth at the initial time."""

    def __init__(self, states: Analyses | None) -> None:
        self._states, self.reads_initial_truth = states, states is None

    def __call__(self, block: Block) -> Iterator[ByLabel]:
        truth, times = block.truth, block.cases.initial_times
        if isinstance(truth, StationObservations):
            initial = truth.latest(times)
        elif self._states:
            parts = blocks(len(times), block_length(len(self._states.names), self._states.data.grid))
            states = (self._states.read(times[part], truth.names) for part in parts)
            initial = np.concatenate([_on_places(part, self._states.data.grid, truth) for part in states])
        else:
            initial = block.observed(times)
        initial = _without_negative_rain(initial, truth)
        for lead in block.cases.leads:
            yield {"persistence": rows_of(initial, block.rows(lead))[:, None]} if lead else {}


class ClimateForecasts(Forecasts):
    """The climatology and, for several members, that plus the anomalies of past times in the same season."""

    def __init__(self, climate: Climate, members: int) -> None:
        self._climate, self.members, self.values_held = climate, members, 2 * members
        self._is_precipitation = np.array([is_precipitation(one) for one in climate.past.channels])[:, None]
        self._by_season: dict[int, np.ndarray] = {}

    def __call__(self, block: Block) -> Iterator[ByLabel]:
        for lead in block.cases.leads:
            valid_times = block.cases.valid_times(lead)
            usual = block.climate(valid_times)[:, None]
            by_label = {"climatology": usual}
            if self.members > 1:
                past = np.stack([self._anomalies(season) for season in day_of_year(valid_times) // _SEASON_DAYS])
                by_label["climatological ensemble"] = past + self._centre(usual)
            yield {label: _without_negative_rain(forecast, block.truth) for label, forecast in by_label.items()}

    def _centre(self, usual: np.ndarray) -> np.ndarray:
        """Precipitation is taken as it fell, so that its dry days stay dry."""
        return np.where(self._is_precipitation, 0, usual)

    def _anomalies(self, season: int) -> np.ndarray:
        """(member, channel, point). A period with too few times gives each several times."""
        if (anomalies := self._by_season.get(season)) is not None:
            return anomalies
        fit, past = self._climate
        days_away = np.abs(days_to_nearest([(season + 0.5) * _SEASON_DAYS], day_of_year(fit.times)))
        nearest = np.sort(days_away)[: max(self.members, _LEAST_CANDIDATES)]
        times = spread(fit.times[days_away <= max(_SEASON_DAYS / 2, nearest[-1])], self.members)
        values, usual = past.read(times), fit(times)
        anomalies = (np.where(np.isnan(values), usual, values) - self._centre(usual))[
            np.arange(self.members) % len(times)
        ]
        self._by_season = dict([*list(self._by_season.items())[-1:], (season, anomalies)])  # blocks come in order
        return anomalies


class RegressionForecasts(Forecasts):
    """The linear regression on the data's grid and, for several members, that less some of its own errors."""

    uses_torch = True

    def __init__(
        self,
        data: DataSet,
        states: Analyses,
        leads: Sequence[timedelta],
        truth: Observations,
        members: int,
        scores_validation: bool,
        climatology: Climatology | None,
    ) -> None:
        """`states` have all of the data's changing channels. The truth's channels must be among its targets."""
        from dco_cli.evaluation.regression import LocalRegression  # files alone are scored without PyTorch

        self._regression, self._states = LocalRegression(data, leads, climatology), states
        self._columns = [data.manifest.targets.index(name) for name in truth.names]
        self._errors: dict[timedelta, np.ndarray] = {}
        for lead in leads if members > 1 else ():
            self._keep_errors(data, lead, truth, members, scores_validation)
        self.members, self.values_held = members, len(leads) + members

    def __call__(self, block: Block) -> Iterator[ByLabel]:
        forecasts = self._forecasts(block.cases.initial_times, block.truth)
        for lead in block.cases.leads:
            by_label = {}
            if lead in self._regression.leads:
                forecast = rows_of(forecasts[self._regression.leads.index(lead)], block.rows(lead))[:, None]
                by_label["linear regression"] = forecast
                if lead in self._errors:
                    by_label["dressed regression"] = forecast - self._errors[lead]
            yield {label: _without_negative_rain(forecast, block.truth) for label, forecast in by_label.items()}

    def _forecasts(self, initial_times: np.ndarray, truth: Observations) -> np.ndarray:
        """(lead, time, channel, point)"""
        data, parts = self._states.data, []
        held = 8 * len(data.changing) + 4 * len(self._regression.leads) * len(data.targets)
        for part in blocks(len(initial_times), block_length(held // 2, data.grid)):
            times = initial_times[part] - np.array([data.step, timedelta(0)], "timedelta64[s]")[:, None]
            distinct, positions = np.unique(times, return_inverse=True)
            previous, current = self._states.read(distinct)[positions.reshape(times.shape)]
            parts.append(
                _on_places(self._regression(previous, current, times[1])[:, :, self._columns], data.grid, truth)
            )
        return np.concatenate(parts, 1)

    def _keep_errors(
        self, data: DataSet, lead: timedelta, truth: Observations, count: int, scores_validation: bool
    ) -> None:
        """Its errors on the validation period, if that is long and is not being scored, or else on the training period.

        A period with too few gives each of them several times. With no truth in either, there are none.
        """
        validation, training = (
            windows[truth.holds(data.times[windows.targets])]
            for windows in (data.windows("val", lead), data.windows("train", lead))
        )
        is_ample = not scores_validation and len(validation) >= _WINDOWS_PER_ERROR * count
        if len(windows := spread(validation if is_ample else training, count)):
            forecasts = self._forecasts(data.times[windows.current], truth)[self._regression.leads.index(lead)]
            errors = np.nan_to_num(forecasts - truth.read(data.times[windows.targets]))
            self._errors[lead] = errors[np.arange(count) % len(windows)]
