"""From a tally to the Dataset of scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import numpy as np
import xarray as xr

from dco_cli.data.store import grid_coords
from dco_cli.errors import listing
from dco_cli.evaluation import bootstrap, diagnostics, thresholds
from dco_cli.evaluation.baselines import ALL_BASELINES
from dco_cli.evaluation.breakdowns import Breakdown, station_coords
from dco_cli.evaluation.scoring import TRUTH, Key, Tally
from dco_cli.evaluation.sums import DEFINITIONS, ENSEMBLE_DEFINITIONS, RANK_DEFINITION, Sums, ratio
from dco_cli.evaluation.verification import Verification
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.stations import Stations
from dco_cli.times import format_span

SCORE_DIMS = ("lead", "model", "channel")
_DEFINITIONS = DEFINITIONS | ENSEMBLE_DEFINITIONS | bootstrap.DEFINITIONS | bootstrap.CRPS_DEFINITIONS
_DEFINITIONS |= thresholds.DEFINITIONS | diagnostics.MAP_DEFINITIONS | diagnostics.SPECTRUM_DEFINITIONS
_DEFINITIONS |= {"rank_histogram": RANK_DEFINITION, "forecasts": "how many forecasts had a truth in this group"}
_STATION_ACC = "the uncentred correlation in time of a station's anomalies from the climatology"
_LAST_DIMS = {"rank_histogram": ("rank",)} | dict.fromkeys(thresholds.DEFINITIONS, ("threshold",))
_LEAST_BASELINE_SHARE = 0.5  # of the values that are scored
_ALL = 1 - 1e-9


@dataclass(frozen=True)
class Tables:
    """The scores of one comparison, whole or broken down."""

    tally: Tally
    verification: Verification
    compared: list[str]  # the labels of the runs and the files
    breakdown: Breakdown
    thresholds_mm: Sequence[float]

    @property
    def _channels(self) -> int:
        return len(self.verification.truth.channels)

    def _share(self, key: Key) -> float:
        """Of the values that the first model at that lead is scored on, those that this one has."""
        own, first = (
            self.tally.sums[key[0], label].weight[:, : self._channels].sum()
            for label in (key[1], self.tally.labels(key[0])[0])
        )
        return float(own / first) if first else 1.0

    @cached_property
    def _keys(self) -> list[Key]:
        """A baseline that lacks most of the values would say nothing."""
        return [key for key in self.tally.sums if self._share(key) >= _LEAST_BASELINE_SHARE]

    @cached_property
    def models(self) -> list[str]:
        """The labels, with the baselines last."""
        order = [*self.compared, *ALL_BASELINES]

        def rank(label: str) -> int:
            return order.index(
                label if label in order else max((one for one in order if label.startswith(one)), key=len)
            )

        return sorted(dict.fromkeys(label for _, label in self._keys), key=rank)

    @property
    def caveats(self) -> list[str]:
        """Any reasons, in missing values, to doubt the scores."""
        caveats = [
            f"{label} lacks {count:,.0f} values that have a truth, which are left out for every model."
            for label, count in self.tally.gaps.items()
            if count
        ]
        shares = {label: min(self._share(key) for key in self._keys if key[1] == label) for label in self.models}
        if partial := [f"{label} {100 * (1 - share):.2g}%" for label, share in shares.items() if share < _ALL]:
            caveats.append(
                f"These baselines lack up to so many of the values, and are scored on the rest: {listing(partial)}."
            )
        return caveats

    @cached_property
    def members(self) -> dict[str, int]:
        """Of each model."""
        return {label: max(1, sums.ranks.shape[2] - 1) for (_, label), sums in self.tally.sums.items()}

    def scores(self, is_broken_down: bool, compares: bool) -> xr.Dataset:
        """With `compares`, each model also gets its difference from the first, but for a breakdown by station."""
        breakdown = self.breakdown if is_broken_down else Breakdown()
        truth, cases, members = self.verification.truth, self.verification.cases, self.members
        most_members = max(members[label] for label in self.models)
        by_key = {key: self._scores_of(key, breakdown, most_members) for key in self._keys}
        for lead in cases.leads if compares and not breakdown.stations else ():
            for label, differences in self._differences(lead, breakdown, most_members > 1).items():
                by_key[lead, label] |= differences

        dims, sizes = (*SCORE_DIMS, *breakdown.sizes), (*breakdown.sizes.values(), self._channels)
        table = xr.Dataset(coords=self._coords() | breakdown.coords)
        for name in dict.fromkeys(name for scores in by_key.values() for name in scores):
            values = self._stacked({key: scores[name] for key, scores in by_key.items()})
            values = np.moveaxis(values.reshape(*values.shape[:2], *sizes, *values.shape[3:]), 1 + len(sizes), 2)
            definition = _STATION_ACC if name == "acc" and breakdown.stations else _DEFINITIONS[name]
            if isinstance(truth.places, Stations):
                definition = definition.replace("area-weighted, ", "").replace("area-weighted ", "")
            table[name] = (*dims, *_LAST_DIMS.get(name, ())), values, {"definition": definition}
        if most_members > 1:
            counts = ("model", [members[label] for label in self.models])
            table = table.assign_coords(rank=np.arange(most_members + 1), members=counts).assign_attrs(
                members=most_members
            )
        if self.thresholds_mm:
            table = table.assign_coords(threshold=("threshold", list(self.thresholds_mm), {"units": "mm"}))
        return table.drop_vars("normalised_mse") if np.isnan(self.verification.std).all() else table

    def _coords(self) -> dict[str, xr.Variable]:
        truth, cases = self.verification.truth, self.verification.cases
        return {
            "lead": xr.Variable("lead", np.array(cases.leads, "timedelta64[s]")),
            "model": xr.Variable("model", self.models),
            "channel": xr.Variable("channel", truth.names),
            "units": xr.Variable("channel", [channel.units for channel in truth.channels]),
            "windows": xr.Variable("lead", cases.is_scored.sum(1)),
            "valid_times": xr.Variable("lead", [format_span(cases.valid_times(lead)) for lead in cases.leads]),
        }

    def _stacked(self, by_key: dict[Key, np.ndarray]) -> np.ndarray:
        """(lead, model, ...), with NaN for what a model lacks."""
        leads = self.verification.cases.leads
        values = np.full((len(leads), len(self.models), *next(iter(by_key.values())).shape), np.nan)
        for (lead, label), one in by_key.items():
            values[leads.index(lead), self.models.index(label)] = one
        return values

    def _columns(self, breakdown: Breakdown) -> slice:
        return slice(self._channels, None) if breakdown.area_count else slice(self._channels)

    def _scores_of(self, key: Key, breakdown: Breakdown, most_members: int) -> dict[str, np.ndarray]:
        """Each is by group of times, area and channel, all along its first axis."""
        arrays = [one[:, self._columns(breakdown)] for one in self.tally.sums[key].arrays]
        if breakdown.time_groups:
            arrays = [one.reshape(1, one.shape[0] * one.shape[1], *one.shape[2:]) for one in arrays]
        sums = Sums(*arrays)
        scores = sums.scores(np.resize(self.verification.std, sums.weight.shape[1]))
        if breakdown.stations:
            scores["acc"] = np.where(np.isnan(scores["acc"]) & (not self._knows_seasons), np.nan, sums.pooled_acc)
        if most_members > 1:
            scores |= sums.ensemble_scores()
            padding = ((0, 0), (0, most_members + 1 - sums.ranks.shape[2]))
            scores["rank_histogram"] = np.pad(sums.rank_histogram, padding, constant_values=np.nan)
        if self.thresholds_mm:
            scores |= thresholds.event_scores(sums)
        return scores | ({"forecasts": sums.count.sum(0)} if breakdown.sizes else {})

    @cached_property
    def _knows_seasons(self) -> bool:
        climate = self.verification.climate
        return bool(climate and climate.fit.knows_season(self.verification.cases.valid_times()).all())

    def _differences(self, lead: timedelta, breakdown: Breakdown, has_crps: bool) -> dict[str, dict[str, np.ndarray]]:
        """By label, and laid out as `_scores_of`."""
        cases, labels = self.verification.cases, [label for at, label in self._keys if at == lead]
        by_model = zip(*(self.tally.by_forecast((lead, label)) for label in labels), strict=True)
        weight, squared_error, crps = (np.stack(arrays, 1)[..., self._columns(breakdown)] for arrays in by_model)
        groups = breakdown.groups(cases.valid_times(lead))
        per_day = cases.per_day / len(breakdown.time_groups.get("hour", [0]))

        def by_group(sums: np.ndarray, is_root: bool) -> np.ndarray:
            score = np.sqrt if is_root else np.asarray
            parts = [
                bootstrap.differences(sums[groups == group], weight[groups == group], per_day, score)
                for group in range(breakdown.group_count)
            ]
            return np.concatenate(parts, 2)

        found = dict(zip(bootstrap.DEFINITIONS, by_group(squared_error, is_root=True), strict=True))
        if has_crps:
            found |= zip(bootstrap.CRPS_DEFINITIONS, by_group(crps, is_root=False), strict=True)
        return {label: {name: values[index] for name, values in found.items()} for index, label in enumerate(labels)}

    def maps(self) -> xr.Dataset:
        """The bias and the RMSE at each place. They are NaN for the baselines, and at leads that have none."""
        places = self.verification.truth.places
        coords = grid_coords(places) if isinstance(places, Grid) else station_coords(places)
        dims = (*SCORE_DIMS, "latitude", "longitude") if isinstance(places, Grid) else (*SCORE_DIMS, "station")
        shape = (self._channels, *(places.shape if isinstance(places, Grid) else [places.size]))
        means = {key: ratio(sums[1:], sums[0]).reshape(2, *shape) for key, sums in self.tally.maps.items()}
        leads, labels = (list(dict.fromkeys(key[part] for key in means)) for part in range(2))
        values = np.full((2, len(leads), len(labels), *shape), np.nan, np.float32)
        for (lead, label), (bias, squared_error) in means.items():
            values[:, leads.index(lead), labels.index(label)] = bias, np.sqrt(squared_error)
        variables = zip(diagnostics.MAP_DEFINITIONS.items(), values, strict=True)
        coords |= {
            "lead": xr.Variable("lead", np.array(leads, "timedelta64[s]")),
            "model": xr.Variable("model", labels),
        }
        return xr.Dataset({name: (dims, one, {"definition": text}) for (name, text), one in variables}, coords)

    def spectra(self) -> xr.Dataset:
        """The zonal power of the runs and the files, and of the truth."""
        grid, leads = self.verification.truth.places, self.verification.cases.leads
        assert isinstance(grid, Grid)
        power = {key: ratio(*sums) for key, sums in self.tally.spectra.items()}
        of_models = self._stacked({key: one for key, one in power.items() if key[1] != TRUTH})
        unscored = np.full(of_models.shape[2:], np.nan)
        of_truth = np.stack([power.get((lead, TRUTH), unscored) for lead in leads])
        arrays = {
            "power_spectrum": ((*SCORE_DIMS, "wavenumber"), of_models),
            "truth_power_spectrum": (("lead", "channel", "wavenumber"), of_truth),
        }
        wavenumber = ("wavenumber", diagnostics.wavenumbers(grid), {"long_name": "waves round the globe"})
        return xr.Dataset(
            {name: (*array, {"definition": _DEFINITIONS[name]}) for name, array in arrays.items()},
            self._coords() | {"wavenumber": wavenumber},
        )
