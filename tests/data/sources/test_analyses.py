"""Today's weather, from loopback mirrors in the layouts of GFS and of IFS."""

import itertools
import json
import logging
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import dco_cli
from dco_cli import DcoError
from dco_cli.data.sources import analyses
from dco_cli.data.sources.centres import Gfs, Ifs
from dco_cli.variables import GRAVITY, PAPER_INPUTS, QUANTITIES, identify
from tests.data.sources.archives import failing, serving
from tests.grib_files import message
from tests.training.helpers import train
from tests.weather import GLOBE, weather

CYCLES = [datetime(2020, 3, 1) + timedelta(hours=6 * count) for count in range(4)]
FIELDS = weather(periods=8, step="3h", start=CYCLES[0])


def publish(root, source, cycle, hours=0, without=()):
    """Write one file and its index, with a field that no run here needs between two that they do."""
    fields = FIELDS.sel(time=cycle + timedelta(hours=hours))
    keys = {"dataDate": int(f"{cycle:%Y%m%d}"), "dataTime": 100 * cycle.hour, "step": hours}
    contents = {
        ("HGT", "gh", 500): fields.z500 / GRAVITY,
        ("TMP", "t", 500): fields.t850 - 30,
        ("TMP", "t", 850): fields.t850,
    }
    body, lines = b"", []
    for number, ((ncep, own, level), values) in enumerate(contents.items(), 1):
        if (own, level) in without:
            continue
        encoded = message(values.values, GLOBE.lat, GLOBE.lon, shortName=own, level=level, **keys)
        entry = {"date": f"{cycle:%Y%m%d}", "time": f"{cycle:%H}00", "param": own, "levtype": "pl"}
        entry |= {"levelist": str(level), "_offset": len(body), "_length": len(encoded)}
        step = f"{hours} hour fcst" if hours else "anl"
        line = f"{number}:{len(body)}:d={cycle:%Y%m%d%H}:{ncep}:{level} mb:{step}:"
        body, lines = body + encoded, [*lines, line if source == "gfs" else json.dumps(entry)]
    if source == "gfs":
        file = root / f"gfs.{cycle:%Y%m%d}/{cycle:%H}/atmos/gfs.t{cycle:%H}z.pgrb2.1p00.f{hours:03}"
        index = file.with_name(f"{file.name}.idx")
    else:
        stream = "scda" if cycle.hour in (6, 18) else "oper"
        file = root / f"{cycle:%Y%m%d}/{cycle:%H}z/ifs/0p25/{stream}/{cycle:%Y%m%d%H}0000-{hours}h-{stream}-fc.grib2"
        index = file.with_suffix(".index")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(body)
    index.write_text("\n".join(lines) + "\n")
    return file, index


@pytest.fixture(params=["gfs", "ifs"])
def mirror(request, tmp_path, monkeypatch, run):
    """Three cycles are out, and the fourth is late."""
    monkeypatch.setattr(analyses, "now", lambda: CYCLES[3] + timedelta(hours=5))
    with serving(tmp_path / "mirror") as server:
        server.source = request.param
        server.files = [publish(server.root, server.source, cycle) for cycle in CYCLES[:3]]
        server.forecast = lambda **options: dco_cli.forecast(
            source=server.source, url=server.url, **{"run": run} | options
        )
        yield server


def starts_at(forecast, time, run):
    expected = dco_cli.forecast(FIELDS, run=run, time=time)
    np.testing.assert_allclose(forecast.t850, expected.t850, atol=1e-3)
    return forecast.time.values.astype("M8[s]").tolist() == [time]


def test_it_takes_the_latest_complete_cycle_and_only_the_runs_fields_and_says_so(mirror, run, caplog):
    with caplog.at_level(logging.INFO, "dco_cli"):
        forecast = mirror.forecast()
    assert starts_at(forecast, CYCLES[2], run) and "analyses" in forecast.attrs["input_data"]
    assert (
        "cycles of 2020-03-01T06:00, 2020-03-01T12:00" in caplog.text
        and "differ from the run's training" in caplog.text
    )
    file = mirror.files[2][0]
    assert sum(len(span) for path, span in mirror.served if path.endswith(file.name)) < 0.7 * file.stat().st_size


def test_a_time_is_served_from_the_cache_without_a_request(mirror, run):
    assert starts_at(mirror.forecast(time=CYCLES[1]), CYCLES[1], run)
    mirror.requests.clear()
    assert starts_at(mirror.forecast(time=CYCLES[1]), CYCLES[1], run) and not mirror.requests
    assert mirror.forecast(time="2020-03-01T05/2020-03-01T13").sizes["time"] == 2


