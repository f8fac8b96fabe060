"""What the manual and the help show, run as written, on made-up files of the names that they use."""

import io
import json
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from contextlib import chdir
from pathlib import Path
from typing import get_args

import distributed
import pandas as pd
import pytest

import dco_cli
from dco_cli import sizes
from dco_cli.cli.app import app
from dco_cli.config import ChannelOptions, ModelConfig, ModelOptions, TrainingConfig, TrainingOptions
from dco_cli.data.sources.weatherbench2 import STORES
from dco_cli.geometry.grid import Grid
from dco_cli.models.features import FEATURES
from dco_cli.models.operators import registry
from dco_cli.models.operators.base import Allowance, Situation
from dco_cli.models.operators.blocks import BlockName, default_blocks
from dco_cli.models.operators.dco import AnchoredDCOConfig as AnchoredConfig
from dco_cli.runs import Run
from dco_cli.spec import ModelSpec, Role
from dco_cli.storage.manifests import RunManifest
from dco_cli.storage.workspace import Workspace
from dco_cli.training import loop
from dco_cli.training.options import read_options
from tests.data.sources.archives import LEVELS, VARIABLES, write_store, write_weatherbench1
from tests.data.test_cluster import LOOPBACK
from tests.evaluation.test_forecast_files import rival
from tests.forms import messages_of, write_grib
from tests.training.helpers import interrupt_at, train
from tests.weather import REGION, weather

ROOT = Path(__file__).parents[1]
PATHS = {path.name: path for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]}
PAGES = {name: path.read_text(encoding="utf-8") for name, path in PATHS.items()}
OWN_MODEL = ROOT / "examples/own_model"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.M | re.S)


def table(page, heading, number=0):
    """The rows of a table under this heading, its header first, as lists of cells."""
    section = re.split(rf"^#+ {heading}\n", PAGES[page], flags=re.M)[1]
    header, _, *rows = re.findall(r"(?:^\|.*\n)+", section, re.M)[number].splitlines()
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in (header, *rows)]


def names(text):
    return re.findall(r"`([^`]+)`", text)


def listed(page, heading, number=0):
    """The names in a table's first column."""
    return {name for row in table(page, heading, number)[1:] for name in names(row[0])}


def commands(text):
    """Those of `dco` alone: not pip's, Dask's or the benchmarks'."""
    parts = (shlex.split(part, comments=True) for line in text.splitlines() for part in line.split(" && "))
    return [words[1:] for words in parts if words[:1] == ["dco"]]


def scripts():
    for name, page in PAGES.items():
        if name != "tutorial.md":  # whose blocks follow one another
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
        train(name="week", rollout="6h", ensemble=True, steps=2)
        for name in ("second", "first"):
            run = train(name=name, lead="3h,6h", steps=2)
        dco_cli.forecast(shutil.copy(run / "input.nc", "."), output="out.nc")
        rival(coarse[["z500", "t850"]], slice(200, 206), leads=pd.to_timedelta(["6h", "12h"]))[0].to_netcdf("rival.nc")
        weather(periods=6, step="3h", start="2019-04-02").to_netcdf("later.nc")
        reported = coarse.t850.interp(latitude=[10, 50], longitude=[20]).to_dataframe()
        reported.to_csv("reports.csv")
        interrupt_at(patch, 1)
        with pytest.raises(KeyboardInterrupt):
            train(name="stopped")
    return folder


@pytest.fixture
def two_steps(monkeypatch):
    monkeypatch.setattr(loop, "spent", lambda history, config: history.step / 2)


@pytest.fixture
def own_model(monkeypatch):
    """As if the example were installed."""
    operator = runpy.run_path(str(OWN_MODEL / "local_operator.py"))["LocalOperator"]
    monkeypatch.setattr(registry, "_registered", {"local": operator})


