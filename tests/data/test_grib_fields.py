"""Which channels, times and values the messages of a GRIB file become."""

import pickle
import re
from pathlib import Path

import cfgrib
import numpy as np
import psutil
import pytest

import dco_cli
from dco_cli import DcoError
from dco_cli.data.files import open_files
from dco_cli.data.series import open_series
from tests.data.test_series import channels, read
from tests.grib_files import FIELD, LAT, LON, as_one_message, message, ncep, over_hours, saved, surface

HUMIDITY = FIELD - 200
SIGMA_LAYERS = [(33, 100), (44, 100), (72, 94), (44, 72)]
SIGMA_NAMES = ["r_sigmaLayer0.33-1", "r_sigmaLayer0.44-1", "r_sigmaLayer0.72-0.94", "r_sigmaLayer0.44-0.72"]


def times_of(path, name="t850"):
    with open_series(path) as series:
        return [str(time) for time in series.times(name).astype("M8[m]")]


def with_holes(path, names):
    with open_series(path) as series:
        grid = next(iter(series.grids(names[0])))
        return series.read([series.channels[name] for name in names], series.times(names[0]), grid, allow_nan=True)


def sigma_layers(**keys):
    return [
        message(HUMIDITY + index, **ncep(1, 1), **surface(104, top, 2, bottom), **keys)
        for index, (top, bottom) in enumerate(SIGMA_LAYERS)
    ]


def test_layers_that_share_a_top_are_channels_of_their_own():
    path = saved(*sigma_layers())
    assert list(channels(path)) == SIGMA_NAMES
    np.testing.assert_array_equal(read(path, SIGMA_NAMES)[0], [HUMIDITY + index for index in range(4)])


def test_the_sigma_layers_of_a_real_gfs_file(real_data):
    assert list(channels(real_data / "faults/gfs_sigma_layers.grib2")) == ["t2m", "t850", "z500", *SIGMA_NAMES]


def test_a_layer_between_two_pressures_is_not_a_pressure_level():
    path = saved(*(message(**surface(100, top, bottom=100000)) for top in (50000, 85000)))
    assert list(channels(path)) == ["t_isobaricLayer500-1000", "t_isobaricLayer850-1000"]


def test_a_level_keeps_its_fraction_of_a_hectopascal():
    path = saved(*(message(FIELD + pascals / 100, **surface(100, pascals)) for pascals in (100, 150)))
    np.testing.assert_array_equal(read(path, ["t1hPa", "t1.5hPa"])[0], [FIELD + 1, FIELD + 1.5])


def test_prepare_takes_all_that_a_gfs_forecast_holds_twice():
    messages = []
    for day in range(1, 13):
        date = {"dataDate": 20200200 + day}
        messages += sigma_layers(**date, step=9)
        for start in (6, 0):
            messages.append(message(FIELD - start, **date, **over_hours(1, start, 9), **ncep(1, 8), **surface(1)))
        for number in (250, 251):  # in no table
            messages.append(message(FIELD + number, **date, step=9, **ncep(19, number), **surface(1)))
    folder = dco_cli.prepare(saved(*messages))
    others = ["tp", "tp_since_start", "unknown_code0.19.250", "unknown_code0.19.251"]
    assert sorted(dco_cli.inspect(folder)["inputs"]) == sorted(SIGMA_NAMES + others)
    np.testing.assert_array_equal(read("in.grib", others)[0], [FIELD - 6, FIELD, FIELD + 250, FIELD + 251])


def test_an_ensembles_mean_and_spread_are_two_channels():
    kinds = [{"productDefinitionTemplateNumber": 2, "derivedForecast": kind} for kind in (0, 4)]
    path = saved(message(**kinds[0]), message(FIELD - 260, **kinds[1]))
    found = read(path, ["t_derivedForecast0_850", "t_derivedForecast4_850"])
    np.testing.assert_array_equal(found[0], [FIELD, FIELD - 260])


def test_a_surface_field_has_one_name_in_both_editions():
    old = message(edition=1, paramId=168, typeOfLevel="surface", level=0)
    assert len(times_of(saved(old, message(paramId=168, dataTime=600)), "d2m")) == 2


@pytest.mark.parametrize("member", [0, 2])
def test_the_control_forecast_is_one_of_the_members(member):
    ensemble = [
        {"productDefinitionTemplateNumber": 1, "typeOfProcessedData": 4 if n else 3, "number": n} for n in range(3)
    ]
    path = saved(*(message(FIELD + keys["number"], centre=7, **keys) for keys in ensemble))
    with open_series(path, member) as series:
        series.require_readable(None)
    np.testing.assert_array_equal(read(path, ["t850"], member=member)[0, 0], FIELD + member)


@pytest.mark.parametrize(
    ("edition", "unit", "count", "valid"),
    [
        (1, 0, 45, "2020-02-20T00:45"),
        (2, 0, 45, "2020-02-20T00:45"),
        (1, 13, 3, "2020-02-20T00:45"),  # quarters of an hour
        (2, 13, 2700, "2020-02-20T00:45"),  # seconds
        (1, 254, 240, "2020-02-20T00:04"),  # seconds
        (2, 2, 2, "2020-02-22T00:00"),
        (2, 3, 1, "2020-03-20T00:00"),  # a month of 29 days
    ],
)
def test_a_step_counts_in_its_own_unit(edition, unit, count, valid):
    step = {"indicatorOfUnitOfTimeRange": unit, "P1" if edition == 1 else "forecastTime": count}
    assert times_of(saved(message(edition=edition, **step))) == [valid]


def test_a_step_that_cannot_be_counted_is_refused():
    with pytest.raises(DcoError, match="step in years"):
        channels(saved(message(edition=1, indicatorOfUnitOfTimeRange=4, P1=2)))


