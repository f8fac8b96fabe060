"""A refusal names its real cause, and what it advises works."""

import re
import shlex
import shutil
import zipfile
from pathlib import Path

import pytest

import dco_cli
from dco_cli import DcoError
from dco_cli.data.dataset import DataSet
from dco_cli.data.sources.weatherbench1 import WeatherBench1
from dco_cli.data.sources.weatherbench2 import STORES, WeatherBench2
from tests.data.sources.archives import (
    failing,
    field,
    hours_of,
    serving,
    untrusted_tls,
    write_store,
    write_weatherbench1,
    write_zip,
)

ZIP = "5.625deg/2m_temperature/2m_temperature_5.625deg.zip"
CONSTANTS = "5.625deg/constants/constants_5.625deg.nc"
NAMES = ["z", "t", "t2m", "u10", "v10"]


@pytest.fixture
def mirror(tmp_path):
    write_weatherbench1(tmp_path / "archive", ["t2m"])
    with serving(tmp_path / "archive") as running:
        yield running


@pytest.fixture
def down(mirror):
    mirror.fault = lambda path, span: "503"
    return mirror


@pytest.fixture(scope="module")
def both_archives(tmp_path_factory):
    root = tmp_path_factory.mktemp("archives")
    write_weatherbench1(root, NAMES, first_year=2016)
    write_store(root / STORES[0][2], "6h", names=NAMES)
    write_store(root / STORES[3][2], "1h", names=NAMES)
    with serving(root) as running:
        yield running


@pytest.fixture(autouse=True)
def own_addresses(both_archives, monkeypatch):
    """An advised command goes to a source's own address, which here is on loopback."""
    for source in (WeatherBench1, WeatherBench2):
        monkeypatch.setattr(source, "default_url", both_archives.url)


def refusal(**options):
    with pytest.raises(DcoError) as error:
        dco_cli.prepare(**{"inputs": "t2m,lsm"} | options)
    return str(error.value)


def advised_words(message):
    return shlex.split(re.search(r"^  dco (.*)", message, re.M)[1])


def but_for_free_disk(out):
    return re.sub("Disk free.*", "", out)


def assert_blames_no_outage(message, cause):
    assert cause in message
    assert "to be down" not in message and "later" not in message


@pytest.mark.parametrize(
    "options",
    [
        "--inputs t2m,lsm",
        "--inputs t2m --targets t2m,u10,v10,t850,z500 --step 6h",
        "--inputs t2m --name mine --workdir 'my work' --years 2017-2018",
        "--inputs t2m --val-from 2016-01-01T06 --test-from 2017-01-01",
    ],
)
def test_the_command_offered_makes_the_data_set_that_was_asked_for(down, dco, monkeypatch, options):
    monkeypatch.setenv("DCO_SOURCE_URL", down.url)
    message = dco("prepare", *shlex.split(options), fails=True).err
    assert "answered 503" in message and "The address comes from DCO_SOURCE_URL" in message
    offered = dco(*advised_words(message)).out
    asked = ["--source", "weatherbench2", "--url", WeatherBench2.default_url, *shlex.split(options), "--overwrite"]
    assert but_for_free_disk(offered) == but_for_free_disk(dco("prepare", *asked).out)


def test_the_command_offered_keeps_drop_nan_and_replaces_no_data_set(down):
    dco_cli.prepare(inputs="t2m", name="mine")
    words = advised_words(refusal(url=down.url, name="mine", dry_run=True, drop_nan=True))
    assert "--drop-nan" in words and "mine" not in words


def test_weatherbench_1_is_offered_for_weatherbench_2_and_works(dco):
    with serving(Path("nothing")) as empty:
        message = refusal(source="weatherbench2", url=empty.url, step="6h")
    assert_blames_no_outage(message, "no Zarr store with consolidated metadata")
    dco(*advised_words(message))
    assert DataSet.find().manifest.origin == "ERA5 (WeatherBench 1)"


def test_a_mirror_that_lacks_the_store_for_the_step_says_so(mirror):
    write_store(mirror.root / STORES[0][2], "6h")
    assert_blames_no_outage(refusal(source="weatherbench2", url=mirror.url), "the store for this --scale and --step")


def test_a_server_that_ignores_range_is_not_called_down_and_a_copy_of_it_serves(mirror):
    mirror.fault = lambda path, span: "no ranges"
    assert_blames_no_outage(refusal(url=mirror.url), "with the server's subfolders, and give that as --url")
    assert dco_cli.prepare(url=str(shutil.copytree(mirror.root, "copy")), inputs="t2m,lsm").exists()


