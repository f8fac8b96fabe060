"""`dco train`: its options, and what it prints."""

from pathlib import Path
from typing import Annotated

from typer import Option

import dco_cli
from dco_cli.cli.console import keep_quiet, say, show_table
from dco_cli.cli.options import Data, Device, Overwrite, Workdir, command_line, data_names, run_names
from dco_cli.models.operators.registry import model_names

EXAMPLE = """dco train --model dco --lead 9h
  dco train --data coarse --lead 6h --minutes 3
  dco train --rollout 5d --ensemble"""
_EXAMPLE_REFINEMENT = 4  # from the paper's small grid to its large one


def command(
    model: Annotated[
        str | None, Option(help=f"The operator: {', '.join(model_names())}. Default: dco.", metavar="NAME")
    ] = None,
    lead: Annotated[
        list[str] | None,
        Option(
            help="The lead time, such as 9h, or several: 3h,6h,9h,12h. Default: one step of the data.", metavar="LIST"
        ),
    ] = None,
    rollout: Annotated[
        str | None,
        Option(
            help="The longest lead time that matters, such as 5d. The run predicts every changing input, and learns "
            "from its own rollouts. --lead is then the length of each pass: by default 6h, or one step of the data.",
            metavar="LEAD",
        ),
    ] = None,
    ensemble: Annotated[
        bool, Option("--ensemble", help="Make a probabilistic run, whose forecasts have calibrated members.")
    ] = False,
    data: Data = None,
    name: Annotated[
        str | None,
        Option(
            help="What to call the run. Default: a name made from the data set, the model and the leads.",
            metavar="TEXT",
        ),
    ] = None,
    preset: Annotated[
        str | None,
        Option(
            help="The model's settings: default, paper, or global for the paper's with fully connected networks.",
            metavar="NAME",
        ),
    ] = None,
    steps: Annotated[
        int | None,
        Option(help="A budget in training steps. Default: one that suits the data and the device.", metavar="N"),
    ] = None,
    minutes: Annotated[
        float | None,
        Option(help="A budget in minutes. With --steps, the first to run out ends the run.", metavar="N"),
    ] = None,
    seed: Annotated[
        int | None,
        Option(help="The random seed. With a budget in steps, it fixes the result on a CPU. Default: 0.", metavar="N"),
    ] = None,
    device: Device = "auto",
    config: Annotated[
        Path | None,
        Option(help="A TOML file of [model] and [training] settings. The other options win over it.", metavar="FILE"),
    ] = None,
    truth: Annotated[
        list[str] | None,
        Option(
            help="What to learn downscaling from: a finer data set of the same times, or station reports in CSV or "
            "NetCDF. Repeat it for several files.",
            metavar="NAME|FILE",
            autocompletion=data_names,
        ),
    ] = None,
    init: Annotated[
        str | None,
        Option(help="A run to fine-tune: training starts from its weights.", metavar="NAME", autocompletion=run_names),
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with the run called --name, or else with the newest unfinished one.")
    ] = False,
    overwrite: Overwrite = False,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Log for TensorBoard too, beside the CSV.")] = False,
    workdir: Workdir = None,
) -> None:
    """Train one operator, and keep the weights that validate best.

    Ctrl-C leaves a checkpoint, from which --resume goes on.
    """
    from dco_cli.training.distributed import is_rank_zero

    if not is_rank_zero():
        keep_quiet()
    path = dco_cli.train(
        data,
        model=model,
        lead=lead,
        rollout=rollout,
        ensemble=ensemble,
        name=name,
        preset=preset,
        steps=steps,
        minutes=minutes,
        seed=seed,
        device=device,
        config=config,
        truth=truth or None,
        init=init,
        resume=resume,
        overwrite=overwrite,
        tensorboard=tensorboard,
        workdir=workdir,
    )
    if is_rank_zero():
        _show_validation(path)
        show_forecast_command(path, workdir)


def _show_validation(path: Path) -> None:
    run = dco_cli.inspect(path)
    say(f"The run {run['name']} is at {path}, with the weights of step {run['best_step']} of {run['steps']}.")
    say(f"Data: {run['origin']}")
    lead = run["step"] if run["rollout"] else run["lead"]
    score = "RMSE of the mean of two members" if run["ensemble"] else "RMSE"
    say(f"{score} at {lead} on {run['validation_windows']} validation windows (latitude-weighted, root last):\n")
    rows = [(row["name"], row["units"], row["validation_rmse"], row["persistence_rmse"]) for row in run["targets"]]
    show_table(["channel", "units", "model", "persistence"], rows)
    if behind := [name for name, _, rmse, persistence_rmse in rows if rmse >= persistence_rmse]:
        say(f"\nThe model does not beat persistence on {', '.join(behind)}.")
    else:
        say("\nThe model beats persistence on every target.")
    if run["skill"]:
        say(f"Skill horizon: {run['skill_horizon']}. {run['skill']}")


def show_forecast_command(run: Path, workdir: Path | None) -> None:
    """Print a command that forecasts with the run from its example input, on a finer grid."""
    from dco_cli.runs import EXAMPLE_INPUT
    from dco_cli.storage.manifests import RunManifest

    spacing = f"{RunManifest.load(run).data.grid.spacing_deg / _EXAMPLE_REFINEMENT:g}deg"
    words = ("forecast", run / EXAMPLE_INPUT, "--run", run.name, "--grid", spacing, "-o", "out.nc")
    say(f"Try a forecast with: {command_line(*words, workdir=workdir)}")