def test_a_statistic_holds_at_the_end_of_its_period():
    assert times_of(saved(message(**over_hours(1, 6, 9), **ncep(1, 8), **surface(1))), "tp") == ["2020-02-20T09:00"]


def test_a_field_with_no_real_date_is_static():
    assert channels(saved(message(year=0, month=0, day=0))) == {"t850": True}


def test_of_two_forecasts_for_one_time_the_shorter_comes_first():
    path = saved(message(FIELD + 1, step=6), message(dataTime=600))
    np.testing.assert_array_equal(read(path, ["t850"], overlap="first")[0, 0], FIELD)
    np.testing.assert_array_equal(read(path, ["t850"], overlap="last")[0, 0], FIELD + 1)


def test_a_clash_names_its_messages_as_eccodes_tools_count_them():
    winds = as_one_message(message(HUMIDITY, shortName="u"), message(HUMIDITY, shortName="v"))
    with pytest.raises(DcoError, match=re.escape("numbers 1 and 4") + ".*" + re.escape("-w 'count!=4'")):
        read(saved(message(), winds, message(FIELD + 1)), ["t850"])


@pytest.mark.parametrize("edition", [1, 2])
def test_a_bitmap_marks_missing_values_and_9999_does_not(edition):
    holed, high = np.where(FIELD % 5, FIELD, np.nan), np.full_like(FIELD, 9999)
    path = saved(message(holed, edition=edition, paramId=54), message(high, edition=edition, paramId=54, dataTime=600))
    np.testing.assert_array_equal(with_holes(path, ["pres850"])[:, 0], [holed, high])


@pytest.mark.parametrize("reuse_bitmap", [False, True])
def test_every_field_of_a_message_is_read(reuse_bitmap):
    wind = np.where(FIELD % 5, HUMIDITY, np.nan)
    messages = []
    for hour in range(3):
        u, v = (message(sign * (wind + hour), shortName=name, step=hour) for name, sign in (("u", 1), ("v", -1)))
        messages += [as_one_message(u, v, reuse_bitmap=reuse_bitmap), message(step=hour)]
    expected = [[-wind - hour, wind + hour, FIELD] for hour in range(3)]
    np.testing.assert_array_equal(with_holes(saved(*messages), ["v850", "u850", "t850"]), expected)


def test_reading_messages_of_several_fields_keeps_no_memory():
    lat, lon = np.linspace(0, 50, 401), np.linspace(0, 50, 401)
    noise = np.random.default_rng(0).random((401, 401))
    joined = as_one_message(*(message(noise, lat, lon, shortName=name) for name in "uvw"))
    wind = list(open_files(saved(joined), Path()))[1].dataset["v"].variable
    wind.compute()
    before = psutil.Process().memory_info().rss
    for _ in range(100):
        wind.compute()
    assert psutil.Process().memory_info().rss - before < 30 * len(joined)


def test_a_pickle_holds_no_values_and_reads_any_part():
    lat, lon = np.arange(100.0) / 2, np.arange(100.0)
    fields = 250 + np.random.default_rng(0).integers(0, 50, (3, 2, 100, 100))
    messages = [message(fields[t, k], lat, lon, step=t, level=850 - 350 * k) for t, k in np.ndindex(3, 2)]
    (file,) = open_files(saved(*messages), Path())
    sent = pickle.dumps(file.dataset["t"].variable.squeeze())
    assert len(sent) < fields[0, 0].size
    part = pickle.loads(sent)[[2, 0], 1, [0, 7], ::3].values
    np.testing.assert_array_equal(part, fields[[2, 0], 1][:, [99, 92], ::3])


@pytest.mark.parametrize(
    ("keys", "step"),
    [({"bitsPerValue": 12}, 2**-5), ({"packingType": "grid_ieee"}, 0), ({"edition": 1, "bitsPerValue": 8}, 2**-1)],
)
def test_the_packing_step_is_that_of_the_coarsest_message(keys, step):
    # The widest range is 88, so n bits step by the least power of 2 past 88 / (2**n - 1).
    fields = [FIELD, 8 * (FIELD - 240), np.full_like(FIELD, 250)]
    (file,) = open_files(saved(*(message(field, step=hour, **keys) for hour, field in enumerate(fields))), Path())
    assert file.dataset["t"].encoding["packing_step"] == step


def test_the_packing_step_of_a_real_gfs_field_is_the_gap_between_its_values(real_data):
    (file,) = open_files(real_data / "live/gfs_tmp2m_1deg_anl.grib2", Path())
    field = file.dataset["t2m"]
    assert field.encoding["packing_step"] == pytest.approx(np.diff(np.unique(field)).min(), rel=0.01)


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize("kept", [4, 30, -20, -1])
def test_a_cut_file_is_refused(edition, kept):
    whole = message(edition=edition) + message(edition=edition, step=6)
    with pytest.raises(DcoError, match=r"in\.grib.* cut short"):
        channels(saved(whole[:kept]))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_variables_come_in_cfgribs_order_which_fingerprints_depend_on():
    near_surface = [message(FIELD - 260, paramId=code) for code in (207, 168, 166, 228246, 165)]
    aloft = [message(paramId=code, level=level) for code, level in ((135, 850), (131, 500), (130, 850), (138, 500))]
    other_times = [message(paramId=133, step=6), message(paramId=132, centre=7)]
    other_grid = message(lat=LAT + 1, lon=LON, paramId=129)
    path = saved(*aloft, other_grid, *near_surface, *other_times, message(paramId=151))
    expected = [name for dataset in cfgrib.open_datasets(path, {"indexpath": ""}) for name in dataset.data_vars]
    assert [name for file in open_files(path, Path()) for name in file.dataset.data_vars] == expected
