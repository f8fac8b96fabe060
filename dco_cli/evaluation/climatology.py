"""The usual weather for a place, an hour and a season: a baseline, and what anomalies are taken from."""

import math
from collections.abc import Callable
from typing import Self

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.errors import DcoError
from dco_cli.evaluation.sums import area_weights, ratio
from dco_cli.geometry.blocks import BLOCK_BYTES, blocks
from dco_cli.progress import track
from dco_cli.seasons import day_of_year, days_to_nearest, is_unseen, sees_whole_year, year_angle

_DAY_S = 86400
_MOST_HARMONICS = 2
_DAYS_PER_SAMPLE = 7  # weather stays alike for about this long, so a period holds few independent samples
_LEAST_SINGULAR_VALUE = 1e-6  # relative: an hour with few times gets no wild harmonics
_WEIGHT_OF_GAPS = 0.02  # at most, of all a point's gaps beside its values: a season that it lacks stays near its mean

Reader = Callable[[np.ndarray], np.ndarray]  # from ascending times to (time, channel, ...)


def harmonics(angle: np.ndarray, count: int) -> np.ndarray:
    """1, and the cosine and sine of each multiple up to `count`, on a new last axis."""
    waves = [wave(n * angle) for n in range(1, count + 1) for wave in (np.cos, np.sin)]
    return np.stack([np.ones_like(angle), *waves], -1)


class _HourSums:
    """What the least squares of one hour of the day need: each term's products with the values, at each point."""

    def __init__(self, terms: int, size: int) -> None:
        self._gram, self._products, self._squares = np.zeros((terms, terms)), np.zeros((terms, size)), np.zeros(size)
        self._missing_gram: np.ndarray | None = None  # (term, term, point), over the times that a point lacks

    def add(self, basis: np.ndarray, values: np.ndarray) -> None:
        """Of (time, term) and (time, point)."""
        self._gram += basis.T @ basis
        if np.isnan(values.max()):
            missing = np.tensordot(basis[:, :, None] * basis[:, None], np.isnan(values), (0, 0))
            self._missing_gram = missing if self._missing_gram is None else self._missing_gram + missing
            values = np.nan_to_num(values)
        precise = values.astype(float)
        self._products += basis.T @ precise
        self._squares += np.einsum("tp,tp->p", precise, precise)

    def fit(self, terms: int) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of the first so many terms, (term, point), and each point's sum of squared residuals."""
        gram, products, squares = self._gram[:terms, :terms], self._products[:terms].copy(), self._squares.copy()
        coefficients = np.linalg.pinv(gram, rcond=_LEAST_SINGULAR_VALUE**2) @ products
        if self._missing_gram is not None:
            total = gram[0, 0]
            present = np.round(total - self._missing_gram[0, 0])
            coefficients[:, present == 0] = np.nan
            gappy = np.flatnonzero((present > 0) & (present < total))
            missing, mean = self._missing_gram[:terms, :terms, gappy], products[0, gappy] / present[gappy]
            weight = _WEIGHT_OF_GAPS * present[gappy] / total
            products[:, gappy] += weight * mean * missing[0]
            squares[gappy] += weight * mean**2 * missing[0, 0]
            grams = gram - ((1 - weight) * missing).transpose(2, 0, 1)
            inverses = np.linalg.pinv(grams, rcond=_LEAST_SINGULAR_VALUE**2, hermitian=True)
            coefficients[:, gappy] = np.einsum("pij,jp->ip", inverses, products[:, gappy])
        return coefficients, squares - (coefficients * products).sum(0)


