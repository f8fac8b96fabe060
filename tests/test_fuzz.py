"""Each parser is fed two ways. `--hypothesis-profile long` feeds it more.

Valid input is written from a value that the test chose, and must give that value back.
Garbled input must give a sound value or a `DcoError`, and some of it must be accepted.
"""

import csv
import io
import math
from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import HealthCheck, example, given, reject, settings
from hypothesis import strategies as st

from dco_cli import DcoError, times
from dco_cli.config import ModelOptions, Options, TrainingOptions, checked
from dco_cli.data.axes import valid_times
from dco_cli.data.stations.points import read_points
from dco_cli.geometry.grid import Grid, parse_spacing
from dco_cli.training.options import read_options
from dco_cli.variables import conversion, parse_channels

# The cases of a test share its folder, and most garbled ones are refused.
fuzzing = settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.filter_too_much])
NUMBERS = st.from_regex(r"[-+]?[0-9]{0,12}([.,][0-9]{0,12})?([eE]-?[0-9]{1,3})?", fullmatch=True)
MARKS = st.sampled_from([*' ,;-/:."\n\t\0', "nan", "inf", "9" * 400, "0." + "0" * 400 + "1", "\u0663", "\u00b2"])
CASES = st.sampled_from([str.lower, str.upper])


def soup(*words):
    """Text from a parser's own vocabulary, which reaches further into it than random letters do."""
    parts = st.one_of(st.sampled_from(words), st.sampled_from(words), NUMBERS, MARKS, st.text(max_size=2))
    return st.lists(parts, max_size=12).map("".join)


def garbled(valid_cases, *words):
    """Soup, or the text of a valid case with a few of its characters replaced."""

    @st.composite
    def damaged(draw):
        text, _ = draw(valid_cases)
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.integers(0, 3))
        return text[:start] + draw(st.sampled_from(["", *words]) | MARKS) + text[end:]

    return damaged() | soup(*words)


def accepted(parser, *arguments):
    """The parser's value. A case that it refuses does not count, and Hypothesis fails a test in which none counts."""
    try:
        return parser(*arguments)
    except DcoError:
        reject()


@st.composite
def valid_leads(draw):
    """Single leads and ranges, with the minutes that they stand for."""
    minutes_in = {"min": 1, " minutes": 1, "h": 60, "hr": 60, " hours": 60, "d": 1440, " days": 1440}
    items, minutes = [], set()
    for _ in range(draw(st.integers(1, 4))):
        unit = draw(st.sampled_from(list(minutes_in)))
        first, count = draw(st.integers(1, 999)), draw(st.integers(1, 20))
        items.append(f"{first}{unit}" if count == 1 else f"{first}{unit}-{first * count}{unit}")
        minutes |= {first * minutes_in[unit] * multiple for multiple in range(1, count + 1)}
    separator = draw(st.sampled_from([",", ", ", " "]))
    return draw(CASES)(separator.join(items)), sorted(minutes)


@given(valid_leads())
@example(("1.5h,12h-1d", [90, 720, 1440]))
def test_leads_are_read_as_written(case):
    text, minutes = case
    assert times.parse_leads(text) == [timedelta(minutes=count) for count in minutes]


@fuzzing
@given(garbled(valid_leads(), "h", "H", "d", "min", "6", "12", "6h", "-", ","))
def test_any_leads_ascend_and_read_back(text):
    leads = accepted(times.parse_leads, text)
    assert leads[0] >= timedelta(minutes=1) and leads == sorted(set(leads))
    assert times.parse_leads(times.format_leads(leads)) == leads


@pytest.mark.parametrize("text", ["106100d", "999999d", "999999.0625d"])
def test_the_longest_durations_read_back(text):
    duration = times.parse_duration(text)
    assert times.parse_duration(times.format_duration(duration)) == duration


@pytest.mark.parametrize("text", ["1000000d", "24000000h", "1440000000min", "9" * 400 + "h", timedelta.max])
def test_a_million_days_are_refused_in_any_unit(text):
    with pytest.raises(DcoError, match="is not a duration"):
        times.parse_duration(text)


