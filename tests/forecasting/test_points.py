from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.data.stations.points import read_points
from tests.weather import weather


def read(text, encoding="utf-8"):
    Path("points.csv").write_bytes(text.encode(encoding))
    return read_points("points.csv").to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        "name,lat,lon\nTromsø,69.6,18.9\nLima,-12,-77.5\n",
        "\ufeffName;Lat;Lon\r\nTromsø;69,6;18,9\r\n;;\r\n\r\nLima;-12;-77,5",
        "My stations\n\nLongitude (degrees)\tLatitude (N/S)\tStation\n18.9\t69.6\tTromsø\n-77.5\t-12\tLima\n",
        'id, name, lat, lng,\n1, Tromsø , "69,6", 18.9° E,\n2, Lima, 12 S, \u221277.5,\n',
    ],
)
def test_points_are_read_as_people_save_them(text):
    assert read(text) == [["Tromsø", 69.6, 18.9], ["Lima", -12, -77.5]]


def test_points_without_names_are_numbered():
    assert read("lat,lon\n1,2\n3,4\n") == [["1", 1, 2], ["2", 3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("51.5,0.1\n", "no header"),
        ("lat,lon\n", "0 points"),
        ("Latitude (°S),Longitude (°E)\n12,77\n", "north and east"),
        ("lat,lon\n1,2\n\n95,2\n", "row 4: '95' is not a latitude"),
        ("lat,lon\n1,\n", "row 2: '' is not a longitude"),
        ("lat,lon\n1,nan\n", "not a longitude"),
        ("lat,lon\n-12 S,3\n", "not a latitude"),
        ("lat,lon\n51,5,0,1\n", "row 2, has more cells"),
        ('lat,lon,name\n1,2,"A\n3,4,B\n5,6,C', "row 2: .* Check its quotes"),
        ("lat,lon (positive west)\n1,2\n", "north and east"),
        ("lat (rad),lon (rad)\n1,2\n", "north and east"),
        ("name,lat,lon,name\na,1,2,b\n", "several columns called name"),
        ("lat,latitude,lon\n1,2,3\n", "one column called latitude, and has 'lat', 'latitude'"),
        ("lat (deg),lat (min),lon\n95,30,3\n48,30,3\n", "one column called latitude"),
        ("name,lat,lon\na,1,2\nb;3;4\n", "row 3, is all one cell"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_cause(text, message):
    with pytest.raises(DcoError, match=message):
        read(text)


def test_rows_with_no_position_are_left_out_and_counted(caplog):
    Path("points.csv").write_text("lat,lon,elev\n,,bad\n+32.950,+065.567,+1156.7\n5,,0\nNA,NA,\n-3,4,7\n")
    points = read_points("points.csv", with_elevation=True)
    assert points.to_numpy().tolist() == [["2", 32.95, 65.567, 1156.7], ["5", -3, 4, 7]]
    assert "Left out 3 of 5 rows of points.csv, which have no position: row 2, row 4, row 5." in caplog.text


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_columns_of_latitude_the_one_in_degrees_is_read(order):
    rows = [
        ["Name", "Latitude (Decimal Degrees)", "Longitude (Decimal Degrees)", "Latitude", "Longitude"],
        ["A", "48.87", "-123.28", "485200000", "-1231700000"],
        ["B", "48.5", "-124", "483000000", "-1240000000"],
        ["C", "0", "0", "0", "0"],
    ]
    text = "\n".join(",".join(row[::order]) for row in rows)
    assert read(text) == [["A", 48.87, -123.28], ["B", 48.5, -124], ["C", 0, 0]]


def test_real_station_lists(real_data, caplog):
    noaa = read_points(real_data / "faults/isd_history.csv", with_elevation=True)
    assert len(noaa) == 6 and noaa.iloc[4].tolist() == ["WXPOD8278", 32.95, 65.567, 1156.7]
    assert "Left out 5 of 11 rows" in caplog.text
    canada = read_points(real_data / "faults/eccc_inventory.csv")
    assert len(canada) == 5 and canada.iloc[0].tolist() == ["ACTIVE PASS", 48.87, -123.28]


def test_another_encoding_is_refused():
    with pytest.raises(DcoError, match="UTF-8"):
        read("name,lat,lon\nTromsø,1,2\n", "cp1252")


@pytest.mark.parametrize(
    "text",
    [
        "lat,lon,elevation\n1,2,1524\n3,4,\n",
        "Lat;Lon;Altitude (m a.s.l.)\n1,0;2;1524,0\n3;4;NA\n",
        "lat,lon,elev_ft\n1,2,5000\n3,4\n",
        "lat,lon,Height [m]\n1,2,1524 m\n3,4,-\n",
    ],
)
def test_elevations_are_read_in_metres_and_may_be_blank(text):
    Path("points.csv").write_text(text)
    np.testing.assert_allclose(read_points("points.csv", with_elevation=True).elevation, [1524, np.nan])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('lat,lon,elevation\n1,2,"1,524"\n', "separator of thousands"),
        ("lat;lon;elevation\n1,5;2;1.524\n", "separator of thousands"),
        ("lat,lon,elevation\n1,2,-999.9\n", "row 2: '-999.9' is not an elevation"),
        ("lat,lon,elevation (km)\n1,2,1\n", "metres or feet"),
        ("lat,lon,elevation,height\n1,2,100,2\n", "several columns"),
    ],
)
def test_an_unclear_elevation_is_refused(text, message):
    Path("points.csv").write_text(text)
    with pytest.raises(DcoError, match=message):
        read_points("points.csv", with_elevation=True)


Station = namedtuple("Station", "lon lat name")
NAMED, NUMBERED = ["Oslo", "Lima"], ["1", "2"]


@pytest.mark.parametrize(
    ("points", "names"),
    [
        ([(60, 10.5), [-12, -77]], NUMBERED),
        ([("Oslo", 60, 10.5), ("Lima", "12 S", np.float32(-77))], NAMED),
        ([("Oslo", 60, 10.5), (-12, -77)], ["Oslo", "2"]),
        ([(xr.DataArray(60), xr.DataArray(10.5)), np.array([-12, -77])], NUMBERED),
        ([Station(10.5, 60, "Oslo"), Station(-77, -12, "Lima")], NAMED),
        ([{"Station": "Oslo", "Lon": 10.5, "Lat": 60}, {"Lat": -12, "Lon": -77, "Station": "Lima"}], NAMED),
        ({"Oslo": (60, 10.5), "Lima": {"lat": -12, "lon": -77}}, NAMED),
        ({1492: (60, 10.5), 84628: (-12, -77)}, ["1492", "84628"]),
        ({"longitude": (10.5, -77), "latitude": np.array([60, -12])}, NUMBERED),
        ({"name": NAMED, "lat": [60, -12], "lon": [10.5, -77]}, NAMED),
        (np.array([[60, 10.5], [-12, -77]]), NUMBERED),
        (np.array([(10.5, 60), (-77, -12)], [("lon", "f4"), ("lat", "f4")]), NUMBERED),
        (zip(NAMED, (60, -12), (10.5, -77), strict=True), NAMED),
    ],
)
def test_points_are_taken_as_python_holds_them(run, points, names):
    out = dco_cli.forecast(weather(periods=2), run=run, points=points)
    assert out["name"].values.tolist() == names
    assert (out.latitude.values.tolist(), out.longitude.values.tolist()) == ([60, -12], [10.5, -77])


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([], "0 points"),
        ({}, "0 points"),
        ([(60, 10, 23)], r"\(60, 10, 23\), which is no point"),
        ([(60,)], "no point"),
        ({"Oslo": "60"}, "no point"),
        ([(10, 60), (116, 40)], "row 1: '116' is not a latitude"),
        ([([1, 2], [3, 4])], "is not a latitude"),
        ([{"x": 1, "y": 2}], "needs one column called latitude"),
        ({"lat": [1, 2], "x": [3, 4]}, "needs one column called longitude"),
        ({"lat": [1, 2], "lon": [3]}, "same length"),
        (np.zeros((2, 3)), r"shape \(2, 3\)"),
        (np.zeros((1, 2), bool), "array of bool"),
        (np.array(None), "array of object"),
        (np.zeros(2), r"shape \(2,\)"),
    ],
)
def test_unclear_points_are_refused_with_their_cause(points, message):
    with pytest.raises(DcoError, match=message):
        read_points(points)
