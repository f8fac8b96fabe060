"""The members of a climatological ensemble: the training period's anomalies in the same season."""

from functools import lru_cache

import numpy as np

from dco_cli.bounds import is_precipitation
from dco_cli.data.dataset import DataSet
from dco_cli.data.windows import spread
from dco_cli.evaluation.climatology import Climatology
from dco_cli.seasons import day_of_year, days_to_nearest
from dco_cli.storage.manifests import DataManifest

_SEASON_DAYS = 31  # the dates of so long a part of the year share their anomalies
_LEAST_CANDIDATES = 120  # times: from a few days alone, the anomalies would be much alike


class PastWeather:
    """Anomalies of `truth` from its `climatology`, in the training period of `data`."""

    def __init__(self, truth: DataSet, data: DataManifest, climatology: Climatology) -> None:
        self._truth, self._targets, self._climatology = truth, data.targets, climatology
        self._times = truth.times[truth.times < np.datetime64(data.val_from)]
        self._is_precipitation = np.array([is_precipitation(one) for one in data.channels(data.targets)])[:, None, None]
        self._of_season = lru_cache(2)(self._read)

    def members(self, valid_times: np.ndarray, count: int) -> np.ndarray:
        """(valid time, member, target, row, column). A period with too few times gives each several times."""
        past = np.stack([self._of_season(season, count) for season in day_of_year(valid_times) // _SEASON_DAYS])
        return past + self._centre(valid_times)[:, None]

    def _centre(self, times: np.ndarray) -> np.ndarray:
        """Precipitation is taken as it fell, so that its dry days stay dry."""
        return np.where(self._is_precipitation, 0, self._climatology(times))

    def _read(self, season: int, count: int) -> np.ndarray:
        days_away = np.abs(days_to_nearest([(season + 0.5) * _SEASON_DAYS], day_of_year(self._times)))
        nearest = np.sort(days_away)[: max(count, _LEAST_CANDIDATES)]
        times = spread(self._times[days_away <= max(_SEASON_DAYS / 2, nearest[-1])], count)
        fields = self._truth.read_at(self._targets, times)
        anomalies = np.where(np.isnan(fields), self._climatology(times), fields) - self._centre(times)
        return anomalies[np.arange(count) % len(times)]