def spoil(mirror, how):
    file, index = publish(mirror.root, mirror.source, CYCLES[3], without=[("t", 850)] if how == "field" else ())
    if how == "no file":
        file.unlink()
    elif how == "short file":
        file.write_bytes(file.read_bytes()[:-20])
    elif how == "shifted":
        file.write_bytes(b"\0" * 8 + file.read_bytes())
    elif how == "yesterday's index":
        index.write_bytes(mirror.files[2][1].read_bytes())
    elif how == "yesterday's file":
        file.write_bytes(mirror.files[2][0].read_bytes())
    elif how == "another field":
        content = file.read_bytes()
        third = len(content) // 3
        file.write_bytes(content[third:] + content[:third])
    elif how == "cut index":
        index.write_bytes(index.read_bytes()[:9])


@pytest.mark.parametrize(
    "how",
    [
        "field",
        "no file",
        "short file",
        "shifted",
        "yesterday's index",
        "yesterday's file",
        "another field",
        "cut index",
    ],
)
def test_a_cycle_that_is_not_whole_is_passed_over_or_if_asked_for_refused_and_is_not_cached(mirror, run, how):
    spoil(mirror, how)
    assert starts_at(mirror.forecast(), CYCLES[2], run)
    with pytest.raises(DcoError, match=r"index|its index"):
        mirror.forecast(time=CYCLES[3])
    publish(mirror.root, mirror.source, CYCLES[3])
    assert starts_at(mirror.forecast(), CYCLES[3], run)


@pytest.mark.parametrize("how", ["503", "cut", "page"])
@pytest.mark.parametrize("of_index", [False, True])
def test_a_passing_fault_is_tried_again_and_a_lasting_one_is_no_reason_for_an_older_cycle(mirror, run, how, of_index):
    def is_hit(path, span):
        return path.endswith(mirror.files[2][of_index].name) and len(span) > 1

    mirror.fault = failing(how, 1000, is_hit)
    with pytest.raises(DcoError, match="Cannot fetch"):
        mirror.forecast()
    mirror.fault = failing(how, 2, is_hit)
    assert starts_at(mirror.forecast(), CYCLES[2], run)


def test_a_three_hourly_run_takes_one_cycles_analysis_and_first_step(mirror, dco):
    dco_cli.prepare(weather(step="3h"), scale="native")
    run = train(steps=2)
    publish(mirror.root, mirror.source, CYCLES[2], hours=3)
    assert starts_at(mirror.forecast(run=run), CYCLES[2] + timedelta(hours=3), run)
    pd.DataFrame({"lat": [50], "lon": [10]}).to_csv("stations.csv", index=False)
    printed = dco("forecast", "--source", mirror.source, "--url", mirror.url, "--points", "stations.csv").out
    assert ",2020-03-01T15:00,3.0,2020-03-01T18:00," in printed


def test_a_daily_run_starts_at_the_hour_that_it_learned(mirror):
    dco_cli.prepare(weather(step="1D", start="2020-02-20T06"), scale="native")
    with pytest.raises(DcoError, match="no complete cycle"):
        mirror.forecast(run=train(steps=1))
    assert all("/06" in path for path in mirror.requests)


def test_what_cannot_be_fetched_is_refused_before_any_request(mirror, run):
    dco_cli.prepare(weather().rename(t850="ozone"), scale="native")
    for options, cause in (
        ({"run": train(steps=1)}, "cannot fetch ozone"),
        ({"time": "2020-03-01T06:30"}, "has one every"),
        ({"time": "all"}, "up to 200 initial times"),
        ({"files": FIELDS}, "not both"),
    ):
        with pytest.raises(DcoError, match=cause):
            mirror.forecast(**options)
    with pytest.raises(DcoError, match="Give the input files, or --source"):
        dco_cli.forecast(run=run)
    assert not mirror.requests


@pytest.mark.parametrize(
    ("centre", "file", "cycle", "lacking"),
    [
        (Gfs(), "gfs.t00z.pgrb2.0p25.f000.idx", datetime(2025, 8, 1), ""),
        (Ifs(), "aifs_single_20250301_00z_0h.index", datetime(2025, 3, 1), "r"),
    ],
)
def test_a_real_index_has_the_papers_inputs_at_bytes_of_their_own(real_data, centre, file, cycle, lacking):
    extents = centre.extents((real_data / "live" / file).read_text(), cycle)
    found = [identify(name) for name in PAPER_INPUTS if name not in ("lsm", "orography", "lat2d")]
    keys = [centre.key(quantity.channel(level)) for quantity, level in found if quantity is not QUANTITIES.get(lacking)]
    spans = sorted(extents[key] for key in keys)
    assert len(spans) >= 43 and all(one.start < one.end <= other.start for one, other in itertools.pairwise(spans))
    assert centre.title != "NOAA GFS" or extents["HGT:500 mb"].start == 256005123