class Climatology:
    """Each point's mean over some times, by hour of day and by season.

    Times that see the whole year get two annual harmonics. With fewer, each channel gets as many as its data supports,
    and a date outside their seasons gets the values of the nearest day within them. Each point is fitted to the
    values that it has. One with no value at all has NaN.
    """

    def __init__(self, read: Reader, times: np.ndarray, weights: np.ndarray) -> None:
        """`weights` is (channel, point). They serve to choose the number of harmonics."""
        self.times, self._shape = times, weights.shape
        self._hours_s = np.unique(times.astype(np.int64) % _DAY_S)
        self.seen_days = np.unique(day_of_year(times))
        self._has_whole_year = sees_whole_year(self.seen_days)

        samples = len(np.unique(times.astype("datetime64[D]"))) / _DAYS_PER_SAMPLE
        affordable = [count for count in range(1, _MOST_HARMONICS + 1) if samples > _terms(count) + 1]
        counts = [_MOST_HARMONICS] if self._has_whole_year else [0, *affordable]
        self._harmonics = counts[-1]
        by_hour = self._sums(read)

        def akaike(count: int) -> np.ndarray:
            residuals = np.nansum([sums.fit(_terms(count))[1] for sums in by_hour], 0).reshape(self._shape)
            return _akaike((residuals * weights).sum(1), _terms(count), samples)

        chosen = np.argmin(list(map(akaike, counts)), 0) if len(counts) > 1 else np.zeros(len(weights), int)
        # (hour, term, channel, point), with zeros for the terms that a channel does not get.
        coefficients = np.zeros((len(by_hour), _terms(self._harmonics), *self._shape), np.float32)
        for hour, sums in enumerate(by_hour):
            for index in np.unique(chosen):
                fit = sums.fit(_terms(counts[index]))[0].reshape(-1, *self._shape)
                coefficients[hour][: len(fit), chosen == index] = fit[:, chosen == index]
        if (is_unknown := np.isnan(coefficients)).any():  # a station that never reports at some hour
            np.copyto(coefficients, ratio(np.nansum(coefficients, 0), (~is_unknown).sum(0)), where=is_unknown)
        self._coefficients = coefficients.reshape(*coefficients.shape[:2], -1)

    @classmethod
    def of(cls, data: DataSet, names: list[str], until: np.datetime64) -> Self:
        """Of a data set's times before `until`. A masked point has the values of the nearest valid one."""
        times = data.times[data.times < until]
        if not len(times):
            raise DcoError(f"'{data.name}' has no training period to take a climatology from. Prepare it whole.")
        weights = area_weights(data.grid) * data.is_valid(names).reshape(len(names), -1)
        return cls(lambda some: data.read_filled(names, np.searchsorted(data.times, some)), times, weights)

    def _sums(self, read: Reader) -> list[_HourSums]:
        size = math.prod(self._shape)
        by_hour = [_HourSums(_terms(self._harmonics), size) for _ in self._hours_s]
        with track("Climatology", len(self.times)) as advance:
            for block in blocks(len(self.times), max(1, int(BLOCK_BYTES / (4 * size)))):
                times = self.times[block]
                values, hours, basis = read(times).reshape(len(times), size), self._hours(times), self._basis(times)
                for hour in np.unique(hours):
                    by_hour[hour].add(basis[hours == hour], values[hours == hour])
                advance(len(times))
        return by_hour

    def _hours(self, times: np.ndarray) -> np.ndarray:
        """Each time's index among the hours of the day. One that was never seen counts as the nearest."""
        apart_s = (times.astype(np.int64)[:, None] - self._hours_s + _DAY_S // 2) % _DAY_S - _DAY_S // 2
        return np.abs(apart_s).argmin(1)

    def _basis(self, times: np.ndarray) -> np.ndarray:
        """(time, term)"""
        seconds = times.astype(np.int64)
        if not self._has_whole_year:
            seconds = seconds + _DAY_S * days_to_nearest(self.seen_days, day_of_year(times))
        return harmonics(year_angle(seconds), self._harmonics)

    def __call__(self, times: np.ndarray) -> np.ndarray:
        """Float32 (time, channel, point)."""
        values = np.empty((len(times), math.prod(self._shape)), np.float32)
        for out, hour, terms in zip(values, self._hours(times), self._basis(times).astype(np.float32), strict=True):
            np.matmul(terms, self._coefficients[hour], out=out)
        return values.reshape(len(times), *self._shape)

    def knows_season(self, times: np.ndarray) -> np.ndarray:
        """Whether each of these times lies near some day of the year that it has seen."""
        if self._has_whole_year:
            return np.ones(len(times), bool)
        return ~is_unseen(self.seen_days, day_of_year(times))


def _terms(harmonic_count: int) -> int:
    return 1 + 2 * harmonic_count


def _akaike(residual: np.ndarray, terms: int, samples: float) -> np.ndarray:
    """Akaike's information criterion, with its correction for few samples. The least marks the best fit."""
    penalty = 2 * terms * samples / (samples - terms - 1)
    return samples * np.log(residual.clip(min=math.ulp(0))) + penalty
