"""Learn t2m at 300 points from their gappy reports, and print the test RMSE there, and at 100 that are left out.

python -m benchmarks.stations DATA --minutes 10

Finished runs in the work folder are used again.
"""

import argparse
from pathlib import Path

import pandas as pd

import dco_cli
from benchmarks.days_ahead import trained
from benchmarks.tasks import prepared
from dco_cli.cli.startup import keep_freed_memory


def show(title: str, run: Path, reports: pd.DataFrame, split: str) -> None:
    rmse = dco_cli.evaluate(run, truth=reports, split=split)["rmse"].squeeze(drop=True)
    print(f"\n{title}\n{rmse.to_series().to_string(float_format='{:.3f}'.format)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DATA")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    keep_freed_memory()
    data = prepared(arguments.folder, "surface")
    reports = pd.read_csv(arguments.folder / "stations/gfs_t2m_points_2021.csv")
    run = trained("stations", data, arguments.minutes, truth=reports)
    show(f"All 300, after {dco_cli.inspect(run)['steps']} steps", run, reports, arguments.split)

    # The network learns from the grid alone, so it is the same for any stations, and need not be trained again.
    is_left_out = reports["station"].isin(sorted(set(reports["station"]))[2::3])
    frozen = {"training": {"steps": 1, "learning_rate": 1e-12}}
    fewer = dco_cli.train(
        data, truth=reports[~is_left_out], init=run, config=frozen, name="stations-200", overwrite=True
    )
    show("Every third, learned from the other 200", fewer, reports[is_left_out], arguments.split)
