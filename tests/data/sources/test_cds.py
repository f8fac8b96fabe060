import json
import logging
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.data.dataset import DataSet
from tests.data.sources.archives import Files, constants, field, serving, untrusted_tls

KEY = "not-a-real-key"


class Store(Files):
    """The part of the CDS's API that cdsapi uses. Replies are made ready beforehand: HDF5 is not thread-safe."""

    def do_GET(self):
        words = self.path.strip("/").split("/")
        here = self.server.url + self.path
        if words[0] == "files":
            return super().do_GET()
        if words[-1] == "results":
            path = f"files/{words[-2]}"
            size = (self.server.root / path).stat().st_size
            return self.json({"asset": {"value": {"href": f"{self.server.url}/{path}", "file:size": size}}})
        links = [{"rel": "results", "href": f"{here}/results"}]
        return self.json({"id": words[-1], "jobID": words[-1], "status": "successful", "messages": [], "links": links})

    def do_POST(self):
        query = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["inputs"]
        if self.headers["PRIVATE-TOKEN"] != KEY:
            return self.json({"title": f"invalid key {self.headers['PRIVATE-TOKEN']}"}, 401)
        if len(query["day"]) > self.server.most_days:
            return self.json({"title": "cost limits exceeded", "detail": "Your request is too large"}, 403)
        self.server.queries.append(query)
        name = f"{query['variable'][0]}-{query['month'][0]}-{int(query['day'][0] != '01')}"
        link = {"rel": "monitor", "href": f"{self.server.url}/retrieve/v1/jobs/{name}"}
        return self.json({"jobID": name, "status": "accepted", "links": [link]}, 201)

    def json(self, content, status=200):
        return self.reply(status, json.dumps(content).encode(), {"Content-Type": "application/json"})


def write_reply(path, fields, zipped):
    fields = fields.rename(time="valid_time", lat="latitude", lon="longitude").sortby("latitude", ascending=False)
    fields = fields.assign_coords(number=0, expver=("valid_time", ["0001"] * fields.sizes["valid_time"]))
    fields.to_netcdf("member.nc" if zipped else path)
    if zipped:
        with zipfile.ZipFile(path, "w") as archive:
            archive.write("member.nc", "data_stream-oper_stepType-instant.nc")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """It holds the 1st and the 20th of each month of 2018, in the first and the second half's reply."""
    (tmp_path / "files").mkdir()
    for month in range(1, 13):
        for half, day in enumerate((1, 20)):
            times = pd.date_range(f"2018-{month}-{day}", periods=2, freq="12h")
            upper = field("z", times, [500]).to_dataset().rename(level="pressure_level")
            write_reply(tmp_path / f"files/geopotential-{month:02}-{half}", upper, zipped=month % 2)
    surface = (constants().orography * 9.80665).assign_attrs(units="m**2 s**-2", GRIB_typeOfLevel="surface")
    fixed = xr.Dataset({"lsm": constants().lsm, "z": surface}).expand_dims(time=times[:1])
    write_reply(tmp_path / "files/land_sea_mask-01-0", fixed, zipped=False)
    with serving(tmp_path, Store) as running:
        running.queries, running.most_days = [], 31
        monkeypatch.setenv("CDSAPI_URL", running.url)
        monkeypatch.setenv("CDSAPI_KEY", KEY)
        yield running


def fetch():
    return DataSet(dco_cli.prepare(source="cds", inputs="z500,lsm,orography", years="2018", step="12h"))


def test_months_are_asked_for_one_by_one_and_read_zipped_or_not(server):
    data = fetch()
    np.testing.assert_array_equal(data.read(["z500"])[:, 0], field("z", data.times).sel(level=500))
    np.testing.assert_allclose(data.read(["orography"])[0], constants().orography, rtol=1e-6)
    february = next(query for query in server.queries if query["month"] == ["02"])
    assert (len(server.queries), len(february["day"]), february["time"]) == (13, 28, ["00:00", "12:00"])
    assert (february["pressure_level"], february["grid"]) == (["500"], "5.625/5.625")
    assert not any(KEY.encode() in path.read_bytes() for path in data.path.rglob("*") if path.is_file())


def test_a_request_over_the_cost_limit_is_halved(server):
    server.most_days = 16
    assert len(fetch().times) == 48
    january = [query["day"] for query in server.queries if query["month"] == ["01"] and "pressure_level" in query]
    assert [day for days in january for day in days] == [f"{day:02}" for day in range(1, 32)]


def test_a_wrong_key_is_explained_and_not_shown(server, monkeypatch):
    monkeypatch.setenv("CDSAPI_KEY", "another-secret")
    with pytest.raises(DcoError, match="Check your key") as error:
        fetch()
    assert "another-secret" not in str(error.value)


def test_with_no_account_the_message_says_where_the_key_goes():
    with pytest.raises(DcoError, match="cdsapirc"):
        fetch()


def test_the_key_does_not_go_to_the_mirror_in_the_environment(server, monkeypatch, tmp_path):
    with serving(tmp_path, Store) as mirror:
        mirror.queries, mirror.most_days = [], 31
        monkeypatch.setenv("DCO_SOURCE_URL", mirror.url)
        fetch()
    assert server.queries and not mirror.queries


@pytest.mark.parametrize("key", [KEY, "12345:an-old-style-key"])
def test_the_key_is_in_no_log_or_message_however_much_is_logged(server, monkeypatch, caplog, capfd, key):
    monkeypatch.setenv("CDSAPI_KEY", key)
    monkeypatch.setattr("dco_cli.data.sources.transfers.TRANSFERS", 1)  # none is left running
    caplog.set_level(logging.DEBUG)
    try:
        told = fetch().manifest.model_dump_json()
    except DcoError as error:
        told = str(error)
    assert "127.0.0.1" in caplog.text and key.rpartition(":")[2] not in told + caplog.text + "".join(capfd.readouterr())


@pytest.mark.filterwarnings("ignore:HTTPSConnectionPool")
def test_the_key_goes_to_no_server_whose_certificate_fails_even_if_the_account_turns_checks_off(tmp_path, monkeypatch):
    monkeypatch.setattr("dco_cli.data.sources.transfers.TRANSFERS", 1)
    with serving(tmp_path, Store, untrusted_tls()) as secure:
        secure.queries, secure.most_days = [], 31
        (tmp_path / "no-cdsapirc").write_text(f"url: {secure.url}\nkey: {KEY}\nverify: 0\n")
        with pytest.raises(DcoError, match="certificate verify"):
            fetch()
    assert not secure.queries