@pytest.fixture
def on_stage(stage, two_steps, own_model, monkeypatch):
    shutil.copytree(stage, ".", ignore=shutil.ignore_patterns("simulated"), dirs_exist_ok=True)
    Path("simulated").symlink_to(stage / "simulated")
    monkeypatch.setenv("DCO_SOURCE_URL", "simulated")
    monkeypatch.setattr("dco_cli.runs.DEFAULT_MEMBERS", 2)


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


def test_the_tutorial_runs_and_prints_what_it_shows_but_for_the_numbers(dco, two_steps):
    def without_numbers(text):
        return [" ".join(re.sub(r"-?\d[\d.]*(e-\d+)?", "0", line).split()) for line in text.splitlines()]

    page = PAGES["tutorial.md"]
    for source in re.search(r"&& cp (.*) \S+ &&", page)[1].split():
        shutil.copy(ROOT / source, ".")
    printed = ""
    for language, block in re.findall(r"^```(sh|text)\n(.*?)^```", page, re.M | re.S):
        if language == "sh":
            results = [dco(*words) for words in commands(block)]
            printed = "".join(result.err + result.out for result in results)
        else:
            assert set(without_numbers(block)) - {"..."} <= set(without_numbers(printed))

    run = Run.find("first")
    assert f"{run.manifest.parameters:,} parameters" in page
    sizes_shown = {axis: size for axis, _, size in table("model.md", "One forward pass")}
    assert sizes_shown["M"] == str(run.forecaster.operator.sizes.maps)
    assert listed("formats.md", "Tensor names") >= {name.split(".")[0] + "." for name in run.forecaster.state_dict()}


def code_of(page):
    """Run the page's Python as one script, and return its variables."""
    exec("".join(blocks(PAGES[page], "python")), variables := {"__name__": "__main__"})
    return variables


def test_the_librarys_code_runs(on_stage):
    weather(Grid.regular(5.625), periods=2, step="3h").to_netcdf("input.nc")
    made = code_of("library.md")
    assert made["fields"].z500.shape == (1, 1, 128, 256) and "persistence" in made["scores"].model


def test_the_model_shown_is_the_examples_and_can_be_registered(on_stage):
    page = PAGES["own-model.md"]
    assert blocks(page, "python")[0] in (OWN_MODEL / "local_operator.py").read_text()
    assert blocks(page, "toml")[-1] in (OWN_MODEL / "pyproject.toml").read_text()
    assert Run(code_of("own-model.md")["run"]).forecaster.operator.config.hidden == 64


def test_no_other_page_has_python_that_goes_unrun():
    assert [name for name, page in PAGES.items() if blocks(page, "python")] == ["library.md", "own-model.md"]


def operator_config(name, chosen):
    """In the default preset, on weeks of data and with no finer truth."""
    operator, situation = registry.operator_class(name), Situation("default", True, False, scarcity=1)
    return operator.parse_config(operator.defaults(chosen, situation) | chosen)


@pytest.mark.parametrize(
    "text", [text for page in PAGES.values() for text in blocks(page, "toml") if "[project" not in text]
)
def test_the_configs_shown_are_valid(own_model, text):
    options = read_options(tomllib.loads(text))
    assert options.model_dump(exclude_unset=True) == tomllib.loads(text)
    operator_config(options.model.name or "dco", options.model.operator_settings)


def test_the_keys_and_defaults_stated_for_each_operator_are_its_own():
    allowance = Allowance(Grid.regular(5.625), 144, 10_000, 2, 1, 16, 2, [], False, 0)
    for number, slots in enumerate(("anchored", "global")):
        header, *rows = table("training.md", "Keys of each operator", number)
        assert {name for title in header for name in names(title)} | {"fno"} == set(registry.BUILT_IN)
        for column, title in enumerate(header[1:], 1):
            stated = {row[0].strip("`"): row[column].replace("`", "") for row in rows if row[column] != "-"}
            for name in names(title):
                config = operator_config(name, {} if name == "fno" else {"slots": slots})
                defaults = {key: json.dumps(value).strip('"') for key, value in config.model_dump().items()}
                defaults |= dict.fromkeys(config.sized(allowance), "Sized")
                assert stated == defaults | ({"blocks": "From depth"} if "blocks" in defaults else {})


