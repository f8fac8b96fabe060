"""Compare settings by blocked cross-validation over a data set's training and validation periods.

python benchmarks/crossval.py upper --steps 1500 "" "model.depth = 4" "training.reversal = 0"

Each variant is a line of TOML, or several joined by semicolons. A fold holds out one fifth of the times, as
a block, and has its own seed. The test period is never read. Figures are for the last weights, not the best.
"""

import argparse
import tempfile
import tomllib

import numpy as np
import pandas as pd
import xarray as xr

import dco_cli
from dco_cli.data.dataset import DataSet

_FOUR_YEARS = np.timedelta64(1461, "D")  # the same sun, in a later period


def fold_of(data: DataSet, fold: int, workdir: str) -> str:
    """A data set whose validation period is the block, and whose test period is a copy of that."""
    fields = data.to_xarray().isel(time=slice(data.period("val").stop)).load().drop_encoding()
    block = np.array_split(fields.time.values, 5)[fold]
    later = _FOUR_YEARS * (1 + (data.times[-1] - data.times[0]) // _FOUR_YEARS)
    moved = [fields.sel(time=block).assign_coords(time=block + n * later) for n in (1, 2)]
    series = xr.concat([fields.drop_sel(time=block), *moved], "time", data_vars="minimal")
    split = {"val_from": str(block[0] + later), "test_from": str(block[0] + 2 * later)}
    channels = {"inputs": data.manifest.inputs, "targets": data.manifest.targets}
    return str(dco_cli.prepare(series, scale="native", step=data.manifest.step, workdir=workdir, **split, **channels))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("variants", nargs="+")
    parser.add_argument("--truth")
    parser.add_argument("--lead")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--folds", type=int, nargs="+", default=[0, 4], choices=range(5))
    arguments = parser.parse_intermixed_args()
    squares: dict[str, list[pd.Series]] = {variant: [] for variant in arguments.variants}
    for fold in arguments.folds:
        with tempfile.TemporaryDirectory() as workdir:
            data, truth = (n and fold_of(DataSet.find(n), fold, workdir) for n in (arguments.data, arguments.truth))
            for variant, held in squares.items():
                config = tomllib.loads(variant.replace(";", "\n"))
                config["training"] = {"steps": arguments.steps} | config.get("training", {})
                run = dco_cli.train(data, truth=truth, lead=arguments.lead, config=config, seed=fold, workdir=workdir)
                held.append(pd.read_csv(run / "log.csv").filter(like="val_rmse").iloc[-1] ** 2)
    table = pd.DataFrame({variant or "default": np.sqrt(sum(held) / len(held)) for variant, held in squares.items()})
    print(table.T.to_string(float_format="{:.4g}".format))
