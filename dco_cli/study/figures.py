"""The paper's three figures, from our runs."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dco_cli.evaluation.figures.layout import titled_figure
from dco_cli.evaluation.figures.maps import colour_range, draw_map, is_signed
from dco_cli.evaluation.figures.run_figures import forecast_and_truth
from dco_cli.study.plan import PAPER_RIVALS, Experiment, Part
from dco_cli.study.study import Study
from dco_cli.times import format_duration, format_time

_PAPERS_MODELS = ("dco", *PAPER_RIVALS)
_MOST_CHANNELS = 4  # side by side, within the page's width
_CURVES_INCHES = (4.2, 3.2)
_MAP_HEIGHT_INCHES, _MAP_LABELS_INCHES = 2.2, (1.4, 0.6)  # the labels and the colour bar, across and down
_MAP_ASPECTS = (0.8, 2)


def figures(study: Study, part: Part, table: pd.DataFrame) -> Iterator[tuple[str, Figure]]:
    """Draw a part's figure for each preset, with its name, from its rows of the results. A table has none."""
    for preset in dict.fromkeys(variant.preset for variant in part.variants):
        if part.key == "figure1":
            yield f"{part.key}-{preset}", _stability(study, part, preset, table)
        elif part.key in ("figure2", "figure3"):
            yield f"{part.key}-{preset}", _maps(study, part, preset)


def _stability(study: Study, part: Part, preset: str, table: pd.DataFrame) -> Figure:
    """Learning curves at each lead, and the test error against lead."""
    title = f"Coupled phi(u, y) and decoupled phi(y), {preset} preset"
    figure = titled_figure(1, len(part.leads) + 1, title, study.data.manifest.origin, _CURVES_INCHES)
    *curves, summary = figure.axes
    variants = [variant for variant in part.variants if variant.preset == preset]
    for index, variant in enumerate(variants):
        colour = f"C{index}"
        for axes, lead in zip(curves, part.leads, strict=True):
            for seed in range(study.seeds):
                if result := study.results.get(part.experiment(variant, lead, seed).name):
                    axes.plot(*np.transpose(result.curve), color=colour)
            axes.set(title=format_duration(lead), xlabel="step", ylabel="validation loss", yscale="log")
        rows = table[(table["preset"] == preset) & (table["model"] == variant.label)]
        summary.plot(rows.groupby("lead_hours")["normalised_mse"].mean(), "o-", color=colour, label=variant.label)
    summary.set(title="test period", xlabel="lead (h)", ylabel="normalised MSE, mean of targets")
    summary.set_xticks([lead / timedelta(hours=1) for lead in part.leads])
    summary.set_ylim(0, 1.1 * summary.get_ylim()[1])
    summary.legend()
    return figure


def _maps(study: Study, part: Part, preset: str) -> Figure:
    """The last test forecast. Zero-shot maps show the fields, to be searched for seams; the others show errors."""
    data, lead = study.inputs(part.on_coarse), part.leads[0]
    truth, window = study.truths.open(part.scale, study.folder), data.windows("test", lead)[-1:]
    names = data.manifest.targets[:_MOST_CHANNELS]
    shown = _shown_experiments(study, part, preset)
    title = f"{format_duration(lead)} ahead from {format_time(data.times[window.current[0]])}, {preset} preset"
    aspect = float(np.clip(np.ptp(truth.grid.lon) / np.ptp(truth.grid.lat), *_MAP_ASPECTS))
    across, down = _MAP_LABELS_INCHES
    inches = (across + aspect * (_MAP_HEIGHT_INCHES - down), _MAP_HEIGHT_INCHES)
    figure = titled_figure(len(shown) + 1, len(names), title, truth.manifest.origin, inches)
    if not shown:
        return figure

    pairs = [forecast_and_truth(study.run_of(experiment), data, truth, window, names) for experiment in shown]
    forecasts = np.concatenate([forecast for forecast, _ in pairs])  # (experiment, channel, row, column)
    observations = pairs[0][1]
    panels = np.array(figure.axes).reshape(len(shown) + 1, len(names))
    for column, channel in enumerate(data.manifest.channels(names)):
        fields, observed = forecasts[:, column], observations[column]
        limits, kind = colour_range(observed, is_signed(channel)), "forecast"
        draw_map(panels[0, column], observed, truth.grid, f"{channel.name} truth", channel, limits)
        if part.key == "figure3":
            fields = fields - observed
            limits, kind = colour_range(fields, centred=True), "error"
        for axes, field, experiment in zip(panels[1:, column], fields, shown, strict=True):
            draw_map(axes, field, truth.grid, f"{channel.name} {kind}: {experiment.variant.label}", channel, limits)
    return figure


def _shown_experiments(study: Study, part: Part, preset: str) -> list[Experiment]:
    """The first seed of each finished model: those that the paper shows or, with none of them, all."""
    variants = [variant for variant in part.variants if variant.preset == preset]
    experiments = [part.experiment(variant, part.leads[0]) for variant in variants]
    finished = [experiment for experiment in experiments if study.results.get(experiment.name)]
    return [experiment for experiment in finished if experiment.variant.model in _PAPERS_MODELS] or finished