@st.composite
def valid_dates(draw):
    """A day, an hour in UTC or a local time, with the time in UTC."""
    utc = draw(st.datetimes(datetime(1000, 1, 2), datetime(9999, 12, 30))).replace(second=0, microsecond=0)
    offset = timedelta(minutes=15 * draw(st.integers(-48, 56)))
    local = (utc + offset).replace(tzinfo=timezone(offset))
    forms = [
        (f"{utc:%Y-%m-%d}", utc.replace(hour=0, minute=0)),
        (f"{utc:%Y-%m-%dT%H}", utc.replace(minute=0)),
        (f"{utc:%Y-%m-%d %H:%M}Z", utc),
        (local.isoformat(), utc),
    ]
    return draw(st.sampled_from(forms))


@given(valid_dates())
def test_a_date_is_read_in_utc(case):
    text, utc = case
    assert times.parse_time(text).item() == utc


@fuzzing
@given(garbled(valid_dates(), "2021-04-15", "0001-01-01", "9999-12-31", "T06", "T23:59", "+05:00", "-05:00", "Z"))
def test_any_date_reads_back(text):
    time = accepted(times.parse_time, text)
    assert abs(times.parse_time(times.format_time(time)) - time) < np.timedelta64(1, "m")


@st.composite
def valid_years(draw):
    first = draw(st.integers(1, 9900))
    years = [first + later for later in range(draw(st.integers(1, 99)))]
    dash = draw(st.sampled_from(["-", " - ", "\u2013", "/", ":"]))
    return f"{first:04}" if len(years) == 1 else f"{first:04}{dash}{years[-1]:04}", years


@given(valid_years())
def test_years_include_both_ends(case):
    text, years = case
    assert list(times.parse_years(text)) == years


@fuzzing
@given(garbled(valid_years(), "2006", "0000", "9999", "-"))
def test_any_years_begin_on_a_real_date(text):
    years = accepted(times.parse_years, text)
    assert times.year_start(years.start).item().year == years.start <= years[-1] <= 9999


@st.composite
def valid_spacings(draw):
    """A spacing that divides the globe, or a scale's name, with the number of rows of its grid."""
    rows = draw(st.sampled_from([2, 4, 18, 32, 36, 64, 72, 128, 180, 360, 720]))
    number = str(180 / rows).replace(".", draw(st.sampled_from(".,")))
    text = number + draw(st.sampled_from(["", "deg", " degrees", "°"]))
    text, rows = draw(st.just((text, rows)) | st.sampled_from([("small", 32), ("medium", 64), ("large", 128)]))
    return draw(CASES)(text), rows


@given(valid_spacings())
def test_a_spacing_makes_the_grid_with_that_many_rows(case):
    text, rows = case
    assert Grid.regular(parse_spacing(text)).shape == (rows, 2 * rows)


@fuzzing
@given(garbled(valid_spacings(), "deg", "°", "small", "1", "0.0", "90") | NUMBERS)
def test_any_spacing_makes_its_grid(text):
    spacing_deg = accepted(parse_spacing, text)
    grid = accepted(Grid.regular, spacing_deg)
    assert math.isclose(grid.spacing_deg, spacing_deg, rel_tol=1e-6) and np.abs(grid.lat).max() <= 90


@st.composite
def valid_channels(draw):
    """Channels under their names in other archives, with their names here."""
    aloft = {"z": "z", "gh": "z", "geopotential": "z", "air": "t", "uwnd": "u", "hus": "q", "rh": "r"}
    flat = {"2m_temperature": "t2m", "10u": "u10", "psl": "msl", "land_sea_mask": "lsm"}
    names = {}
    for alias in draw(st.lists(st.sampled_from([*aloft, *flat]), min_size=1, max_size=5)):
        if alias in flat:
            names[flat[alias]] = alias
        else:
            level_hpa = draw(st.sampled_from([50, 250, 500, 850, 925, 1000]))
            form = draw(st.sampled_from(["{}{}", "{}_{}", "{}{}hPa", "{}_{}mb"]))
            names[f"{aloft[alias]}{level_hpa}"] = form.format(alias, level_hpa)
    separator = draw(st.sampled_from([",", ", ", " "]))
    return draw(CASES)(separator.join(names.values())), list(names)


