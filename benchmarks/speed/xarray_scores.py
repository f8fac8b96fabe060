"""The peer of `dco evaluate`: a forecast file's RMSE, bias and ACC by xarray, Dask and `scores`, in one pass.

python benchmarks/speed/xarray_scores.py FORECAST TRUTH TIMES_PER_CHUNK
"""

import sys

import dask
import numpy as np
import scores
import xarray as xr

LEAD, PLACE = "prediction_timedelta", ["latitude", "longitude"]


def climatology(past: xr.Dataset, times: xr.DataArray) -> xr.Dataset:
    """Two annual harmonics for each hour of the day, as dco's."""

    def terms(at: xr.DataArray) -> xr.DataArray:
        angle = 2 * np.pi * (at.astype("datetime64[s]").astype(float) / 86400 / 365.2422)
        waves = [wave(n * angle) for n in (1, 2) for wave in (np.cos, np.sin)]
        return xr.concat([xr.ones_like(angle), *waves], "term").reset_coords(drop=True)

    def fit(hour: xr.Dataset) -> xr.Dataset:
        basis = terms(hour["time"])
        solution = basis.copy(data=np.linalg.pinv(basis.values.T))
        return hour.map(lambda field: xr.dot(solution, field, dim="time", optimize=True))

    coefficients = past.groupby("time.hour").map(fit).astype("f4").compute()
    by_time = coefficients.chunk().sel(hour=times.dt.hour).chunk(time=CHUNK)
    return (by_time * terms(times).astype("f4")).sum("term", skipna=False)


if __name__ == "__main__":
    CHUNK = int(sys.argv[3])
    forecast = xr.open_dataset(sys.argv[1], chunks={"time": CHUNK, LEAD: -1}, decode_timedelta=True)
    truth = xr.open_dataset(sys.argv[2], chunks={"time": CHUNK})
    later = truth.sel(time=slice(forecast["time"][0], None))
    climate = climatology(truth.sel(time=truth["time"] < forecast["time"][0].values), later["time"])

    edges = np.deg2rad(np.r_[-90, (truth["latitude"].values[1:] + truth["latitude"].values[:-1]) / 2, 90])
    weights = truth["latitude"].copy(data=np.diff(np.sin(edges)).astype("f4"))
    by_lead = []
    for lead in forecast[LEAD].values:
        predicted, valid = forecast.sel({LEAD: lead}), forecast["time"].values + lead
        observed, usual = (one.sel(time=valid).assign_coords(time=forecast["time"]) for one in (later, climate))
        ours, theirs = predicted - usual, observed - usual
        products = [
            (one * other * weights).sum(PLACE, skipna=False)
            for one, other in ((ours, theirs), (ours, ours), (theirs, theirs))
        ]
        by_lead.append(
            [
                scores.continuous.rmse(predicted, observed, weights=weights),
                scores.continuous.additive_bias(predicted, observed, weights=weights),
                (products[0] / np.sqrt(products[1] * products[2])).mean("time"),
            ]
        )
    for results in dask.compute(*by_lead):
        print(*(float(one["z500"]) for one in results))
