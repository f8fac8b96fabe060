"""What the manual and the help show, run as written, on made-up files of the names that they use."""

import io
import re
import shlex
import shutil
import sys
import tomllib
from contextlib import chdir
from pathlib import Path

import distributed
import pytest

import dco_cli
from dco_cli import sizes
from dco_cli.cli.app import app
from dco_cli.config import ModelConfig, ModelOptions, TrainingConfig, TrainingOptions
from dco_cli.data.sources.weatherbench2 import STORES
from dco_cli.geometry.grid import Grid
from dco_cli.models.operators.dco import AnchoredConfig, GlobalConfig
from dco_cli.storage.workspace import Workspace
from dco_cli.training import loop
from dco_cli.training.options import read_options
from tests.data.sources.archives import LEVELS, VARIABLES, write_store, write_weatherbench1
from tests.data.test_cluster import LOOPBACK
from tests.forms import messages_of, write_grib
from tests.training.helpers import interrupt_at, train
from tests.weather import REGION, weather

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.M | re.S)


def commands(text):
    """Those of `dco` alone: not pip's, Dask's or the benchmarks'."""
    parts = (shlex.split(part, comments=True) for line in text.splitlines() for part in line.split(" && "))
    return [words[1:] for words in parts if words[:1] == ["dco"]]


def scripts():
    for name, page in PAGES.items():
        yield from ((f"{name}-{n}", commands(block)) for n, block in enumerate(blocks(page, "sh")))
        inline = (" ".join(span.split()) for span in re.findall(r"`(dco [a-z]+\s[^`]+)`", page))
        yield f"{name}-inline", commands("\n".join(inline).replace("RUN", "first").replace("FILE", "out.nc"))
    yield from ((f"help-{command.name}", commands(command.epilog)) for command in app.registered_commands)


SCRIPTS = {name: lines for name, lines in scripts() if lines}


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    folder, span = tmp_path_factory.mktemp("stage"), {"periods": 240, "step": "3h", "start": "2019-03-01"}
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.delenv("DCO_WORKDIR", raising=False)
        write_weatherbench1(archive := Path("simulated"))
        write_weatherbench1(archive, ["z", "t"], first_year=2006)
        write_store(archive / STORES[0][2], "6h", names=VARIABLES, levels=LEVELS)
        write_grib("uk.grib", messages_of(weather(REGION, **span).isel(time=slice(140, None))))
        shutil.copytree(ROOT / "examples", "examples")
        shutil.copy("examples/stations.csv", ".")
        coarse, fine = weather(**span), weather(Grid.regular(11.25), **span)
        Path("weather").mkdir()
        for name, path in (("z500", "z500.nc"), ("t850", "t850.nc"), ("orography", "constants.nc")):
            coarse[[name]].to_netcdf(path)
            shutil.copy(path, "weather")
        fine.isel(time=0).to_netcdf("target.nc")
        for name, fields in {"fine": fine, "surface-large": fine, "surface": coarse, "coarse": coarse}.items():
            dco_cli.prepare(fields, scale="native", name=name)
        for name in ("second", "first"):
            run = train(name=name, lead="3h,6h", steps=2)
        dco_cli.forecast(shutil.copy(run / "input.nc", "."), output="out.nc")
        interrupt_at(patch, 1)
        with pytest.raises(KeyboardInterrupt):
            train(name="stopped")
    return folder


@pytest.fixture
def on_stage(stage, monkeypatch):
    shutil.copytree(stage, ".", ignore=shutil.ignore_patterns("simulated"), dirs_exist_ok=True)
    Path("simulated").symlink_to(stage / "simulated")
    monkeypatch.setenv("DCO_SOURCE_URL", "simulated")
    monkeypatch.setattr(loop, "spent", lambda history, config: history.step / 2)


@pytest.fixture(scope="module")
def scheduler():
    with distributed.LocalCluster(n_workers=1, **LOOPBACK) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_commands_shown_run(on_stage, dco, monkeypatch, request, script):
    for words in SCRIPTS[script]:
        words = [request.getfixturevalue("scheduler") if word == "tcp://HOST:8786" else word for word in words]
        is_study = words[0] == "reproduce" and "--dry-run" not in words
        terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})
        monkeypatch.setattr(sys, "stdin", terminal("n\n" if is_study else "y\n"))
        result = dco(*words, fails=is_study)
        assert result.out and ("Go ahead?" in result.err or not is_study)
        if words[0] == "train":
            shutil.copy(Workspace().runs.find(None) / "input.nc", ".")


def test_the_librarys_code_runs(on_stage):
    (code,) = (block for page in PAGES.values() for block in blocks(page, "python"))
    weather(Grid.regular(5.625), periods=2, step="3h").to_netcdf("input.nc")
    exec(code, names := {})
    assert names["fields"].z500.shape == (1, 1, 128, 256) and "persistence" in names["scores"].model


def test_the_config_shown_is_valid_and_every_key_is_explained():
    (text,) = blocks(PAGES["training.md"], "toml")
    assert read_options(tomllib.loads(text)).model_dump(exclude_unset=True) == tomllib.loads(text)
    sections = (ModelOptions, AnchoredConfig, GlobalConfig, TrainingOptions)
    assert all(f"`{key}`" in PAGES["training.md"] for section in sections for key in section.model_fields)


def test_the_limits_stated_are_those_in_force():
    def stated(row):
        limits = re.search(rf"^\| {row}[^|]*\| ([^|.]*)", PAGES["limits.md"], re.M)[1]
        factors = {"": 1, " million": 1e6, " MB": 1e6, " GB": 1e9}
        figures = re.findall(r"(\d+(?:,\d{3})?)( million| MB| GB)?", limits)
        return [int(figure.replace(",", "")) * factors[unit] for figure, unit in figures]

    def most(*keys):
        schemas = {}
        for section in (ModelConfig, AnchoredConfig, TrainingConfig):
            schemas |= section.model_json_schema()["properties"]
        return [schemas[key]["maximum"] for key in keys]

    in_force = {
        "The grid of a file": [sizes.MAX_FILE_POINTS],
        "The grid of a data set": [sizes.MAX_GRID_POINTS],
        "A points file": [sizes.MAX_LISTED_POINTS, sizes.MAX_POINTS_BYTES],
        "Leads": [sizes.MAX_LEADS, sizes.MAX_STEPS_AHEAD, sizes.MAX_TIME_BYTES],
        "A config file": [sizes.MAX_CONFIG_BYTES],
        "`width`": most("width", "batch_size"),
        "`depth`": most("depth", "key_width", "slot_count", "subdivision", "imfs"),
        "A model": [sizes.MAX_PARAMETERS],
        "A study": [sizes.MAX_SEEDS],
    }
    assert {row: stated(row) for row in in_force} == in_force


@pytest.mark.parametrize("name", PAGES)
def test_every_link_leads_somewhere(name):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[name]):
        assert (ROOT / ("" if name == "README.md" else "docs") / path).exists()
        headings = re.findall(r"^#+ (.*)", PAGES[Path(path or name).name], re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
