"""Our parsers give a sound value or a message, whatever they are fed. `--hypothesis-profile long` feeds them more."""

import csv
import io
import math
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from dco_cli import DcoError, times
from dco_cli.config import ModelConfig, TrainingConfig, checked, read_settings
from dco_cli.data.axes import valid_times
from dco_cli.forecasting.points import read_points
from dco_cli.geometry.grid import Grid, parse_spacing
from dco_cli.variables import conversion, parse_channels

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
NUMBERS = st.from_regex(r"[-+]?[0-9]{0,12}([.,][0-9]{0,12})?([eE]-?[0-9]{1,3})?", fullmatch=True)


def soup(*words):
    """Text from a parser's own vocabulary, which reaches further into it than random letters do."""
    marks = st.sampled_from([*' ,;-/:."\n\t\0', "nan", "inf", "9" * 400, "0." + "0" * 400 + "1", "\u0663", "\u00b2"])
    return st.lists(
        st.one_of(st.sampled_from(words), st.sampled_from(words), NUMBERS, marks, st.text(max_size=2)), max_size=12
    ).map("".join)


@given(soup("h", "H", "d", "min", "6", "12", "6h", "-", ",") | st.builds("{}{}".format, NUMBERS, st.sampled_from("hd")))
def test_any_leads_ascend_and_read_back(text):
    with suppress(DcoError):
        leads = times.parse_leads(text)
        assert leads[0] >= timedelta(minutes=1) and leads == sorted(set(leads))
        assert times.parse_leads(times.format_leads(leads)) == leads


@given(soup("2021-04-15", "0001-01-01", "9999-12-31", "T06", "T23:59", "+05:00", "-05:00", "Z", "2006", "0000", "-"))
def test_any_date_or_years_read_back(text):
    with suppress(DcoError):
        time = times.parse_time(text)
        assert abs(times.parse_time(times.format_time(time)) - time) < np.timedelta64(1, "m")
    with suppress(DcoError):
        years = times.parse_years(text)
        assert times.year_start(years.start).item().year == years.start <= years[-1]


@given(soup("deg", "°", "small", "1", "0.0", "90") | NUMBERS)
def test_any_spacing_makes_its_grid(text):
    with suppress(DcoError):
        grid = Grid.regular(spacing := parse_spacing(text))
        assert math.isclose(grid.spacing_deg, spacing, rel_tol=1e-6) and np.abs(grid.lat).max() <= 90


@given(soup("z", "t", "u", "_", "500", "10", "hPa", "mb", "2m", "gh"))
def test_any_channels_read_back(text):
    names = parse_channels(text)
    assert parse_channels(names) == names


@given(
    soup("m", "s", "K", "Pa", "**", "^", "-1", "2", "%", " since ", "log(re ", ")", "@"),
    st.sampled_from(["K", "m", "1"]),
)
@example("m-1", "m")
@example("log(re m)", "K")
def test_any_units_convert_finitely_or_not_at_all(text, wanted):
    found = conversion(text, wanted, True)
    assert found is None or (np.isfinite(found).all() and found[0] != 0)


@given(
    st.sampled_from(["hours since 2000-01-01", "Days Since 1-1-1", "months since ", "day as %Y%m%d.%f", ""]),
    st.just("") | soup("2000-01-01", "1-1-1", " 00:00", "+01:00", " since "),
    st.lists(st.floats(width=32) | st.integers(0, 10**8), min_size=1, max_size=3),
    st.sampled_from(["standard", "noleap", "360_day", "julian", "other"]),
    st.sampled_from(["f4", "f8"]),
)
@pytest.mark.filterwarnings("ignore")
def test_any_time_axis_gives_real_dates(start, end, values, calendar, dtype):
    units = start + end
    array = xr.DataArray(values, {"time": ("time", np.array(values, dtype), {"units": units, "calendar": calendar})})
    with suppress(DcoError):
        assert all(1 <= date.year <= 9999 for date in valid_times(array, "file").values.tolist())


@in_one_folder
@given(
    st.sampled_from(["lat,lon", "name;Lat;Lon;elevation", "lat\tlon\tname\tname", "lat,lon,elev_ft,", ""]),
    soup("name", "lat", ",", ";", "\t", "\n", "\r\n", "1,2", "1;2;3;4", " N", "°", '"', " m"),
    st.booleans(),
)
def test_any_points_lie_on_the_earth(header, text, with_elevation):
    Path("points.csv").write_bytes(f"{header}{text}".encode(errors="surrogatepass"))
    with suppress(DcoError):
        points = read_points("points.csv", with_elevation)
        assert len(points) and (points.latitude.abs() <= 90).all() and (points.longitude.abs() <= 360).all()


@in_one_folder
@given(
    st.lists(
        st.tuples(st.text("ab é,;\"'\n-", min_size=1).map("x{}x".format), st.floats(-90, 90), st.floats(-180, 360)),
        min_size=1,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_points_come_back_as_a_spreadsheet_wrote_them(points, separator, decimal, quoting, encoding):
    writer = csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting)
    rows = [[name, *(f"{degrees:.6f}".replace(".", decimal) for degrees in place)] for name, *place in points]
    writer.writerows([["Name", "Lat", "longitude"], [], *rows, ["", "", ""]])
    Path("points.csv").write_bytes(text.getvalue().encode(encoding))
    found = read_points("points.csv")
    assert found["name"].tolist() == [name for name, *_ in points]
    np.testing.assert_allclose(found[["latitude", "longitude"]], [place for _, *place in points], atol=1e-6)


KEYS = st.sampled_from([*ModelConfig.model_fields, *TrainingConfig.model_fields, "model", "other"])
VALUES = NUMBERS | st.sampled_from(["true", "nan", "-inf", "'Paper'", "''", "[1]", "{}", "2021-04-15", "[" * 2000])


@in_one_folder
@given(st.sampled_from(["[model]", "[training]", "[[model]]", ""]), st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_config_keeps_its_keys(section, values):
    Path("config.toml").write_text("\n".join([section, *(f"{key} = {value}" for key, value in values.items())]))
    with suppress(DcoError):
        settings = read_settings("config.toml")
        assert settings.get(section.strip("[]"), settings).keys() == values.keys()
        assert checked(settings, "").model_dump(exclude_unset=True) == settings
