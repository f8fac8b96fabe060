"""EMD and the coupling in the default preset, on the tasks where they should matter most.

python -m benchmarks.ablations DATA [CASE...] [--seeds 3] [--steps 400]

Every variant of a case has the same network, steps and seeds. Scores are on the validation period, since they choose
the defaults. Each is the change in RMSE from the whole model, as a mean over the targets.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import dco_cli
from benchmarks.tasks import prepared

NETWORK = {"width": 16, "depth": 2}
VARIANTS: dict[str, dict[str, Any]] = {
    "whole": {"imfs": 2},
    "no EMD": {"imfs": 0},
    "EMD along the axes": {"imfs": 4, "imfs_along": "axes"},
    "decoupled": {"imfs": 2, "coupled": False},
}
STATIONS = "stations/gfs_t2m_points_2021.csv"


class Case(NamedTuple):
    """A task, with what a run of it learns from and how far it is scored."""

    task: str
    batch_size: int
    finer_task: str | None = None
    reports: str | None = None
    rollout: str | None = None


CASES = {
    "little data": Case("surface", 2, reports=STATIONS),  # its runs are scored at the stations too
    "rain": Case("rain", 1),
    "rollouts": Case("europe", 8, rollout="3d"),
    "fine queries": Case("surface", 2, finer_task="surface-large"),
}


def rmse(folder: Path, case: Case, settings: dict[str, Any], seed: int, steps: int) -> dict[str, np.ndarray]:
    """Train one run. Returns each target's RMSE on a grid and, with reports, at the stations."""
    data = prepared(folder, case.task)
    finer = prepared(folder, case.finer_task) if case.finer_task else None
    reports = folder / case.reports if case.reports else None
    config = {"model": NETWORK | settings, "training": {"batch_size": case.batch_size}}
    truths = {"": finer} | ({", stations": reports} if reports else {})
    with tempfile.TemporaryDirectory() as workdir:
        options = {"steps": steps, "seed": seed, "rollout": case.rollout, "truth": finer or reports}
        run = dco_cli.train(data, config=config, workdir=workdir, **options)
        scores = {
            where: dco_cli.evaluate(
                run, data=data, truth=truth, split="val", lead=case.rollout, baselines="persistence"
            )
            for where, truth in truths.items()
        }
    return {where: score.rmse.sel(model=run.name).isel(lead=-1).values for where, score in scores.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=400)
    arguments = parser.parse_args()
    for name in arguments.cases:
        scores = {
            variant: [
                rmse(arguments.folder, CASES[name], settings, seed, arguments.steps) for seed in range(arguments.seeds)
            ]
            for variant, settings in VARIANTS.items()
        }
        for where in scores["whole"][0]:
            whole = np.mean([one[where] for one in scores["whole"]], 0)
            print(f"{name}{where}: the whole model has", *(f"{value:.4g}" for value in whole))
            for variant, by_seed in scores.items():
                changes = [100 * np.nanmean(one[where] / whole - 1) for one in by_seed]
                spread = f"seeds {min(changes):+.1f} to {max(changes):+.1f}"
                print(f"  {variant:20} {np.mean(changes):+.1f}%  ({spread})", flush=True)


if __name__ == "__main__":
    main()
