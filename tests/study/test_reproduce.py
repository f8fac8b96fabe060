import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dco_cli
from dco_cli import DcoError
from dco_cli.data.dataset import DataSet
from dco_cli.geometry.grid import Grid
from dco_cli.storage.workspace import Workspace
from dco_cli.study import study
from dco_cli.study.plan import next_rate
from dco_cli.study.tables import _Row, _verdict
from dco_cli.study.truths import Truths
from tests.weather import weather

QUICK = {"minutes": 0.005, "models": "dco,deeponet", "presets": "default", "leads": "6h", "only": "table3"}


@pytest.fixture
def data():
    return dco_cli.prepare(weather().assign_attrs(source="=<script>Simulated"), scale="native", name="waves")


def test_the_whole_study_gives_one_page_whose_numbers_are_those_of_evaluate(data):
    weather(Grid.regular(11.25)).to_netcdf("finer.nc")
    report = dco_cli.reproduce(truth="finer.nc", minutes=0.02, models="dco,loca", leads="6h")
    page, table = report.read_text(encoding="utf-8"), pd.read_csv(report.with_name("results.csv"))
    for words in ("Table 3", "Table 4", "Table 5", "Figure 1", "Figure 2", "Figure 3", "patent", "Quoted", "176.6"):
        assert words in page
    assert page.count('src="data:image/png') == page.count("src=") == 6
    assert "<script>" not in page and table.data[0] == "'=<script>Simulated"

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
    assert "30.0 minutes of training" in out and "rule out the leads 3h, 9h" in out and "--truth" in out
    assert not Path("dco-work/studies").exists()
    assert "--truth" in dco("reproduce", "--only", "table4", fails=True).err


def test_a_failed_run_loses_no_other_and_alone_is_tried_again(data, monkeypatch):
    trained, train = [], study.train

    def flaky(*args, name, **options):
        trained.append(name)
        if name == "deeponet-default-6h-seed1" and trained.count(name) == 1:
            raise MemoryError
        return train(*args, name=name, **options)

    monkeypatch.setattr(study, "train", flaky)
    with pytest.raises(DcoError, match="failed: deeponet-default-6h-seed1"):
        dco_cli.reproduce(seeds=2, **QUICK)
    assert "seed1 failed: MemoryError" in Path("dco-work/studies/waves/report.html").read_text(encoding="utf-8")
    count = len(trained)
    report = dco_cli.reproduce(seeds=2, **QUICK)
    assert trained[count:] == ["deeponet-default-6h-seed1"]
    assert set(pd.read_csv(report.with_name("results.csv")).seeds.dropna()) == {2}
    with pytest.raises(DcoError, match="started with seeds 2"):
        dco_cli.reproduce(seeds=3, **QUICK)


def test_a_rate_that_diverges_is_lowered_for_that_model_and_an_ablation_lowers_it_for_itself_alone(data, monkeypatch):
    rates, train = {}, study.train

    def fragile(*args, name, config, **options):
        rates.setdefault(name, []).append(config["training"]["learning_rate"])
        if name in ("dco-default-6h-seed0", "dco-default-decoupled-6h-seed0") and len(rates[name]) == 1:
            Workspace(options["workdir"]).runs.partial(name).mkdir(parents=True)
            raise study.DivergedError
        return train(*args, name=name, config=config, **options)

    monkeypatch.setattr(study, "train", fragile)
    dco_cli.reproduce(seeds=2, **QUICK | {"only": "figure1"})
    runs = [f"dco-default{part}-6h-seed{seed}" for part in ("", "-decoupled") for seed in (0, 1)]
    tried = np.concatenate([rates[name] for name in runs])
    np.testing.assert_allclose(tried[0] / tried, [1, 3, 3, 3, 9, 3])


def test_each_run_takes_the_rate_whose_trial_validated_best(data):
    folder = dco_cli.reproduce(**QUICK).parent
    results = study.Results(folder)
    trials = [results.get(f"trial-deeponet-default-{number}") for number in range(4)]
    assert [trial.learning_rate for trial in trials[:3]] == [1e-3, 3.3e-4, 3e-3]
    best = min(trials, key=lambda trial: min(loss for _, loss in trial.curve))
    assert results.get("deeponet-default-6h-seed0").learning_rate == best.learning_rate


@pytest.mark.parametrize(
    ("losses", "rate"), [((3, 2, 1), 27), ((1, 2, 3), 0.33), ((3, 1, 2), 5.2), ((2, 1, math.inf), 1.7)]
)
def test_the_fourth_rate_goes_past_an_end_that_won_or_else_between_the_best_two(losses, rate):
    assert next_rate(3, dict(zip((1, 3, 9), losses, strict=True))) == rate


def test_a_model_is_still_improving_if_its_second_half_gained():
    curves = ([(5, 1.0), (10, 0.9)], [(5, 1.0), (10, 0.99)], [(5, 1.0), (10, 1.2)], [(10, 1.0)])
    assert [study.Result(steps=10, curve=curve).improving for curve in curves] == [True, False, False, True]


def test_medium_truth_is_made_from_the_large():
    fields = weather(Grid.regular(1.40625), periods=20)
    dco_cli.prepare(fields, scale="large", name="large")
    truths = Truths(DataSet(dco_cli.prepare(fields, scale="small")), ["large"], Workspace())
    medium = truths.open("medium", Path("study"))
    assert medium.grid == Grid.regular(2.8125) and medium.manifest.static_inputs == ["orography"]
    assert truths.open("large", Path("study")).name == "large"


@pytest.mark.parametrize(
    ("interval", "improving", "verdict"),
    [
        ((1, 2), (False, True), "worse"),
        ((1, 2), (True, False), "inconclusive"),
        ((-2, -1), (True, False), "better"),
        ((-2, -1), (False, True), "inconclusive"),
        ((-1, 1), (False, False), "inconclusive"),
    ],
)
def test_a_verdict_needs_a_clear_interval_and_a_settled_loser(interval, improving, verdict):
    rows = [_Row("", "", np.zeros(0), {"still_improving": flag}) for flag in improving]
    assert _verdict(*interval, *rows) == verdict


def test_truth_files_that_do_not_fit_or_have_changed_are_refused_before_the_plan(data):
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
