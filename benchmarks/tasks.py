"""Prepare the short real series as data sets.

python -m benchmarks.tasks DATA [TASK...]

docs/benchmarks.md describes the folder.
"""

import sys
from pathlib import Path

import dco_cli
from dco_cli.storage.workspace import Location, Workspace

CONSTANTS = "static/constants_5.625deg.nc"
SURFACE_SPLIT = ("2021-03-11T12", "2021-03-15T12")
# The files, the first validation and test times, and further options.
TASKS = {
    "upper": (["gfs-2021/5.625deg/[zt][58]*.nc", CONSTANTS], ("2021-04-15T00", "2021-04-20T18"), {}),
    "surface": (["gfs-2021/5.625deg", CONSTANTS], SURFACE_SPLIT, {}),
    "surface-large": (["gfs-2021/1.40625deg", "static/constants_1.40625deg.nc"], SURFACE_SPLIT, {"scale": "large"}),
    "wind": (["gfs-2026/5.625deg", CONSTANTS], ("2026-04-23T12", "2026-04-28T00"), {}),
    "msl": (["era5/msl_2025-2026_2.5deg.zarr", CONSTANTS], ("2026-02-01T18", "2026-02-11T00"), {}),
    "uk": (["era5/t2m_2019-03_uk.grib"], ("2019-03-23T00", "2019-03-26T00"), {"scale": "native", "step": "3h"}),
    "europe": (["regional/europe_2000-2008.nc"], ("2007-01-01", "2008-01-01"), {"scale": "native"}),
    "sst": (["regional/sst_2000-2012.nc"], ("2011-01-01", "2012-01-01"), {}),
    "rain": (["regional/rain_2000-2012.nc"], ("2011-01-01", "2012-01-01"), {"drop_nan": True}),
}


def prepared(folder: Path, task: str, workdir: Location | None = None) -> Path:
    """The task's data set, which is made unless the work folder has it."""
    if not (path := Workspace(workdir).data.path(task)).exists():
        files, (val_from, test_from), options = TASKS[task]
        paths = [folder / file for file in files]
        dco_cli.prepare(paths, name=task, val_from=val_from, test_from=test_from, workdir=workdir, **options)
    return path


if __name__ == "__main__":
    for task in sys.argv[2:] or TASKS:
        print(prepared(Path(sys.argv[1]), task))
