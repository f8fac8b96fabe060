"""Train on the short real series, and print the test errors beside those of the simple baselines.

python -m benchmarks.skill DATA [ROW...] --minutes 10 --models dco fno

Finished runs in the work folder are used again, so the command can be stopped, or run in parts.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import dco_cli
from benchmarks.tasks import prepared
from dco_cli.cli.startup import keep_freed_memory
from dco_cli.evaluation.baselines import BASELINES
from dco_cli.models.operators.registry import BUILT_IN
from dco_cli.storage.workspace import Workspace


class Row(NamedTuple):
    """A task of `benchmarks.tasks`, with the lead and the channels that it is scored at."""

    task: str
    origin: str
    lead: str
    channels: list[str]
    truth: str | None = None


ROWS = {
    "upper": Row("upper", "GFS", "6h", ["z500", "t850"]),
    "surface": Row("surface", "GFS", "6h", ["t2m"]),
    "wind": Row("wind", "GFS", "6h", ["u10", "v10"]),
    "msl": Row("msl", "ERA5", "6h", ["msl"]),
    "upper-12h": Row("upper", "GFS", "12h", ["z500", "t850"]),
    "surface-fine": Row("surface", "GFS", "6h", ["z500", "t850", "t2m"], "surface-large"),
    "surface-large": Row("surface-large", "GFS", "6h", ["z500", "t850", "t2m"]),
    "europe": Row("europe", "ERA-Interim", "1d", ["z500", "t850", "msl"]),
    "uk-3h": Row("uk", "ERA5", "3h", ["t2m"]),
    "uk-9h": Row("uk", "ERA5", "9h", ["t2m"]),
}
# neuraloperator's FNO as it comes: the two states in, the change out, and AdamW.
PLAIN_FNO = {
    "model": {"name": "fno", "states": "apart", "width": 32, "slot_count": 16, "linear_skip": False},
    "training": {"optimiser": "adamw", "weight_decay": 1e-4},
}
CONFIGS = {name: {"model": {"name": name}} for name in BUILT_IN} | {"plain-fno": PLAIN_FNO}


def lines(key: str, arguments: argparse.Namespace) -> list[list[str]]:
    """Train each model on one row's task, and return the table's cells for each of its channels."""
    row, folders = ROWS[key], Workspace().runs
    data, truth = (task and prepared(arguments.folder, task) for task in (row.task, row.truth))
    budget = {"steps": arguments.steps} if arguments.steps else {"minutes": arguments.minutes}
    ((unit, amount),) = budget.items()
    names = [f"{key}-{model}-{amount:g}{unit}" for model in arguments.models]
    for name, model in zip(names, arguments.models, strict=True):
        resume = name in folders.unfinished() or folders.path(name).exists()
        options = {"lead": row.lead, "truth": truth, "config": CONFIGS[model], "device": arguments.device}
        dco_cli.train(data, name=name, resume=resume, **budget, **options)
    rmse = dco_cli.evaluate(names, truth=truth, device=arguments.device)["rmse"].isel(lead=0)
    found = []
    for channel in row.channels:
        errors = [rmse.sel(model=model, channel=channel).item() for model in [*names, *BASELINES]]
        found.append([f"`{key}`", row.origin, row.lead, channel, *(f"{error:.4g}" for error in errors)])
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DATA")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--models", nargs="+", choices=CONFIGS, default=["dco"])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--steps", type=int, help="in place of --minutes")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {', '.join(unknown)}")
    keep_freed_memory()
    header = ["Row", "Data", "Lead", "Channel", *arguments.models, *BASELINES]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for key in arguments.rows or ROWS:
        for cells in lines(key, arguments):
            print(f"| {' | '.join(cells)} |", flush=True)