@given(valid_channels())
def test_channels_get_their_own_names(case):
    text, names = case
    assert parse_channels(text) == names


@fuzzing
@given(garbled(valid_channels(), "z", "t", "u", "_", "500", "10", "hPa", "mb", "2m", "gh"))
def test_any_channels_read_back(text):
    names = accepted(parse_channels, text)
    assert parse_channels(names) == names


@st.composite
def valid_units(draw):
    """Units, with others that they convert to and the factor and offset between."""
    prefix, scale = draw(st.sampled_from([("", 1), ("k", 1e3), ("h", 1e2), ("c", 1e-2), ("m", 1e-3)]))
    per_second = draw(st.sampled_from([" s-1", "/s", " s**-1", " s^-1"]))
    cases = [
        (f"{prefix}Pa", ("Pa", scale, 0)),
        (f"{prefix}m{per_second}", ("m s-1", scale, 0)),
        (f"{prefix}m", ("m2 s-2", 9.80665 * scale, 0)),
        ("degC", ("K", 1, 273.15)),
        ("degF", ("K", 5 / 9, 459.67 * 5 / 9)),
        ("%", ("1", 0.01, 0)),
    ]
    return draw(st.sampled_from(cases))


@given(valid_units())
def test_units_convert_by_their_definitions(case):
    text, (wanted, factor, offset) = case
    assert conversion(text, wanted, True) == pytest.approx((factor, offset))


@fuzzing
@given(garbled(valid_units(), "m", "s", "K", "Pa", "**", "^", "-1", "2", "%", " since ", "log(re ", ")", "@"))
@example("m-1")
@example("log(re m)")
def test_any_units_convert_finitely_or_not_at_all(text):
    conversions = [found for wanted in ("K", "m", "Pa", "m s-1", "1") if (found := conversion(text, wanted, True))]
    if not conversions:
        reject()
    assert np.isfinite(conversions).all() and all(factor != 0 for factor, _ in conversions)


def time_axis(values, dtype, units, calendar):
    return xr.DataArray(values, {"time": ("time", np.array(values, dtype), {"units": units, "calendar": calendar})})


@st.composite
def valid_time_units(draw):
    """CF's units of time, with their origin and their length."""
    origin = draw(st.datetimes(datetime(1800, 1, 1), datetime(2100, 1, 1))).replace(minute=0, second=0, microsecond=0)
    unit = draw(st.sampled_from(["minutes", "hours", "days"]))
    start = draw(st.sampled_from([f"{unit} since", f"{unit.title()} Since"]))
    form = draw(st.sampled_from(["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M"]))
    return f"{start} {origin:{form}}", (origin, timedelta(**{unit: 1}))


@given(
    valid_time_units(),
    st.lists(st.integers(0, 50_000), min_size=1, max_size=3),
    st.sampled_from(["standard", "gregorian", "proleptic_gregorian"]),
    st.sampled_from(["i4", "f4", "f8"]),
)
def test_a_time_axis_counts_from_its_origin(case, counts, calendar, dtype):
    units, (origin, length) = case
    dates = valid_times(time_axis(counts, dtype, units, calendar), "file")
    assert dates.values.tolist() == [origin + count * length for count in counts]


@fuzzing
@given(
    garbled(valid_time_units(), "2000-01-01", "1-1-1", " 00:00", "+01:00", " since ")
    | st.sampled_from(["Days Since 1-1-1", "months since 2000-01-01", "day as %Y%m%d.%f"]),
    st.lists(st.floats(width=32) | st.integers(0, 10**8), min_size=1, max_size=3),
    st.sampled_from(["standard", "noleap", "360_day", "julian", "other"]),
    st.sampled_from(["f4", "f8"]),
)
@pytest.mark.filterwarnings("ignore")
def test_any_time_axis_gives_real_dates(units, values, calendar, dtype):
    dates = accepted(valid_times, time_axis(values, dtype, units, calendar), "file").values.tolist()
    assert len(dates) == len(values) and all(1 <= date.year <= 9999 for date in dates)


