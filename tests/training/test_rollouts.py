"""Learning from rollouts: what is predicted, what each step goes on from, and how the run ends."""

import itertools
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch

import dco_cli
from dco_cli import DcoError
from dco_cli.data.windows import find_windows
from dco_cli.geometry.grid import Grid
from dco_cli.models.damping import Damping
from dco_cli.runs import Run
from dco_cli.training.damping import _best_law
from dco_cli.training.losses import target_weights
from dco_cli.training.step import TrainingStep
from dco_cli.training.trajectories import Lanes
from tests.conftest import SMALL
from tests.training.helpers import interrupt_at, same_weights, torchrun, train
from tests.weather import NOISE_MEMORY, noisy_weather, weather

STEP = timedelta(hours=6)


def test_a_lane_goes_on_from_its_last_target_and_never_across_a_gap_or_past_the_rollout():
    times = np.delete(np.datetime64("2020-01-01", "s") + np.arange(400) * np.timedelta64(6, "h"), [100, 250])
    windows, random = find_windows(times, STEP, STEP), np.random.default_rng(0)
    lanes, counts, last = Lanes(windows, 8, 64), np.zeros(8), None
    for _ in range(400):
        drawn, passes = lanes.advance(windows[random.integers(len(windows), size=64)], random)
        assert (np.diff(times[drawn.positions]) == np.timedelta64(6, "h")).all()
        assert last is None or (drawn.current == last.targets)[passes > 0].all()
        counts, last = counts + np.bincount(passes, minlength=8), drawn
    assert counts[1:].sum() / counts.sum() == pytest.approx(0.4, abs=0.03)
    np.testing.assert_allclose(counts[1:] * np.arange(1, 8), counts[1], rtol=0.2)


@pytest.mark.parametrize("ensemble", [False, True])
def test_a_step_starts_from_the_forecast_of_the_last_step_that_ran_forwards(monkeypatch, ensemble):
    dco_cli.prepare(weather(), scale="native")
    learn, steps = TrainingStep._learn, []

    def recording(self, batch):
        steps.append((batch, learn(self, batch)))
        return steps[-1][1]

    monkeypatch.setattr(TrainingStep, "_learn", recording)
    train(rollout="1d", ensemble=ensemble, steps=30, config=SMALL | {"training": {"mse_share": 0}})
    forwards = [step for step in steps if (step[0].current.time_s > step[0].previous.time_s).all()]
    assert len(forwards) < len(steps) and max(batch.elapsed_s.max() for batch, _ in forwards) == 18 * 3600
    for (before, learned), (batch, _) in itertools.pairwise(forwards):
        goes_on = batch.elapsed_s > 0
        assert torch.equal(batch.current.fields[goes_on].flatten(), learned.state[goes_on].flatten())
        assert torch.equal(batch.previous.fields[goes_on], before.current.fields[goes_on])
        assert torch.equal(batch.current.time_s[goes_on], before.valid_time_s[goes_on])


def test_every_input_is_predicted_with_the_targets_first_and_passes_may_be_longer_than_the_datas_step():
    fields = weather(periods=200, step="3h")
    dco_cli.prepare(fields, scale="native", inputs="t850,z500", targets="z500")
    path = train(rollout="2d", steps=150)
    run = Run(path)
    assert (run.task.step, run.task.target_names, run.manifest.spec.imfs) == (STEP, ["z500", "t850"], 0)
    assert target_weights(run.task).tolist() == pytest.approx([0.8, 0.2])

    forecast = dco_cli.forecast(fields.isel(time=[170, 172])).isel(time=0)
    assert forecast.prediction_timedelta.values.tolist() == [STEP * count for count in range(1, 9)]
    truth = fields.sel(time=forecast.valid_time)
    for name in ("z500", "t850"):
        assert (forecast[name] - truth[name]).std() < 0.5 * (fields[name][172] - truth[name]).std()
    assert dco_cli.forecast(path / "input.nc", lead="4d").z500.notnull().all()

    scores = dco_cli.evaluate(lead="9h,1d")
    assert scores.channel.values.tolist() == ["z500"] and scores.windows.values.tolist() == [35, 30]
    assert Run(train(rollout="10h", lead="3h,9h", steps=1)).manifest.leads[-1] == timedelta(hours=12)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("noisy")
    dco_cli.prepare(noisy_weather(), scale="native", workdir=folder)
    return train(rollout="2d", steps=150, workdir=folder)


def test_the_error_at_each_lead_is_near_the_least_that_is_possible_and_far_ahead_the_climatologys(noisy):
    scores = dco_cli.evaluate(noisy, lead="6h,1d,2d,6d", workdir=noisy.parent.parent)
    least = np.sqrt(1 - NOISE_MEMORY ** (2 * np.array([1, 4, 8, 24])))
    np.testing.assert_allclose(scores.rmse.sel(model=noisy.name).mean("channel"), least, rtol=0.06)


def test_the_damping_is_the_same_on_the_runs_grid_as_at_points(noisy):
    assert Run(noisy).forecaster.damping.odds.any()
    on_grid = dco_cli.forecast(noisy / "input.nc", run=noisy, lead="6d").u10.isel(latitude=2, longitude=5)
    place = [(on_grid.latitude.item(), on_grid.longitude.item())]
    at_point = dco_cli.forecast(noisy / "input.nc", run=noisy, lead="6d", points=place).u10
    assert at_point.item() == pytest.approx(on_grid.item(), abs=1e-4)


