"""Error against training step, and against lead."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from dco_cli.evaluation.maps import plain, titled_figure
from dco_cli.evaluation.verification import BASELINES
from dco_cli.runs import LOG, Run
from dco_cli.times import format_leads


def _panels(count: int, title: str, origin: str) -> Figure:
    columns = min(3, count)
    figure = titled_figure(-(-count // columns), columns, title, origin, (4.6, 3.2))
    for axes in figure.axes[count:]:
        axes.remove()
    return figure


def error_by_lead(scores: xr.Dataset, names: list[str]) -> Figure:
    """From what `evaluate` returns."""
    figure = _panels(len(names), f"Error by lead in the {scores.attrs['split']} period", scores.attrs["origin"])
    hours = scores["lead"].values / np.timedelta64(1, "h")
    for axes, name in zip(figure.axes, names, strict=True):
        rmse = scores["rmse"].sel(channel=name)
        for model in rmse["model"].values:
            style = "--" if model in BASELINES else "-"
            axes.plot(hours, rmse.sel(model=model), style, marker=".", label=plain(f" {model}"))
        axes.set(title=name, xlabel="lead (hours)", ylabel=plain(f"RMSE ({rmse['units'].item()})"))
        axes.set(xlim=(0, None), ylim=(0, None))
        axes.legend(fontsize=8)
    return figure


def learning_curves(run: Run, names: list[str]) -> Figure:
    manifest, log = run.manifest, pd.read_csv(run.path / LOG)
    title = f"{run.name}: learning curves at {format_leads(manifest.leads)}"
    figure = _panels(len(names) + 1, title, manifest.data.origin)
    loss, *panels = figure.axes
    loss.plot(log["step"], log["train_loss"], label="training")
    loss.plot(log["step"], log["val_loss"], label="validation")
    loss.set(title="loss", yscale="log")
    for axes, channel in zip(panels, manifest.data.channels(names), strict=True):
        axes.plot(log["step"], log[f"val_rmse_{channel.name}"], color="C1", label="validation")
        axes.axhline(run.best.persistence_rmse[channel.name], color="grey", linestyle="--", label="persistence")
        axes.set(title=channel.name, ylabel=plain(f"RMSE ({channel.units})"), ylim=(0, None))
    for axes in figure.axes:
        axes.axvline(run.best.step, color="black", linewidth=0.6, linestyle=":", label="weights kept")
        axes.set_xlabel("step")
        axes.legend(fontsize=8)
    return figure
