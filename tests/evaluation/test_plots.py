import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import dco_cli
from dco_cli import DcoError
from dco_cli.evaluation.maps import draw_map
from dco_cli.geometry.grid import Grid
from dco_cli.variables import Channel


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
