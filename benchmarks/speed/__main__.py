"""Time dco beside its peers, and print a Markdown table. The peers come with `pip install -e '.[benchmark]'`.

python -m benchmarks.speed DATA --archive ARCHIVE [ROW...]

DATA is the folder of real data (docs/benchmarks.md). ARCHIVE comes from `benchmarks/simulate.py archive`.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks.speed import (
    coupling,
    emd,
    evaluate,
    features,
    forecast,
    growth,
    meshes,
    prepare,
    release,
    start,
    training,
)
from benchmarks.speed.timing import HEADER, Folders, Row

ROWS: dict[str, Callable[[Folders], Iterable[Row]]] = {
    "emd": emd.rows,
    "features": features.rows,
    "prepare": prepare.rows,
    "meshes": meshes.rows,
    "growth": growth.rows,
    "coupling": coupling.rows,
    "deeponet": training.deeponet_rows,
    "fno": training.fno_rows,
    "step": training.step_rows,
    "forecast": forecast.rows,
    "evaluate": evaluate.rows,
    "release-upper": release.upper_rows,
    "release-simulated": release.simulated_rows,
    "release-fine": release.fine_rows,
    "help": start.rows,
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path, metavar="DATA")
parser.add_argument("--archive", type=Path, required=True)
parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
arguments = parser.parse_intermixed_args()
if unknown := [name for name in arguments.rows if name not in ROWS]:
    sys.exit(f"There is no row {', '.join(unknown)}. Choose from {', '.join(ROWS)}.")

print(HEADER, flush=True)
for name in arguments.rows or ROWS:
    with tempfile.TemporaryDirectory(prefix="dco-speed-") as scratch:
        for row in ROWS[name](Folders(arguments.data.resolve(), arguments.archive.resolve(), Path(scratch))):
            print(row, flush=True)
