"""Train and score the default DCO on short real series, through the command, with its time and peak memory.

python benchmarks/tasks.py DATA_FOLDER upper uk --minutes 3

docs/benchmarks.md describes the folder. With --minutes 0 the data sets are prepared and nothing is trained.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

CONSTANTS = "static/constants_5.625deg.nc"
SURFACE_SPLIT = "2021-03-11T12 2021-03-15T12"
# The files, further options, the first validation and test times, and the lead.
TASKS = {
    "upper": (["gfs-2021/5.625deg/[zt][58]*.nc", CONSTANTS], "", "2021-04-15T00 2021-04-20T18", "6h"),
    "surface": (["gfs-2021/5.625deg", CONSTANTS], "", SURFACE_SPLIT, "6h"),
    "surface-large": (["gfs-2021/1.40625deg", "static/constants_1.40625deg.nc"], "--scale large", SURFACE_SPLIT, "6h"),
    "wind": (["gfs-2026/5.625deg", CONSTANTS], "", "2026-04-23T12 2026-04-28T00", "6h"),
    "msl": (["era5/msl_2025-2026_2.5deg.zarr", CONSTANTS], "", "2026-02-01T18 2026-02-11T00", "6h"),
    "uk": (["era5/t2m_2019-03_uk.grib"], "--scale native --step 3h", "2019-03-23T00 2019-03-26T00", "9h"),
}


def dco(*words: object) -> None:
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "dco_cli", *map(str, words)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(1)
    print(
        f"== dco {words[0]}: {time.perf_counter() - started:.1f} s, peak {usage.ru_maxrss / 1e3:.0f} MB\n", flush=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--minutes", type=float, default=3)
    arguments = parser.parse_args()
    for task in arguments.tasks:
        files, options, split, lead = TASKS[task]
        (val_from, test_from), named = split.split(), ["--name", task, "--overwrite"]
        paths = [arguments.folder / file for file in files]
        dco("prepare", *paths, *options.split(), "--val-from", val_from, "--test-from", test_from, *named)
        if arguments.minutes:
            dco("train", "--model", "dco", "--data", task, "--lead", lead, "--minutes", arguments.minutes, *named)
            dco("evaluate", task)