def test_every_key_is_explained():
    assert listed("training.md", "Keys of every model") == set(ModelOptions.model_fields)
    anchored, global_slots, explained = (listed("training.md", "Keys of each operator", n) for n in range(3))
    assert explained == anchored | global_slots
    assert listed("training.md", "Keys of training") == set(TrainingOptions.model_fields)
    assert listed("training.md", "Keys of a channel") == set(ChannelOptions.model_fields)


def test_the_models_parts_and_a_runs_fields_are_all_listed():
    assert listed("model.md", "Input features") == set(FEATURES)
    assert listed("model.md", "Channel roles") == set(get_args(Role))
    assert listed("model.md", "Blocks") == set(get_args(BlockName))
    (default,) = blocks(PAGES["model.md"], "toml")
    assert tomllib.loads(default)["model"]["blocks"] == default_blocks(operator_config("dco", {}).depth)
    assert listed("formats.md", "The spec") == set(ModelSpec.model_fields)
    assert listed("formats.md", "Run", 1) == set(RunManifest.model_fields) - {"kind", "format_version", "versions"}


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
        "A NetCDF file": [sizes.MAX_STATION_VALUES],
        "Stations": [sizes.MAX_LEARNED_STATIONS],
        "Scores": [sizes.MAX_SCORES, sizes.MAX_TIME_BYTES],
        "A CSV file": [sizes.MAX_LISTED_POINTS, sizes.MAX_POINTS_BYTES],
        "Leads": [sizes.MAX_LEADS, sizes.MAX_STEPS_AHEAD, sizes.MAX_TIME_BYTES],
        "An ensemble": [sizes.MAX_MEMBERS, sizes.MAX_QUANTILES, sizes.MAX_TIME_BYTES],
        "Another kind of grid": [sizes.MAX_MESH_POINTS],
        "Initial times": [sizes.MAX_FETCHED_TIMES],
        "Thresholds": [sizes.MAX_THRESHOLDS],
        "A rollout": [sizes.MAX_LEADS],
        "A config file": [sizes.MAX_CONFIG_BYTES],
        "`width`": most("width", "batch_size"),
        "`depth`": most("depth", "key_width", "slot_count", "subdivision", "imfs"),
        "`blocks`": [
            AnchoredConfig.model_json_schema()["properties"]["blocks"]["maxItems"],
            *most("coarse_factor", "flows"),
        ],
        "A model": [sizes.MAX_PARAMETERS],
        "A study": [sizes.MAX_SEEDS],
    }
    assert {row: stated(row) for row in in_force} == in_force


@pytest.mark.parametrize("name", PAGES)
def test_every_link_leads_somewhere(name):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[name]):
        assert (PATHS[name].parent / path).exists()
        headings = re.findall(r"^#+ (.*)", PAGES[Path(path or name).name], re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", [name for name in PAGES if name != "CHANGELOG.md"])
def test_every_pointer_into_the_code_leads_somewhere(name):
    for symbols, path in re.findall(r"((?:`[\w.]+` (?:and|in) )*)`([\w/]+\.py)`", PAGES[name]):
        (file,) = (root / path for root in (ROOT, ROOT / "dco_cli") if (root / path).exists())
        words = set(re.findall(r"\w+", file.read_text(encoding="utf-8")))
        assert all(set(symbol.split(".")) <= words for symbol in names(symbols))


@pytest.mark.parametrize("name", PAGES)
def test_prose_keeps_within_120_columns(name):
    assert [line for line in PAGES[name].splitlines() if len(line) > 120 and not line.lstrip().startswith("|")] == []
