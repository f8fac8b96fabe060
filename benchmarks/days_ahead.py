"""Train with --rollout 5d, and print the test scores by lead beside those of the best simple baseline.

python -m benchmarks.days_ahead DATA [ROW...] --minutes 10 --simulated DATA_SET

Finished runs in the work folder are used again, so the command can be stopped, or run in parts.
"""

import argparse
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import xarray as xr

import dco_cli
from benchmarks.tasks import TASKS, prepared
from dco_cli.cli.startup import keep_freed_memory
from dco_cli.data.dataset import DataSet
from dco_cli.data.windows import spread
from dco_cli.evaluation.climatology import Climatology
from dco_cli.plausibility import ImplausibleError
from dco_cli.storage.workspace import Workspace
from dco_cli.times import format_duration

ROWS = ("upper", "upper-ensemble", "europe", "wind", "uk-hours", "simulated")
SPECTRUM_BANDS = 8


def trained(row: str, data: Path, minutes: float, **options: object) -> Path:
    name, runs = f"{row}-{minutes:g}minutes", Workspace().runs
    resume = name in runs.unfinished() or runs.path(name).exists()
    return dco_cli.train(data, name=name, minutes=minutes, resume=resume, **options)


def show(label: str, values: Iterable[object]) -> None:
    cells = [value if isinstance(value, str) else f"{value:.4g}" for value in values]
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def by_lead(run: Path) -> None:
    """The RMSE or, of an ensemble, the CRPS and the spread over the error."""
    scores = dco_cli.evaluate(run)
    score = "crps" if "crps" in scores else "rmse"
    facts = dco_cli.inspect(run)
    print(f"\n{run.name}: {facts['steps']} steps. {facts['skill']}")
    show(score, map(format_duration, scores["lead"].values.tolist()))
    show("forecasts", scores["windows"].values)
    for channel in scores["channel"].values:
        of_channel = scores.sel(channel=channel)
        show(channel, of_channel[score].sel(model=run.name).values)
        show("best baseline", of_channel[score].drop_sel(model=run.name).min("model").values)
        show("climatology", of_channel[score].sel(model="climatology").values)
        if score == "crps":
            show("spread over error", of_channel["spread_error_ratio"].sel(model=run.name).values)


def test_period(data: Path) -> xr.Dataset:
    dataset = DataSet(data)
    return dataset.to_xarray().isel(time=dataset.period("test"))


def spectra(run: Path, data: Path) -> None:
    """Members' zonal power at 5 days over the truth's, in bands of wavenumber down to the grid's scale."""
    fields = test_period(data)
    times = fields["time"].values[1:]
    times = times[np.isin(times + np.timedelta64(5, "D"), times)]
    forecast = dco_cli.forecast(fields, run=run, time=times, lead="5d", ensemble=2)
    truth = fields.sel(time=times + np.timedelta64(5, "D"))
    weights = np.cos(np.deg2rad(fields["latitude"].values))[:, None]

    def power(maps: xr.DataArray) -> np.ndarray:
        waves = np.fft.rfft(maps.values.reshape(-1, *maps.shape[-2:]))[..., 1:]
        return (np.abs(waves) ** 2 * weights).mean((0, 1))

    for channel in forecast.data_vars:
        ratios = power(forecast[channel]) / power(truth[channel])
        show(f"{channel} power ratio", [band.mean() for band in np.array_split(ratios, SPECTRUM_BANDS)])
        show("least and most of any wavenumber", [ratios.min(), ratios.max()])


def hours_between_steps(run: Path, folder: Path) -> None:
    """RMSE against the hourly file, at the leads of the first day that lie between the run's steps."""
    with tempfile.TemporaryDirectory() as workdir:
        hourly = dco_cli.prepare(folder / TASKS["uk"][0][0], scale="native", step="1h", workdir=workdir)
        truth = DataSet(hourly).to_xarray()["t2m"].load()
    times = truth["time"].sel(time=slice(TASKS["uk"][1][1], None)).values[3:-24:3]
    forecast = dco_cli.forecast(truth, run=run, time=times, lead="0h,1h-24h")["t2m"]
    is_between = forecast["interpolated"].values == 1
    straight = forecast[:, ~is_between].drop_vars("valid_time").interp_like(forecast["prediction_timedelta"])
    observed = truth.sel(time=forecast["valid_time"].variable).values
    print(f"\n{run.name}: {len(times)} forecasts")
    show("RMSE of t2m", ["1h and 2h", "all to 23h"])
    for label, values in (("as forecast", forecast), ("straight lines", straight)):
        squares = ((values - observed) ** 2).weighted(np.cos(np.deg2rad(truth["latitude"])))
        by_hour = squares.mean(["time", "latitude", "longitude"]).values[is_between]
        show(label, np.sqrt([by_hour[:2].mean(), by_hour.mean()]))


