"""How far noise of one 16-bit packing step moves a run's forecast, as a share of its validation error.

python benchmarks/packing_noise.py RUN_FOLDER
"""

import sys

import numpy as np
import xarray as xr

import dco_cli
from dco_cli.runs import EXAMPLE_INPUT, Run

run = Run.find(sys.argv[1])
clean = xr.load_dataset(run.path / EXAMPLE_INPUT)
noisy, random = clean.copy(deep=True), np.random.default_rng(0)
for field in noisy.data_vars.values():
    field.values += random.uniform(-1, 1, field.shape).astype("f4") * np.ptp(field.values) / 65535
shift = dco_cli.forecast(noisy, run=run.path) - dco_cli.forecast(clean, run=run.path)
rms = np.sqrt((shift**2).weighted(np.cos(np.deg2rad(shift.latitude))).mean())
for name, error in run.best.rmse.items():
    print(f"{name}: {float(rms[name]) / error:.2%}")