def test_a_refused_certificate_is_not_called_an_outage(mirror):
    with serving(mirror.root, tls=untrusted_tls()) as secure:
        assert_blames_no_outage(refusal(url=secure.url), "certificate verify failed")


def test_denied_access_is_not_called_an_outage(mirror):
    mirror.fault = failing("403", 99)
    assert_blames_no_outage(refusal(url=mirror.url), "403 Forbidden. It denies access")


@pytest.mark.parametrize("is_local", [True, False])
def test_a_file_that_a_mirror_lacks_is_not_called_an_outage(mirror, is_local):
    (mirror.root / ZIP).unlink()
    message = refusal(url=str(mirror.root) if is_local else mirror.url)
    assert_blames_no_outage(message, f"{ZIP}: there is no such file")


def test_a_zip_given_in_place_of_the_archives_folder_is_not_called_an_outage(mirror):
    assert_blames_no_outage(refusal(url=str(mirror.root / ZIP)), "no such file. Check the address")


@pytest.mark.parametrize("source", ["weatherbench1", "weatherbench2"])
def test_an_address_that_is_none_is_not_called_an_outage(source):
    assert_blames_no_outage(
        refusal(source=source, url="http://127.0.0.1:port"), "Give an http(s) address or a local folder"
    )


@pytest.mark.parametrize("is_local", [True, False])
@pytest.mark.parametrize(("path", "kept_bytes"), [(ZIP, 100_000), (ZIP, 5), (ZIP, 0), (CONSTANTS, 0)])
def test_a_damaged_file_on_a_mirror_is_not_called_an_outage(mirror, path, kept_bytes, is_local):
    (mirror.root / path).write_bytes((mirror.root / path).read_bytes()[:kept_bytes])
    message = refusal(url=str(mirror.root) if is_local else mirror.url)
    assert_blames_no_outage(message, "own copy seems to be damaged")
    write_weatherbench1(mirror.root, ["t2m"])
    assert dco_cli.prepare(url=mirror.url, inputs="t2m,lsm").exists()


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_damaged_member_is_called_corrupt_however_it_is_packed(mirror, method):
    with zipfile.ZipFile(mirror.root / ZIP) as deflated, zipfile.ZipFile("repacked.zip", "w", method) as repacked:
        repacked.writestr(name := deflated.namelist()[-1], deflated.read(name))
    shutil.move("repacked.zip", mirror.root / ZIP)
    mirror.fault = failing("corrupt", 99, lambda path, span: len(span) > 10_000)
    assert_blames_no_outage(refusal(url=mirror.url, inputs="t2m", years="2018"), "it is corrupt")


def test_a_packing_method_that_python_lacks_is_refused_before_any_transfer(mirror):
    deflate64 = 9
    with zipfile.ZipFile(mirror.root / ZIP, "a") as archive:
        archive.infolist()[-1].compress_type = deflate64
        archive.writestr("notes.txt", "so that the directory is written again")
    assert "2018_5.625deg.nc in" in (message := refusal(url=mirror.url, dry_run=True)) and "Deflate64" in message


def test_a_zip_of_other_files_is_not_blamed_on_the_years(mirror):
    with zipfile.ZipFile(mirror.root / ZIP, "w") as archive:
        archive.writestr("t2m.nc", bytes(200))
    message = refusal(url=mirror.url)
    assert "holds no yearly file" in message and "t2m.nc" in message and "--years" not in message


def test_the_years_said_to_be_held_leave_out_the_gaps(mirror):
    write_zip(mirror.root, "2m_temperature", {year: field("t2m", hours_of(year)) for year in (2015, 2016, 2018)})
    assert "Its years: 2015 to 2018, but for 2017." in refusal(url=mirror.url)


def test_a_channel_that_a_download_lacks_is_named_with_those_that_it_holds(mirror):
    assert "lacks slt. It holds lsm, orography." in refusal(url=mirror.url, inputs="t2m,slt")


def test_a_wind_at_100_m_is_told_from_one_at_100_hpa(mirror):
    assert "u100hPa" in refusal(inputs="u100")
    write_zip(mirror.root, "u_component_of_wind", {2018: field("u", hours_of(2018), [50, 100])})
    assert dco_cli.prepare(url=mirror.url, inputs="u100hPa", years="2018").exists()


def test_a_static_channel_in_the_wrong_place_is_named():
    assert "No input changes in time: lsm." in refusal(inputs="lsm", targets="t2m")
    assert "lsm does not change in time. Leave it out of --targets" in refusal(targets="t2m,lsm")
