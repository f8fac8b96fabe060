"""Why a DCO with global slots can trail DeepONet: one change at a time, at equal steps.

python -m benchmarks.global_dco DATA_SET [--steps 1000]

The figures are the best validation RMSE, with the step that had it.
"""

import argparse
import tempfile
from typing import Any

import dco_cli
from dco_cli.data.dataset import DataSet
from dco_cli.storage.manifests import RunManifest

SHARED = {"preset": "global", "width": 128, "dropout": 0}
SHORT_KEYS, LONG_KEYS = {"slot_count": 128, "key_width": 32}, {"slot_count": 2, "key_width": 128}
ROWS: dict[str, dict[str, Any]] = {
    "DCO, 128 slots, keys of 32, IMFs at full size": SHORT_KEYS | {"imf_gain": 1},
    "DCO, 128 slots, keys of 32, IMFs at a tenth": SHORT_KEYS,
    "DCO, 2 slots, keys of 128, IMFs at full size": LONG_KEYS | {"imf_gain": 1},
    "DCO, 2 slots, keys of 128, IMFs at a tenth": LONG_KEYS,
    "DCO, 2 slots, keys of 128, no IMFs": LONG_KEYS | {"imfs": 0},
    "DeepONet, 128 basis functions": {"name": "deeponet", "slot_count": 128},
    "DeepONet, with DCO's IMFs at full size": {"name": "deeponet", "slot_count": 128, "imfs": 2, "imf_gain": 1},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", metavar="DATA_SET")
    parser.add_argument("--steps", type=int, default=1000)
    arguments = parser.parse_args()
    data = DataSet.find(arguments.data)
    print("| Model | Seconds | Best step |", " | ".join(data.manifest.targets), "|")
    for label, settings in ROWS.items():
        with tempfile.TemporaryDirectory() as workdir:
            config = {"model": SHARED | settings}
            run = RunManifest.load(dco_cli.train(data.path, steps=arguments.steps, config=config, workdir=workdir))
        assert run.best
        errors = " | ".join(f"{error:.4g}" for error in run.best.rmse.values())
        print(f"| {label} | {run.seconds:.0f} | {run.best.step} | {errors} |", flush=True)
