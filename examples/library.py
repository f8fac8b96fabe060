"""The whole job from Python, on the bundled sample of simulated weather."""

from importlib.resources import files
from pathlib import Path

import xarray as xr

import dco_cli

here = Path(__file__).parent
weather = xr.load_dataset(files("dco_cli") / "assets/sample.nc")

data = dco_cli.prepare(weather, targets=["z500", "t850"])
run = dco_cli.train(data, lead="9h", config=here / "small.toml")

scores = dco_cli.evaluate(run)
print(scores.attrs["origin"])
print(scores["rmse"].sel(lead="9h").to_pandas())

fine = dco_cli.forecast(weather, run=run, grid="1.40625deg")
print(fine["t850"].sizes)

stations = dco_cli.forecast(weather, run=run, points=here / "stations.csv")
print(stations.to_dataframe()[["name", "valid_time", "t850"]])