def beside_climatology(run: Path, data: Path) -> None:
    """The RMSE from a few initial times, spread over a test period that is too long to score whole."""
    dataset, fields = DataSet(data), test_period(data)
    targets, days = dataset.manifest.targets, [1, 3, 5]
    times = spread(fields["time"].sel(time=slice(None, fields["time"][-1] - np.timedelta64(5, "D"))).values[2:], 24)
    forecast = dco_cli.forecast(fields, run=run, time=times, lead=[f"{day}d" for day in days])
    climatology = Climatology.of(dataset, targets, np.datetime64(dataset.manifest.val_from))
    weights = np.cos(np.deg2rad(fields["latitude"].values))[:, None]
    print(f"\n{run.name}: {dco_cli.inspect(run)['steps']} steps, {len(times)} forecasts")
    show("days", days)
    for column, channel in enumerate(targets):
        truth = fields[channel].sel(time=forecast["valid_time"].variable).values
        climate = np.stack([climatology(valid)[:, column] for valid in forecast["valid_time"].values])
        climate = climate.reshape(truth.shape)
        for label, values in ((channel, forecast[channel].values), ("climatology", climate)):
            show(label, np.sqrt(((values - truth) ** 2 * weights).mean((0, 2, 3)) / weights.mean()))


def year_long(run: Path, data: Path) -> None:
    """Each target's global mean over a year of the states, less the same date's in the data."""
    dataset, model = DataSet(data), dco_cli.load(run)
    model._run.forecaster.damping.odds.zero_()  # so that the states are written as they are, relaxed but not damped
    fields = dataset.to_xarray()
    start = np.datetime64(dataset.manifest.val_from) - np.timedelta64(2, "D")
    try:
        forecast = model.forecast(fields, time=start, lead="5d-365d").isel(time=0)
    except ImplausibleError as error:
        print(f"\n{error}")
        forecast = model.forecast(fields, time=start, lead=f"5d-{(error.lead.days - 1) // 5 * 5}d").isel(time=0)
    weights = np.cos(np.deg2rad(fields["latitude"]))
    errors = forecast - fields[list(forecast.data_vars)].sel(time=forecast["valid_time"].variable).drop_vars("time")
    drift = errors.weighted(weights).mean(["latitude", "longitude"])
    monthly = drift.isel(prediction_timedelta=slice(5, None, 6))
    print("\nThe global mean's error, in physical units")
    show("days", monthly["prediction_timedelta"].dt.days.values)
    for channel in dataset.manifest.targets:
        show(channel, monthly[channel].values)


def members_to_ten_days(data: Path) -> None:
    """The time does not depend on the weights, so a run of a few steps serves."""
    run = trained("simulated-ensemble", data, 0.5, rollout="5d", ensemble=True)
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        dco_cli.forecast(run / "input.nc", run=run, lead="6h-10d", ensemble=16, output=Path(folder, "members.nc"))
        print(f"\n16 members to 10 days, all channels to NetCDF: {time.perf_counter() - started:.1f} s")


def measure(row: str, arguments: argparse.Namespace) -> None:
    task, _, variant = row.partition("-")
    data = DataSet.find(arguments.simulated).path if task == "simulated" else prepared(arguments.folder, task)
    if variant == "hours":
        hours_between_steps(trained(row, data, arguments.minutes / 5, rollout="1d"), arguments.folder)
        return
    run = trained(row, data, arguments.minutes, rollout="5d", ensemble=variant == "ensemble")
    if task == "simulated":
        beside_climatology(run, data)
        year_long(run, data)
        members_to_ten_days(data)
        return
    by_lead(run)
    if variant == "ensemble":
        spectra(run, data)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DATA")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--simulated", default="simulated", help="the data set of the simulated archive")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {', '.join(unknown)}")
    keep_freed_memory()
    for row in arguments.rows or ROWS:
        measure(row, arguments)
