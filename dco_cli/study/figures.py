"""The paper's three figures, from our runs."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dco_cli.evaluation.maps import colour_range, draw_map, is_signed, titled_figure
from dco_cli.evaluation.plots import forecast_and_truth
from dco_cli.study.plan import Experiment, Part
from dco_cli.study.study import Study
from dco_cli.times import format_duration, format_time

_PAPERS_MODELS = ("dco", "deeponet", "loca", "ipot")
_MOST_CHANNELS = 4


def figures(study: Study, part: Part, table: pd.DataFrame) -> Iterator[Figure]:
    for preset in dict.fromkeys(variant.preset for variant in part.variants):
        if part.key == "figure1":
            yield _stability(study, part, preset, table)
        elif part.key in ("figure2", "figure3"):
            yield _maps(study, part, preset)


def _stability(study: Study, part: Part, preset: str, table: pd.DataFrame) -> Figure:
    """Learning curves at each lead, and the test error against lead."""
    title = f"Coupled phi(u, y) and decoupled phi(y), {preset} preset"
    figure = titled_figure(1, len(part.leads) + 1, title, study.data.manifest.origin, (4.2, 3.2))
    *curves, summary = figure.axes
    for colour, variant in enumerate(variant for variant in part.variants if variant.preset == preset):
        for axes, lead in zip(curves, part.leads, strict=True):
            for seed in range(study.seeds):
                if result := study.results.get(Experiment(variant, lead, False, seed).name):
                    axes.plot(*np.transpose(result.curve), color=f"C{colour}")
            axes.set(title=format_duration(lead), xlabel="step", ylabel="validation loss", yscale="log")
        rows = table[(table["preset"] == preset) & (table["model"] == variant.label)]
        summary.plot(rows.groupby("lead_hours")["normalised_mse"].mean(), "o-", color=f"C{colour}", label=variant.label)
    summary.set(title="test period", xlabel="lead (h)", ylabel="normalised MSE, mean of targets")
    summary.set_xticks([lead / timedelta(hours=1) for lead in part.leads])
    summary.legend()
    return figure


def _maps(study: Study, part: Part, preset: str) -> Figure:
    """The last test forecast. Zero-shot maps show the fields, to be searched for seams; the others show errors."""
    data, verification = study.data, study.verification(part.scale, part.leads[0])
    grid, window = verification.truth.grid, verification.windows[part.leads[0]][-1:]
    channels = data.manifest.channels(data.manifest.targets[:_MOST_CHANNELS])
    experiments = [Experiment(v, part.leads[0], False, 0) for v in part.variants if v.preset == preset]
    finished = [experiment for experiment in experiments if study.results.get(experiment.name)]
    shown = [experiment for experiment in finished if experiment.variant.model in _PAPERS_MODELS] or finished
    title = f"{format_duration(part.leads[0])} ahead from {format_time(data.times[window.current[0]])}, {preset} preset"
    figure = titled_figure(len(shown) + 1, len(channels), title, verification.truth.manifest.origin, (4.6, 2.2))
    names = [channel.name for channel in channels]
    pairs = [forecast_and_truth(study.run_of(e), data, verification.truth, window, names) for e in shown]
    for column, channel in enumerate(channels if pairs else []):
        top, *panels = figure.axes[column : (len(shown) + 1) * len(channels) : len(channels)]
        truth, fields = pairs[0][1][column], np.array([forecast[column] for forecast, _ in pairs])
        limits, kind = colour_range(truth, is_signed(channel)), "forecast"
        draw_map(top, truth, grid, f"{channel.name} truth", channel, limits)
        if part.key == "figure3":
            fields, limits, kind = fields - truth, colour_range(fields - truth, True), "error"
        for axes, field, experiment in zip(panels, fields, shown, strict=True):
            draw_map(axes, field, grid, f"{channel.name} {kind}: {experiment.variant.label}", channel, limits)
    return figure
