import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import dco_cli
from dco_cli import DcoError
from dco_cli.evaluation.figures.maps import draw_map
from dco_cli.geometry.grid import Grid
from dco_cli.variables import Channel
from tests.weather import weather

FIELDS = weather(periods=4)


@pytest.mark.parametrize("name", ["globe", "region"])
@pytest.mark.parametrize("kind", ["maps", "curves"])
def test_a_runs_figures_name_their_data_and_units(home, name, kind):
    text = dco_cli.plot(name, kind=kind, output="figure.svg", workdir=home).read_text()
    assert "Simulated waves" in text and "m2 s-2" in text
    assert ("forecast minus truth" if kind == "maps" else "persistence") in text


def test_a_forecast_file_is_drawn_to_a_new_picture_each_time(run):
    dco_cli.forecast(run / "input.nc", run=run, grid="5deg", output="out.nc")
    first, second = dco_cli.plot("out.nc"), dco_cli.plot("out.nc", channels="t850")
    assert Image.open(first).height > Image.open(second).height


def test_the_coast_is_where_it_belongs():
    grid, axes = Grid.of(np.arange(-46, -38.0), np.arange(142, 151.0)), Figure().subplots()
    draw_map(axes, np.zeros(grid.shape), grid, "", Channel("x", "", ""), (0, 1))
    coast = np.concatenate([path.vertices for path in axes.collections[-1].get_paths()])
    assert coast[:, 1].min() == pytest.approx(-43.6, abs=0.2)  # the southern tip of Tasmania


def test_a_time_outside_the_test_period_is_refused(home):
    with pytest.raises(DcoError, match="test period"):
        dco_cli.plot("globe", time="2020-02-21", output="figure.png", workdir=home)


@pytest.fixture(scope="module")
def scores(home):
    return dco_cli.evaluate("globe", lead="12h", workdir=home)


def drawn_field(figure):
    return figure.axes[0].collections[0].get_array()


def test_a_figure_is_written_only_where_asked():
    assert isinstance(dco_cli.plot(FIELDS, figure=True), Figure) and not list(Path().iterdir())
    assert isinstance(dco_cli.plot(FIELDS, figure=True, output="a.png"), Figure) and Path("a.png").is_file()
    assert Image.open(dco_cli.plot(FIELDS)).size == Image.open("a.png").size


@pytest.mark.parametrize("time", [FIELDS.time[1], FIELDS.time.values[1], FIELDS.indexes["time"][1], "2020-02-20T06"])
def test_fields_are_drawn_at_the_time_asked_for(time):
    figure = dco_cli.plot(FIELDS.t850, time=time, figure=True)
    np.testing.assert_array_equal(drawn_field(figure), FIELDS.t850[1])
    assert "2020-02-20T06:00" in figure.get_suptitle()


def test_a_difference_is_drawn_though_no_temperature_is_so_low():
    change = (FIELDS.t850[1] - FIELDS.t850[0]).assign_attrs(units="degC")
    np.testing.assert_array_equal(drawn_field(dco_cli.plot(change, figure=True)), change)


def test_a_forecast_and_any_part_of_it_are_drawn_at_their_valid_time(run):
    forecast = dco_cli.forecast(FIELDS, run=run, grid=10, time="all")
    for part in (forecast, forecast.z500, forecast.z500[-1, 0]):
        figure = dco_cli.plot(part, figure=True)
        np.testing.assert_array_equal(drawn_field(figure), forecast.z500[-1, 0])
        assert "valid at 2020-02-21T06:00" in figure.get_suptitle()


def test_a_forecast_at_points_is_drawn_against_its_valid_time(run):
    forecast = dco_cli.forecast(FIELDS, run=run, time="all", points={"Oslo": (60, 10), "Lima": (-12, -77)})
    for part in (forecast, forecast.t850.isel(point=1)):
        line = dco_cli.plot(part, channels="t850", figure=True).axes[0].lines[-1]
        assert line.get_label().strip() == "Lima"
        np.testing.assert_array_equal(line.get_xdata(), forecast.valid_time[:, 0])
        np.testing.assert_array_equal(line.get_ydata(), forecast.t850[:, 0, 1])


def test_scores_and_any_part_of_them_are_drawn_against_lead(scores):
    parts = [
        (scores, "rmse", "RMSE (K)"),
        (scores.sel(channel="t850", model="globe"), "rmse", "RMSE (K)"),
        (scores.bias.isel(lead=0), "bias", "bias (K)"),
        (scores.acc, "acc", "ACC"),
    ]
    for part, score, label in parts:
        (axes,) = dco_cli.plot(part, channels="t850", figure=True).axes
        expected = scores[score].sel(channel="t850", model="globe").item()
        assert axes.lines[0].get_xydata().tolist() == [[12, expected]] and axes.get_ylabel() == label
    assert "Simulated waves" in dco_cli.plot(scores, figure=True).get_suptitle()


def test_what_cannot_be_drawn_is_explained(scores):
    cases = [
        (scores, {"time": "2020-02-20"}, "--time does not apply"),
        (scores, {"kind": "curves"}, "--kind curves draws a run"),
        (scores[["bias"]], {}, "no rmse"),
        (scores.expand_dims(seed=2), {}, "along seed"),
        (scores.isel(lead=[]), {}, "nothing to plot"),
        (FIELDS, {"lead": "6h"}, "no lead of 6h"),
        (FIELDS, {"time": FIELDS.time}, "array of 4 values"),
        (FIELDS.mean("latitude"), {}, "no latitude"),
    ]
    for thing, options, message in cases:
        with pytest.raises(DcoError, match=message):
            dco_cli.plot(thing, **options)


def test_the_newest_run_is_passed_over_if_its_model_is_not_installed(run, caplog):
    for name in ("ours", "theirs"):
        manifest = Path(shutil.copytree(run, f"dco-work/runs/{name}"), "manifest.json")
    content = json.loads(manifest.read_text())
    content["spec"]["operator"]["name"] = content["config"]["model"]["name"] = "absent"
    manifest.write_text(json.dumps(content))
    assert dco_cli.plot(kind="curves").name == "ours-curves.png"
    assert "Passing over the run theirs" in caplog.text