def test_nothing_is_damped_towards_the_climatology_of_another_season(noisy):
    damping, anomaly = Run(noisy).forecaster.damping, torch.randn(2, 2, 8, 16)
    time_s = torch.tensor(np.array(["2021-03-01", "2021-09-01"], "M8[s]").astype(float))
    assert damping(anomaly, anomaly, time_s, 86400).flatten(1).any(1).tolist() == [True, False]
    assert damping.relaxation(anomaly, time_s).flatten(1).any(1).tolist() == [True, False]


def test_only_past_the_rollouts_length_are_the_states_relaxed_towards_the_climatology(monkeypatch):
    dco_cli.prepare(noisy_weather(), scale="native")
    run = train(rollout="1d", steps=1)  # all but persistence, so the anomalies would last
    monkeypatch.setattr(Damping, "forward", lambda self, anomaly, *_: 0 * anomaly)
    relaxed = dco_cli.forecast(run / "input.nc", lead="1d,5d").u10[0]
    monkeypatch.setattr(Damping, "relaxation", lambda self, anomaly, _: 0 * anomaly)
    free = dco_cli.forecast(run / "input.nc", lead="1d,5d").u10[0]
    np.testing.assert_array_equal(relaxed[0], free[0])
    assert relaxed[1].std() < 0.5 * free[1].std()


def test_the_damping_finds_the_share_of_the_eddies_that_is_wrong():
    """A forecast's eddies are the truth's and an error with `odds` times their variance, so 1 / (1 + odds) is kept."""
    progress = torch.linspace(0.2, 1, 5).double()
    wrong = 3 * progress**2
    products = torch.zeros(5, 1, 4, 4).double()
    products[:, 0, 0, 0], products[:, 0, 0, 3], products[:, 0, 3, 0], products[:, 0, 3, 3] = 1 + wrong, *[wrong] * 3
    odds, exponents = _best_law(products, torch.full((5,), 100), progress, shares=2)
    assert (odds[0, 0].item(), exponents[0, 0].item()) == pytest.approx((3, 2), rel=0.03) and odds[0, 2] == 0


def test_the_skill_horizon_is_where_validation_scores_first_lose_and_a_forecast_past_it_says_so(dco):
    dco_cli.prepare(noisy_weather(), scale="native")
    printed = dco("train", "--rollout", "1d", "--steps", "8", "--name", "short").out
    rmse = dco_cli.evaluate(split="val").rmse
    wins = (rmse.sel(model="short") < rmse.drop_sel(model="short").min("model")).all("channel").cumprod()
    horizon = max([timedelta(0), *rmse.lead.values[wins.values > 0].tolist()])
    assert Run.find().manifest.skill.horizon == horizon
    assert f"Skill horizon: {horizon // timedelta(hours=1)}h" in printed
    past = dco("forecast", Run.find().path / "input.nc", "--lead", "2d", "-o", "far.nc")
    assert "past the run's skill horizon" in past.err


def test_a_forecast_within_the_horizon_records_it_and_has_no_caveat():
    dco_cli.prepare(weather(periods=120), scale="native")
    path = train(rollout="12h", steps=1)
    manifest = Run(path).manifest
    skill = manifest.skill.model_copy(update={"horizons": {"z500": STEP, "t850": 2 * STEP}})
    manifest.model_copy(update={"skill": skill}).save(path)
    within, past = (dco_cli.forecast(path / "input.nc", lead=lead).attrs for lead in ("6h", "7h"))
    assert within["skill_horizon"] == "6h" and "caveat" not in within
    assert "up to 6h, and then loses on z500" in past["caveat"]


@pytest.mark.parametrize("options", [{}, {"ensemble": True, "truth": "fine"}], ids=["deterministic", "ensemble"])
def test_resuming_gives_the_same_weights_bit_for_bit(monkeypatch, options):
    dco_cli.prepare(weather(Grid.regular(11.25)), scale="native", name="fine", inputs="z500")
    dco_cli.prepare(weather(), scale="native", name="coarse", inputs="z500,t850", targets="z500")
    config = {"model": SMALL["model"] | {"imfs": 1}}
    options = options | {"data": "coarse", "rollout": "1d", "steps": 24, "config": config}
    whole = train(name="whole", **options)
    for step, resume in ((6, False), (11, True), (17, True)):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupt_at(patch, step)
            train(name="broken", resume=resume, **options)
    with pytest.raises(DcoError, match="has --rollout 24h"):
        train(name="broken", resume=True, **options | {"rollout": "2d"})
    assert same_weights(whole, train(name="broken", resume=True, **options))


def test_two_processes_go_on_from_the_rollouts_of_one_and_end_as_it_does(monkeypatch):
    Path("steady.toml").write_text("[model]\nwidth = 16\ndepth = 2\ndropout = 0\n[training]\nmixed_precision = false")
    dco_cli.prepare(weather(), scale="native")
    options = {"rollout": "1d", "config": "steady.toml"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 9)
        train(name="two", **options)
    torchrun(2, "--device", "cpu", "--resume")
    runs = ("two", train(**options), train(seed=1, **options))
    two, one, reseeded = (dco_cli.forecast(weather(), run=run, lead="6h").t850 for run in runs)
    assert abs(two - one).max() < 1e-3 < 0.1 * abs(reseeded - one).max()


def test_a_rollout_that_the_data_cannot_hold_is_refused_with_the_longest_that_it_can():
    dco_cli.prepare(weather().drop_isel(time=[10, 30]), scale="native")  # the longest stretch has 19 times
    with pytest.raises(DcoError, match="Give --rollout 102h or less"):
        train(rollout="5d")
    with pytest.raises(DcoError, match="shorter than --lead 24h"):
        train(rollout="12h", lead="1d")
    with pytest.raises(DcoError, match="not a multiple of the data set's step"):
        train(rollout="1d", lead="9h")
    assert Run(train(rollout="102h", steps=1)).manifest.skill.reach < timedelta(hours=102)
