"""Train on sea temperature and on rain, and print the test scores beside those of the simple baselines.

python -m benchmarks.fields DATA [ROW...] --minutes 5

Finished runs in the work folder are used again, so the command can be stopped, or run in parts.
"""

import argparse
from pathlib import Path

import dco_cli
from benchmarks.days_ahead import trained
from benchmarks.tasks import prepared
from dco_cli.cli.startup import keep_freed_memory

ROWS = {
    "sst-1d": {"lead": "1d"},
    "sst-7d": {"lead": "7d"},
    "rain": {},
    "rain-ensemble": {"ensemble": True},
}


def measure(row: str, folder: Path, minutes: float) -> None:
    run = trained(row, prepared(folder, row.partition("-")[0]), minutes, **ROWS[row])
    scores = dco_cli.evaluate(run).isel(lead=0, channel=0)
    if "threshold" in scores.dims:
        scores = scores.sel(threshold=0.1)
    shown = ["rmse", "bias", "crps", "spread_error_ratio", "brier", "forecast_frequency", "observed_frequency"]
    table = scores[[name for name in shown if name in scores]].reset_coords(drop=True).to_dataframe()
    print(f"\n{run.name}: {dco_cli.inspect(run)['steps']} steps, {scores['windows'].item()} forecasts")
    print(table.to_string(float_format="{:.4g}".format), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DATA")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--minutes", type=float, default=5)
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {', '.join(unknown)}")
    keep_freed_memory()
    for row in arguments.rows or ROWS:
        measure(row, arguments.folder, arguments.minutes)
