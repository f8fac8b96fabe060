"""What keeping a finer input's detail is worth, on the `surface` task (GFS).

python -m benchmarks.detail DATA --steps 3000

It trains at 5.625 degrees, and forecasts from the 1.40625-degree fields of every initial time in the validation period.
Each lead is scored wherever the series has its valid time.
"""

import argparse
from pathlib import Path

import numpy as np

import dco_cli
from benchmarks.tasks import prepared
from dco_cli.cli.startup import keep_freed_memory
from dco_cli.data.dataset import DataSet
from dco_cli.evaluation.sums import Sums, area_weights
from dco_cli.times import format_duration, parse_leads

LEADS = parse_leads("6h,1d,5d")
CHANNELS = ["t2m", "t850", "z500"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DATA")
    parser.add_argument("--steps", type=int, default=3000)
    arguments = parser.parse_args()
    keep_freed_memory()
    model = dco_cli.load(dco_cli.train(prepared(arguments.folder, "surface"), steps=arguments.steps))
    fine = DataSet(prepared(arguments.folder, "surface-large"))
    initial_times = fine.times[fine.windows("val", LEADS[0]).current]

    print(f"| Lead | Forecasts | Detail | {' | '.join(CHANNELS)} |\n{'|---' * (3 + len(CHANNELS))}|")
    for lead in LEADS:
        times = initial_times[np.isin(initial_times + np.timedelta64(lead), fine.times)]
        truth = fine.read_at(CHANNELS, times + np.timedelta64(lead, "s"))
        for detail in (False, True):
            forecast = model.forecast(fine.to_xarray(), time=times, lead=lead, grid="large", detail=detail)
            values = np.concatenate([forecast[name].values for name in CHANNELS], 1)
            errors = " | ".join(f"{rmse:.4g}" for rmse in Sums.of(values, truth, area_weights(fine.grid)).rmse)
            print(f"| {format_duration(lead)} | {len(times)} | {'Kept' if detail else 'Left out'} | {errors} |")
