"""The scaling study: train several sizes of the default DCO for one budget, beside the size that it would choose.

python -m benchmarks.scaling DATA_SET --minutes 0.17 2 --sizes 16x2 32x2 32x6 64x6

A size is a width and a depth. Each gets the batch, the rate and the dropout that the defaults give it. The figures are
the RMSE over the whole validation period.
"""

import argparse
import tempfile

import dco_cli
from dco_cli.cli.startup import keep_freed_memory
from dco_cli.data.dataset import DataSet
from dco_cli.storage.manifests import RunManifest

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", metavar="DATA_SET")
    parser.add_argument("--lead")
    parser.add_argument("--minutes", type=float, nargs="+", default=[1 / 6, 2])
    parser.add_argument("--sizes", nargs="*", default=["16x2", "32x2", "32x6", "64x6"])
    arguments = parser.parse_args()
    keep_freed_memory()
    data = DataSet.find(arguments.data)
    print("| Minutes | Size | Steps | Batch |", " | ".join(data.manifest.targets), "|")
    for minutes in arguments.minutes:
        done = set()
        for size in [None, *arguments.sizes]:
            if size in done:
                continue
            model = dict(zip(("width", "depth"), map(int, size.split("x")), strict=True)) if size else {}
            with tempfile.TemporaryDirectory() as workdir:
                run = dco_cli.train(
                    data.path, lead=arguments.lead, minutes=minutes, config={"model": model}, workdir=workdir
                )
                rmse = dco_cli.evaluate(run, data=data.path, split="val", baselines="none")["rmse"].values.ravel()
                manifest = RunManifest.load(run)
            taken = "{width}x{depth}".format(**manifest.config.model.operator_settings)
            done.add(taken)
            cells = [
                f"{minutes:.3g}",
                taken if size else f"{taken}, chosen",
                manifest.steps_done,
                manifest.config.training.batch_size,
            ]
            print("|", " | ".join(map(str, cells + [f"{one:.4g}" for one in rmse])), "|", flush=True)
