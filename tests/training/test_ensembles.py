"""Training an ensemble: its loss, its calibration, and any operator."""

import numpy as np
import pytest
import scores
import torch
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.models.noise import smoothing
from dco_cli.models.operators.blocks import Dropout
from dco_cli.models.operators.registry import BUILT_IN
from dco_cli.runs import Run
from dco_cli.training.losses import fair_crps, spectral_crps
from tests.conftest import SMALL
from tests.training.helpers import torchrun, train
from tests.weather import GLOBE, NOISE_MEMORY, noisy_weather, weather


def test_the_loss_is_the_fair_crps_of_scores():
    torch.manual_seed(0)
    members, truth, weights = torch.randn(3, 2, 1, 50), torch.randn(3, 1, 50), torch.rand(50) + 0.5
    weights /= weights.mean()
    ours = fair_crps(members.flatten(0, 1), truth.repeat_interleave(2, 0), weights, torch.tensor(2.0))
    each = scores.probability.crps_for_ensemble(
        xr.DataArray(members, dims=("case", "member", "target", "point")),
        xr.DataArray(truth, dims=("case", "target", "point")),
        "member",
        method="fair",
        preserve_dims="point",
    )
    assert ours.item() == pytest.approx(np.average(each, weights=weights) / 2, rel=1e-5)


def test_the_spectral_loss_sees_the_size_of_waves_and_not_where_they_are():
    torch.manual_seed(0)
    truth = torch.randn(1, 1, *GLOBE.shape).expand(2, -1, -1, -1)

    def loss(members):
        return spectral_crps(members.flatten(2), truth.flatten(2), torch.ones(GLOBE.size), torch.ones(()), GLOBE).item()

    assert loss(truth.roll(3, 3)) == pytest.approx(0, abs=1e-6)
    assert loss(truth / 4) == pytest.approx(2 * loss(truth / 2), rel=0.01) and loss(truth / 2) > 0


@pytest.mark.parametrize(("width", "wraps"), [(0, True), (1.5, True), (4, False)])
def test_smoothed_noise_has_unit_variance_and_no_edge_at_the_date_line(width, wraps):
    covariance = smoothing(64, width, wraps) @ smoothing(64, width, wraps).T
    np.testing.assert_allclose(covariance.diagonal(), 1)
    neighbours = np.exp(-1 / (4 * width**2)) if width else 0
    assert (covariance[31, 32], covariance[0, -1]) == pytest.approx((neighbours, neighbours * wraps), abs=1e-4)


def test_the_members_of_a_forecast_share_their_dropout():
    factors = Dropout(0.5, members=2).factors(torch.ones(8, 1, 1, 32))
    assert torch.equal(factors[::2], factors[1::2]) and len(factors.unique(dim=0)) > 1


def test_on_weather_with_a_known_distribution_the_spread_and_the_crps_are_those_of_that(ensemble):
    table = dco_cli.evaluate(ensemble, lead="6h,12h,1d", workdir=ensemble.parent.parent)
    table = table.sel(model=ensemble.name).mean("channel")
    deviation = np.sqrt(1 - NOISE_MEMORY ** (2 * np.array([1, 2, 4])))
    np.testing.assert_allclose(table.spread_error_ratio, 1, atol=0.1)
    np.testing.assert_allclose(table.crps, deviation / np.sqrt(np.pi), rtol=0.08)


def test_the_spread_is_calibrated_on_the_validation_period_and_not_on_the_test_period():
    amplitudes = []
    for name, first_rough_time in (("calm", 240), ("rough-test", 192), ("rough", 168)):
        fields = noisy_weather()
        fields["u10"][first_rough_time:] *= 1.6
        fields["v10"][first_rough_time:] *= 1.6
        dco_cli.prepare(fields, scale="native", name=name)
        run = train(name, ensemble=True, steps=100, config=SMALL | {"training": {"mse_share": 0}})
        amplitudes.append(Run(run).forecaster.noise.amplitude.item())
    assert amplitudes[0] == amplitudes[1] < amplitudes[2] / 1.3


@pytest.mark.parametrize("model", BUILT_IN)
def test_any_operator_gives_members_that_differ(model):
    dco_cli.prepare(weather(periods=30), scale="native")
    run = train(model=model, ensemble=True, rollout="12h", steps=2, config={"model": {"width": 16, "mirror": False}})
    assert dco_cli.forecast(run / "input.nc", ensemble=2).z500.std("number").max() > 0


def test_an_ensemble_starts_from_a_deterministic_run_with_noise_that_counts(home, run):
    config = {"model": {"mirror": False}}
    started = train(home / "data/globe", init=run, lead="12h", ensemble=True, steps=10, config=config)
    best = Run(started).best
    assert best.rmse["z500"] < 0.5 * best.persistence_rmse["z500"]
    assert dco_cli.forecast(run / "input.nc", run=started, ensemble=2).z500.std("number").min() > 0
    again = train(home / "data/globe", init=started, ensemble=True, rollout="1d", steps=1, config=None)
    assert [Run(path).manifest.config.training.mse_share for path in (started, again)] == [0.5, 0]


def test_two_processes_train_one():
    dco_cli.prepare(weather(), scale="native")
    done = torchrun(2, "--device", "cpu", "--steps", "8", "--ensemble", "--rollout", "1d")
    assert done.stdout.count("Skill horizon") == 1 and Run.find().manifest.skill.score == "CRPS"


def test_a_batch_that_cannot_be_paired_is_refused():
    dco_cli.prepare(weather(), scale="native")
    with pytest.raises(DcoError, match="batch_size that 2 divides"):
        train(ensemble=True, config=SMALL | {"training": {"batch_size": 3}})
