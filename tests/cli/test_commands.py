import json
import os
import shlex
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from dco_cli import DcoError
from dco_cli.times import parse_duration, parse_time

COMMANDS = ["demo", "prepare", "features", "train", "evaluate", "forecast", "inspect", "plot", "reproduce"]


def test_the_demo_beats_persistence_on_simulated_data_and_leaves_a_forecast_to_try(dco):
    out = dco("demo").out
    assert "Simulated" in out and Path("dco-work/demo.png").is_file()
    rows = [line.split() for line in out.splitlines()]
    for channel in ("t2m", "u10", "v10", "t850", "z500"):
        rmse = {row[-6]: float(row[-5]) for row in rows if row[:1] == [channel]}
        assert rmse["demo"] < rmse["persistence"]
    assert "Simulated" in dco(*shlex.split(out.partition("with: dco")[2])).err
    assert Path("out.nc").is_file()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_help_has_an_example(dco, command):
    assert f"Example:\n    dco {command}" in dco(command, "--help").out


def test_help_loads_no_heavy_library():
    script = "import sys, dco_cli.cli.app; print({'torch', 'xarray', 'numpy', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_reading_a_netcdf_file_loads_no_library_that_it_does_not_use(run):
    script = f"""
import atexit, sys
from dco_cli.cli.app import main
unused = ("cf_xarray", "eccodes", "zarr")
atexit.register(lambda: print([name for name in unused if name in sys.modules]))
sys.argv[1:] = ["inspect", {str(run / "input.nc")!r}]
main()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1] == "[]"


def test_the_shell_completes_a_runs_name(home):
    environment = {"_DCO_COMPLETE": "complete_bash", "COMP_WORDS": "dco evaluate gl", "COMP_CWORD": "2"}
    environment |= {"DCO_WORKDIR": str(home)}
    assert subprocess.check_output([sys.executable, "-m", "dco_cli"], env=os.environ | environment).split() == [
        b"globe"
    ]


def test_the_newest_run_is_taken_and_named_on_stderr(dco, home, monkeypatch):
    monkeypatch.setenv("DCO_WORKDIR", str(home))
    result = dco("evaluate")
    assert "Using the newest run, globe" in result.err
    assert "persistence" in result.out and "\x1b" not in result.out + result.err


def test_inspect_says_what_a_run_needs_and_what_a_file_and_the_folder_hold(dco, home, run):
    def inspect(*things):
        assert dco("inspect", *things, "--workdir", home).out
        return json.loads(dco("inspect", *things, "--json", "--workdir", home).out)

    needs = inspect("globe")
    assert [(row["name"], row["units"]) for row in needs["inputs"]] == [("z500", "m2 s-2"), ("t850", "K")]
    assert (needs["step"], needs["lead"], needs["stored_static"]) == ("6h", "12h", ["orography"])
    assert [(row["name"], row["times"]) for row in inspect(run / "input.nc")["channels"]] == [("z500", 2), ("t850", 2)]
    assert inspect(home) == inspect()
    assert inspect("fine")["times"] == 60
    assert [row["name"] for row in inspect()["runs"]] == ["region", "globe"]


@pytest.mark.parametrize("command", ["features", "train", "evaluate", "plot", "reproduce"])
def test_an_empty_work_folder_says_what_to_do_first(dco, command):
    result = dco(command, fails=True)
    assert "Make one with `dco " in result.err and not result.out


@pytest.mark.parametrize("text", ["9h", "9H", "540min", " 9 hours ", "0.375d", timedelta(hours=9)])
def test_a_lead_is_read_as_people_type_it(text):
    assert parse_duration(text) == timedelta(hours=9)


@pytest.mark.parametrize("text", ["9", "0h", "-3h", "9m", "1e9d", "nan h", ""])
def test_an_unclear_lead_is_refused(text):
    with pytest.raises(DcoError, match="not a duration"):
        parse_duration(text)


def test_a_date_with_a_zone_is_taken_to_utc():
    assert parse_time("2021-04-15T02:00+02:00") == parse_time("2021-04-15T00") == parse_time("2021-04-15")
