from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dco_cli
from dco_cli import DcoError
from dco_cli.data.dataset import DataSet
from dco_cli.geometry.grid import Grid
from dco_cli.storage.manifests import RunManifest
from dco_cli.storage.workspace import Workspace
from dco_cli.study import study, work
from dco_cli.study.results import Result, Results
from dco_cli.study.search import best_tuning
from dco_cli.study.truths import Truths
from tests.weather import REGION, weather

QUICK = {"minutes": 0.005, "models": "dco,deeponet", "presets": "default", "leads": "6h", "only": "table3"}


@pytest.fixture
def one_trial(monkeypatch):
    for module in (study, work):
        monkeypatch.setattr(module, "TRIALS", 1)


@pytest.fixture
def data():
    return dco_cli.prepare(weather().assign_attrs(source="=<script>Simulated"), scale="native", name="waves")


def test_the_whole_study_gives_one_page_whose_numbers_are_those_of_evaluate(data, one_trial):
    weather(Grid.regular(11.25)).to_netcdf("finer.nc")
    report = dco_cli.reproduce(truth="finer.nc", minutes=0.02, models="dco,loca", leads="6h")
    page, table = report.read_text(encoding="utf-8"), pd.read_csv(report.with_name("results.csv"))
    for words in ("Table 3", "Table 4", "Table 5", "Figure 1", "Figure 2", "Figure 3", "patent", "Quoted", "176.6"):
        assert words in page
    assert page.count('src="data:image/png') == page.count("src=") == 6
    assert "<script>" not in page and table.data[0] == "'=<script>Simulated"
    assert page.index("DCO beats DeepONet") < page.index("Method") < page.index("Table 3")

    figures = sorted(report.with_name("figures").iterdir())
    assert len(figures) == 6 and all(path.read_bytes().startswith(b"%PDF") for path in figures)
    assert len(pd.read_csv(report.with_name("tables") / "claims.csv")) == 14
    table3 = pd.read_csv(report.with_name("tables") / "table3-6h.csv")
    ours = table.query("part == 'table3' and channel == 'z500' and forecasts > 0")
    assert list(table3["z500 RMSE"]) == list(ours.rmse) and list(table3.model) == list(ours.model)

    run = report.parent / "runs/loca-paper-6h-truth-seed0"
    scores = dco_cli.evaluate(run, truth=report.parent / "data/native").rmse.sel(channel="t850").squeeze()
    rows = (
        table.query("part == 'table4' and channel == 't850' and forecasts > 0")
        .fillna({"preset": ""})
        .set_index(["model", "preset"])
    )
    assert rows.rmse["LOCA", "paper"] == pytest.approx(scores.sel(model=run.name).item(), rel=1e-4)
    assert rows.rmse["linear regression", ""] == pytest.approx(scores.sel(model="linear regression").item(), rel=1e-4)
    assert rows.difference["LOCA", "paper"] == pytest.approx(
        rows.rmse["LOCA", "paper"] - rows.rmse["DCO", "paper"], abs=1e-3
    )
    steps = table.query("part == 'table5' and preset == 'default' and forecasts > 0").steps
    assert len(steps) == 8 and steps.nunique() == 1
    assert ("DCO, coarse run interpolated", "default") in rows.index


def test_the_plan_gives_the_time_the_leads_ruled_out_and_the_truth_wanted(data, dco):
    out = dco("reproduce", "--minutes", "30", "--dry-run").out
    assert "30.0 minutes of training" in out and "rule out the leads 3h, 9h" in out and "regridded to 4x8" in out
    assert not Path("dco-work/studies").exists()
    dco_cli.prepare(weather(Grid.regular(30)), scale="native")
    assert "too small" in dco("reproduce", "--only", "table4", fails=True).err