@st.composite
def valid_points(draw):
    """A CSV as a spreadsheet writes it, with each point's name, latitude and longitude."""
    names = st.text("ab é,;\"'\n-", min_size=1).map("x{}x".format)
    points = draw(st.lists(st.tuples(names, st.floats(-90, 90), st.floats(-180, 360)), min_size=1, max_size=5))
    decimal = draw(st.sampled_from(".,"))
    rows = [[name, *(f"{degrees:.6f}".replace(".", decimal) for degrees in place)] for name, *place in points]
    text = io.StringIO()
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer = csv.writer(text, delimiter=draw(st.sampled_from(",;\t")), quoting=quoting)
    writer.writerows([["Name", "Lat", "longitude"], [], *rows, ["", "", ""]])
    return text.getvalue(), points


@fuzzing
@given(valid_points(), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_points_come_back_as_a_spreadsheet_wrote_them(case, encoding):
    text, points = case
    Path("points.csv").write_bytes(text.encode(encoding))
    found = read_points("points.csv")
    assert found["name"].tolist() == [name for name, *_ in points]
    np.testing.assert_allclose(found[["latitude", "longitude"]], [place for _, *place in points], atol=1e-6)


POINT_WORDS = ("name", "lat", ",", ";", "\t", "\n", "\r\n", "1,2", "1;2;3;4", " N", "°", '"', " m")
HEADERS = st.sampled_from(["lat,lon", "name;Lat;Lon;elevation", "lat\tlon\tname\tname", "lat,lon,elev_ft,"])


@fuzzing
@given(garbled(valid_points(), *POINT_WORDS) | st.builds("{}\n{}".format, HEADERS, soup(*POINT_WORDS)), st.booleans())
def test_any_points_lie_on_the_earth(text, with_elevation):
    Path("points.csv").write_bytes(text.encode(errors="surrogatepass"))
    points = accepted(read_points, "points.csv", with_elevation)
    assert len(points) and (points.latitude.abs() <= 90).all() and (points.longitude.abs() <= 360).all()


@st.composite
def valid_configs(draw):
    """TOML, with the settings that it gives."""
    model = {
        "width": st.integers(4, 4096),
        "preset": st.sampled_from(["default", "paper", "global"]),
        "mirror": st.booleans(),
    }
    training = {"steps": st.integers(1, 10**9), "learning_rate": st.floats(1e-9, 1), "seed": st.integers(0, 2**32 - 1)}
    sections = {"model": st.fixed_dictionaries({}, optional=model), "training": st.fixed_dictionaries(training)}
    chosen = draw(st.fixed_dictionaries(sections))
    lines = []
    for section, values in chosen.items():
        lines.append(f"[{section}]")
        for key, value in values.items():
            written = draw(CASES)(f'"{value}"') if isinstance(value, str) else str(value).lower()
            lines.append(f"{key} = {written}")
    return "\n".join(lines), chosen


@fuzzing
@given(valid_configs())
def test_a_config_gives_its_settings_and_no_defaults(case):
    text, chosen = case
    Path("config.toml").write_text(text)
    assert read_options("config.toml").model_dump(exclude_unset=True) == chosen


KEYS = st.sampled_from([*ModelOptions.model_fields, *TrainingOptions.model_fields, "width", "model", "other"])
VALUES = NUMBERS | st.sampled_from(["true", "nan", "-inf", "'Paper'", "''", "[1]", "{}", "2021-04-15", "[" * 2000])


@fuzzing
@given(st.sampled_from(["[model]", "[training]", "[[model]]", ""]), st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_config_keeps_its_keys(section, values):
    Path("config.toml").write_text("\n".join([section, *(f"{key} = {value}" for key, value in values.items())]))
    found = accepted(read_options, "config.toml").model_dump(exclude_unset=True)
    assert found.get(section.strip("[]"), found).keys() == values.keys()
    assert checked(Options, found, "").model_dump(exclude_unset=True) == found
