"""The whole job on the bundled sample of simulated weather."""

from dataclasses import dataclass
from importlib.resources import as_file, files
from pathlib import Path

import xarray as xr

from dco_cli.data.prepare import prepare
from dco_cli.evaluation.evaluate import evaluate
from dco_cli.evaluation.plots import plot
from dco_cli.storage.disk import unused_path
from dco_cli.storage.workspace import Location, Workspace
from dco_cli.training.train import train

STEPS = 400
_MOST_MINUTES = 1.0  # a slow machine takes fewer steps
_CONFIG = {"model": {"width": 32, "depth": 2}, "training": {"batch_size": 2}}  # as a budget of seconds would get


@dataclass(frozen=True)
class Demo:
    """What `demo` made.

    Attributes:
        run: The run's folder.
        scores: Its scores, as `evaluate` returns them.
        map: A picture of the truth, the forecast and its error.
    """

    run: Path
    scores: xr.Dataset
    map: Path


def demo(*, steps: int = STEPS, workdir: Location | None = None) -> Demo:
    """Prepare the bundled sample of simulated weather, train for a lead of 9 hours, score and plot.

    It needs no network.

    Args:
        steps: The training budget. Training also ends after a minute.
        workdir: The work folder. Default: `DCO_WORKDIR`, or `./dco-work`.

    Returns:
        The run's folder as `run`, its `scores`, and the path of its `map`.
    """
    space = Workspace(workdir)
    with as_file(files("dco_cli") / "assets/sample.nc") as sample:
        data = prepare(sample, name=space.data.free_name("simulated-sample"), workdir=workdir)
    name = space.runs.free_name("demo")
    run = train(data, lead="9h", name=name, steps=steps, minutes=_MOST_MINUTES, config=_CONFIG, workdir=workdir)
    picture = plot(run, output=unused_path(space.root / f"{name}.png"), workdir=workdir)
    return Demo(run, evaluate(run, workdir=workdir), picture)