def test_daily_regional_data_is_its_own_finer_truth_and_other_commands_take_its_runs(one_trial, dco):
    fields = weather(REGION, step="24h")
    dco_cli.prepare(fields, scale="native", name="daily")
    options = {"minutes": 0.005, "models": "dco", "presets": "paper", "only": "table4,figure2"}
    table = pd.read_csv(dco_cli.reproduce(**options).with_name("results.csv")).query("forecasts > 0")
    assert set(table.lead_hours) == {24} and set(table.grid) == {str(REGION)}

    coarse = DataSet.find("daily/coarse-inputs").to_xarray()
    assert coarse.t850.shape[1:] == tuple(-(-size // 2) for size in REGION.shape)
    expected = fields.t850.interp(latitude=coarse.latitude, longitude=coarse.longitude)
    np.testing.assert_allclose(coarse.t850, expected, rtol=1e-5)

    name = "dco-paper-24h-coarse-truth-seed0"
    scores = dco_cli.evaluate(f"daily/{name}", truth="daily").rmse.sel(model=name).squeeze()
    np.testing.assert_allclose(table.query("part == 'table4' and model == 'DCO'").rmse, scores, rtol=1e-4)
    assert dco_cli.inspect(name)["preset"] == "paper"
    dco("forecast", f"dco-work/studies/daily/runs/{name}/input.nc", "--run", f"daily/{name}", "-o", "out.nc")
    dco("plot", f"daily/{name}", "--kind", "curves")

    dco_cli.reproduce(**options, name="again")
    assert f"again/{name}, daily/{name}" in dco("inspect", name, fails=True).err


def test_a_failed_run_loses_no_other_and_alone_is_tried_again(data, one_trial, monkeypatch):
    trained, train = [], work.train

    def flaky(*args, name, **options):
        trained.append(name)
        if name == "deeponet-default-6h-seed1" and trained.count(name) == 1:
            raise MemoryError
        return train(*args, name=name, **options)

    monkeypatch.setattr(work, "train", flaky)
    with pytest.raises(DcoError, match="failed: deeponet-default-6h-seed1"):
        dco_cli.reproduce(seeds=2, **QUICK)
    assert "seed1 failed: MemoryError" in Path("dco-work/studies/waves/report.html").read_text(encoding="utf-8")
    count = len(trained)
    report = dco_cli.reproduce(seeds=2, **QUICK)
    assert trained[count:] == ["deeponet-default-6h-seed1"]
    assert set(pd.read_csv(report.with_name("results.csv")).seeds.dropna()) == {2}
    with pytest.raises(DcoError, match="started with seeds 2"):
        dco_cli.reproduce(seeds=3, **QUICK)


def test_a_rate_that_diverges_is_lowered_for_that_model_and_an_ablation_lowers_it_for_itself_alone(
    data, one_trial, monkeypatch
):
    rates, train = {}, work.train

    def fragile(*args, name, config, **options):
        rates.setdefault(name, []).append(config["training"]["learning_rate"])
        if name in ("dco-default-6h-seed0", "dco-default-decoupled-6h-seed0") and len(rates[name]) == 1:
            Workspace(options["workdir"]).runs.partial(name).mkdir(parents=True)
            raise work.DivergedError
        return train(*args, name=name, config=config, **options)

    monkeypatch.setattr(work, "train", fragile)
    dco_cli.reproduce(seeds=2, **QUICK | {"only": "figure1"})
    runs = [f"dco-default{part}-6h-seed{seed}" for part in ("", "-decoupled") for seed in (0, 1)]
    tried = np.concatenate([rates[name] for name in runs])
    np.testing.assert_allclose(tried[0] / tried, [1, 3, 3, 3, 9, 3])


def test_every_model_has_the_same_search_and_its_runs_take_the_best_trials_factors(data, monkeypatch):
    def half_width_and_a_third_of_the_rate_win(study, name, experiment, tuning):
        loss = 1 + abs(np.log(3 * tuning.rate)) + abs(np.log(2 * tuning.width)) + abs(np.log(tuning.regularisation))
        return Result(tuning=tuning, steps=1, curve=[(1, loss)])

    monkeypatch.setattr(work, "_trial", half_width_and_a_third_of_the_rate_win)
    folder = dco_cli.reproduce(**QUICK | {"minutes": 0.002}).parent
    for model in ("dco", "deeponet"):
        trials = [Results(folder).get(f"search-{model}-default-{number}") for number in range(8)]
        assert [trial.tuning.width for trial in trials] == [1, 1, 1, 1, 0.5, 2, 0.5, 0.5]
        assert [trial.tuning.regularisation for trial in trials[6:]] == [1 / 3, 3]
        assert best_tuning([(trial.tuning, trial.loss) for trial in trials]) == trials[4].tuning
        config = RunManifest.load(folder / f"runs/{model}-default-6h-seed0").config
        usual = RunManifest.load(dco_cli.train(model=model, minutes=config.training.minutes)).config
        assert config.model.width == usual.model.width / 2
        assert config.training.learning_rate == pytest.approx(usual.training.learning_rate / 3, rel=0.05)


def test_more_minutes_go_to_the_models_that_have_not_converged(data, one_trial, monkeypatch):
    monkeypatch.setattr(Result, "is_settled", property(lambda result: False))
    folder = dco_cli.reproduce(seeds=2, **QUICK).parent
    before = {path.stem: Results(folder).get(path.stem) for path in folder.glob("results/*-seed?.json")}
    dco_size = before["dco-default-6h-seed0"].parameters
    monkeypatch.setattr(Result, "is_settled", property(lambda result: result.parameters == dco_size))

    share = before["deeponet-default-6h-seed0"].minutes
    dco_cli.reproduce(seeds=2, **QUICK | {"minutes": QUICK["minutes"] + 2 * 4 * share})
    after = {name: Results(folder).get(name) for name in before}
    assert sorted(name for name in before if after[name] != before[name]) == [
        f"deeponet-default-6h-seed{seed}" for seed in (0, 1)
    ]
    first, second = (RunManifest.load(folder / f"runs/deeponet-default-6h-seed{seed}") for seed in (0, 1))
    assert first.config.training.minutes == pytest.approx(4 * share)
    assert first.config.training.validation_windows == second.config.training.validation_windows == 2**16 // 128
    assert second.steps_done == first.steps_done and second.config.model == first.config.model
    with pytest.raises(DcoError, match="started with minutes"):
        dco_cli.reproduce(seeds=2, **QUICK | {"minutes": 0.001})


def test_a_longer_run_that_fails_leaves_the_shorter_one_and_its_followers_as_they_were(data, one_trial, monkeypatch):
    monkeypatch.setattr(Result, "is_settled", property(lambda result: False))
    options, tried = QUICK | {"only": "figure1"}, []
    report = dco_cli.reproduce(**options)
    assert "resume with --minutes 1." in report.read_text(encoding="utf-8")
    before = report.with_name("results.csv").read_text()

    def out_of_memory(*args, name, **options):
        tried.append(name)
        raise MemoryError

    monkeypatch.setattr(work, "train", out_of_memory)
    with pytest.raises(DcoError, match="failed: dco-default-6h-seed0"):
        dco_cli.reproduce(**options | {"minutes": 1})
    assert tried == ["dco-default-6h-seed0-longer"] and report.with_name("results.csv").read_text() == before
    assert dco_cli.inspect("waves/dco-default-6h-seed0")["kind"] == "run"


def test_medium_truth_is_made_from_the_large():
    fields = weather(Grid.regular(1.40625), periods=20)
    dco_cli.prepare(fields, scale="large", name="large")
    truths = Truths(DataSet(dco_cli.prepare(fields, scale="small")), ["large"], Workspace())
    medium = truths.open("medium", Path("study"))
    assert medium.grid == Grid.regular(2.8125) and medium.manifest.static_inputs == ["orography"]
    assert truths.open("large", Path("study")).name == "large"


def test_truth_files_that_do_not_fit_or_have_changed_are_refused_before_the_plan(data, one_trial):
    fine, options = weather(Grid.regular(11.25)), QUICK | {"models": "deeponet", "only": "table4", "truth": "fine.nc"}
    weather(Grid.regular(11.25), start="2021-02-20").to_netcdf("fine.nc")
    with pytest.raises(DcoError, match="needs the same times"):
        dco_cli.reproduce(**options, dry_run=True)
    fine.to_netcdf("fine.nc")
    dco_cli.reproduce(**options)
    fine.to_netcdf("fine.nc")
    dco_cli.reproduce(**options, dry_run=True)
    fine.assign(t850=fine.t850 + 1).to_netcdf("fine.nc")
    with pytest.raises(DcoError, match="was started with truth"):
        dco_cli.reproduce(**options, dry_run=True)
