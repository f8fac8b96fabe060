"""How `golden-1/` was made, with the code of release 0.1.0 (commit 8ce64a3) first on the path.

Its files are never made again. To pin a further case, add it here and run this with that release's code: what is
already there is passed over.
"""

import json
import shutil
import signal
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import xarray as xr

import dco_cli
from dco_cli.geometry.grid import Grid
from dco_cli.study.plan import Variant
from dco_cli.training import loop
from tests.weather import GLOBE, REGION, wave, weather

FOLDER = Path(__file__).parent / "golden-1"
WORK = Path("work")
TIMES = pd.date_range("2020-02-20", periods=40, freq="6h")
NARROW = {"width": 8, "key_width": 4}  # the depth is left at its default
FEW_SLOTS = {"slot_count": 4}
RIVALS = ("deeponet", "loca", "ipot", "mionet", "oformer", "fno")


def fields(grid, variables):
    """Each of `variables` is a function of a wave of about unit size, and its attributes."""
    lat, lon = np.meshgrid(grid.lat, grid.lon, indexing="ij")
    made = weather(grid, times=TIMES)
    for seed, (name, (value_of, attrs)) in enumerate(variables.items(), 2):
        made[name] = made.t850.dims, value_of(wave(TIMES, lat, lon, seed)).astype("f4"), attrs
    return made


KNOWN = {
    "u10": (lambda wave: 5 * wave, {"units": "m s-1"}),
    "v10": (lambda wave: 4 * wave, {"units": "m s-1"}),
    "q850": (lambda wave: 0.004 * wave.clip(0), {"units": "kg kg-1"}),
}
UNKNOWN = {
    "tp": (lambda wave: 0.002 * wave.clip(0), {"units": "m", "long_name": "Total precipitation"}),
    "sst": (lambda wave: 288 + 4 * wave, {"units": "K", "standard_name": "sea_surface_temperature"}),
    "tcc": (lambda wave: (0.5 + wave).clip(0, 1), {"units": "(0 - 1)", "long_name": "Total cloud cover"}),
    "q": (lambda wave: 1e-4 * wave, {"units": "s-1", "long_name": "Potential vorticity"}),
    "vo": (lambda wave: 1e-5 * wave, {"units": "s-1"}),
    "vcur": (lambda wave: 0.3 * wave, {"units": "m s-1", "standard_name": "northward_sea_water_velocity"}),
}
SOURCES = {
    "globe": lambda: fields(GLOBE, KNOWN),
    "fine": lambda: fields(Grid.regular(15), KNOWN),
    "plain": lambda: weather(times=TIMES),
    "region": lambda: weather(REGION, times=TIMES),
    "unknown": lambda: fields(GLOBE, UNKNOWN).drop_vars(["z500", "t850"]),
}

# Each run's options of `train`, and those of the `forecast` that is kept beside it.
FINER = {"grid": "10deg"}
RUNS = {
    "dco": ({"data": "globe"}, FINER | {"lead": "6h,24h"}),
    "dco-paper": ({"data": "plain", "preset": "paper"}, FINER),
    **{model: ({"data": "plain", "model": model}, FINER) for model in RIVALS},
    **{f"{model}-paper": ({"data": "plain", "model": model, "preset": "paper"}, FINER) for model in RIVALS},
    "truth": ({"data": "globe", "truth": "fine"}, FINER | {"lead": "6h,12h"}),
    "leads": ({"data": "plain", "lead": "6h,12h"}, FINER | {"lead": "6h-24h"}),
    "region": ({"data": "region"}, {"grid": "0.5deg", "lead": "6h,24h"}),
    "unknown": ({"data": "unknown"}, FINER),
    "fine-tuned": ({"data": "plain", "init": "dco"}, FINER),
}
UNFINISHED = {"data": "globe", "name": "unfinished", "steps": 20}
STUDY = {"data": "plain", "only": "table3", "models": "dco,deeponet", "presets": "default", "leads": "6h"}


def train(**options):
    is_flat = options.get("preset") == "paper" or options.get("model") in RIVALS
    config = {"model": NARROW | (FEW_SLOTS if is_flat else {}), "training": {"mixed_precision": False}}
    return dco_cli.train(**{"steps": 40, "config": config, "device": "cpu", "workdir": WORK} | options)


def keep_forecast(run, options):
    forecast = dco_cli.forecast(run / "input.nc", run=run, device="cpu", **options)
    forecast.to_netcdf(f"forecasts/{run.name}.nc", encoding={name: {"zlib": True} for name in forecast.data_vars})


def make_unfinished():
    """Beside it lies the forecast that it gives once it is resumed."""
    schedule = loop.learning_rate

    def interrupting(history, config):
        if history.step == 9:
            signal.raise_signal(signal.SIGINT)
        return schedule(history, config)

    with patch.object(loop, "learning_rate", interrupting), suppress(KeyboardInterrupt):
        train(**UNFINISHED)
    copy = shutil.copytree(WORK, "copy")
    keep_forecast(dco_cli.train(name="unfinished", resume=True, device="cpu", workdir=copy), FINER)
    shutil.rmtree(copy)


def make_study():
    settings = Variant.settings.fget
    narrow = property(lambda variant: settings(variant) | NARROW | (FEW_SLOTS if variant.model != "dco" else {}))
    with patch.object(Variant, "settings", narrow):
        dco_cli.reproduce(**STUDY, minutes=0.1, name="study", device="cpu", workdir=WORK)


def main():
    assert not hasattr(dco_cli, "load"), "Put the code of release 0.1.0 first on the path."
    for name, source in SOURCES.items():
        if not (path := Path(f"sources/{name}.nc")).exists():
            made = source()
            made.to_netcdf(path, encoding={name: {"zlib": True} for name in made.data_vars})
            dco_cli.prepare(xr.load_dataset(path), scale="native", name=name, workdir=WORK)
    for name, (training, forecasting) in RUNS.items():
        if not (WORK / "runs" / name).exists():
            keep_forecast(train(name=name, **training), forecasting)
    if not (WORK / "runs/.unfinished.partial").exists():
        make_unfinished()
    if not (WORK / "studies/study").exists():
        make_study()
    options = {name: forecasting for name, (_, forecasting) in RUNS.items()} | {"unfinished": FINER}
    Path("forecasts/options.json").write_text(json.dumps(options, indent=1) + "\n")
    for leftover in list(WORK.rglob(".*.lock")):
        leftover.unlink()
    # One feature cache is kept, to show that it opens. The others are made again as they are needed.
    for cache in WORK.glob("data/*/features"):
        if cache.parent.name != "region":
            shutil.rmtree(cache)


if __name__ == "__main__":
    for part in ("sources", "forecasts"):
        (FOLDER / part).mkdir(parents=True, exist_ok=True)
    with chdir(FOLDER):
        main()
