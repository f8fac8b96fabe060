from pathlib import Path
from typing import Annotated

from typer import Option

import dco_cli
from dco_cli.cli.console import keep_quiet, say, show_table
from dco_cli.cli.options import Data, Device, Overwrite, Truth, Workdir, command_line, run_names
from dco_cli.models.operators.registry import model_names

EXAMPLE = "dco train --model dco --lead 9h\n  dco train --data coarse --lead 6h --minutes 3"


def command(
    model: Annotated[str | None, Option(help=f"One of {', '.join(model_names())}. Default: dco.")] = None,
    lead: Annotated[
        list[str] | None,
        Option(help="How far ahead to forecast, such as 9h, or several: 3h,6h,9h,12h. Default: one step."),
    ] = None,
    data: Data = None,
    name: Annotated[str | None, Option(help="What to call the run.")] = None,
    preset: Annotated[str | None, Option(help="default, or paper for the paper's text taken literally.")] = None,
    steps: Annotated[
        int | None, Option(help="A budget in steps. Default: one that suits the data and the device.")
    ] = None,
    minutes: Annotated[float | None, Option(help="A budget in minutes. With --steps, the first to run out.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    device: Device = "auto",
    config: Annotated[Path | None, Option(help="A TOML file of [model] and [training] settings.")] = None,
    truth: Truth = None,
    init: Annotated[str | None, Option(help="A run whose weights to start from.", autocompletion=run_names)] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the named run, or the newest unfinished one.")] = False,
    overwrite: Overwrite = False,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Log for TensorBoard too, beside the CSV.")] = False,
    workdir: Workdir = None,
) -> None:
    """Fit one operator, and keep the weights that validate best.

    Ctrl-C leaves a checkpoint, from which --resume goes on.
    """
    from dco_cli.training.distributed import is_rank_zero

    if not is_rank_zero():
        keep_quiet()
    path = dco_cli.train(
        data,
        model=model,
        lead=lead,
        name=name,
        preset=preset,
        steps=steps,
        minutes=minutes,
        seed=seed,
        device=device,
        config=config,
        truth=truth,
        init=init,
        resume=resume,
        overwrite=overwrite,
        tensorboard=tensorboard,
        workdir=workdir,
    )
    if not is_rank_zero():
        return
    run = dco_cli.inspect(path)
    say(f"The run {run['name']} is at {path}, with the weights of step {run['best_step']} of {run['steps']}.")
    say(f"Data: {run['origin']}")
    say(f"RMSE at {run['lead']} on {run['validation_windows']} validation windows (latitude-weighted, root last):\n")
    rows = [(t["name"], t["units"], t["validation_rmse"], t["persistence_rmse"]) for t in run["targets"]]
    show_table(["channel", "units", "model", "persistence"], rows)
    behind = [name for name, _, ours, theirs in rows if ours >= theirs]
    say(
        f"\nThe model does not beat persistence on {', '.join(behind)}."
        if behind
        else "\nThe model beats persistence on every target."
    )
    show_forecast_command(path, workdir)


def show_forecast_command(run: Path, workdir: Path | None) -> None:
    from dco_cli.runs import EXAMPLE_INPUT
    from dco_cli.storage.manifests import RunManifest

    spacing = f"{RunManifest.load(run).data.grid.spacing_deg / 4:g}deg"
    words = ("forecast", run / EXAMPLE_INPUT, "--run", run.name, "--grid", spacing, "-o", "out.nc")
    say(f"Try a forecast with: {command_line(*words, workdir=workdir)}")
