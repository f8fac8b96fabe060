"""The one loop: gradients pass through it, and members do not mix."""

from datetime import timedelta

import pytest
import torch

import dco_cli
from dco_cli.data.dataset import DataSet
from dco_cli.models.batch import Batch
from dco_cli.models.query_points import QueryPoints
from dco_cli.models.rollout import rollout
from dco_cli.runs import Run
from dco_cli.training.samples import Samples
from tests.training.helpers import step_inputs, train
from tests.weather import GLOBE, weather

LEADS = [timedelta(hours=6), timedelta(hours=18)]


@pytest.fixture(scope="module", params=[0, 2], ids=["no IMFs", "IMFs"])
def case(request, tmp_path_factory):
    """A run of one step, and two of its samples with the valid times of `LEADS`."""
    folder = tmp_path_factory.mktemp("rollout")
    data = DataSet(dco_cli.prepare(weather(), scale="native", workdir=folder))
    run = Run(train(config={"model": {"width": 16, "depth": 2, "imfs": request.param}}, workdir=folder), "cpu")
    run.forecaster.requires_grad_()
    samples = Samples(data, None, "train", LEADS[:1], request.param)
    batch = samples.batch(samples.windows[[0, 7]], run.forecaster.device)
    lead_s = torch.tensor([lead.total_seconds() for lead in LEADS], dtype=torch.float64)
    return run, Batch(batch.previous, batch.current, batch.current.time_s + lead_s)


def roll_out(run, batch):
    points = run.forecaster.state_points()
    outcomes = rollout(run.forecaster, batch, points, run.plan(LEADS).passes, state_points=points)
    by_lead = [prediction.at_points for _, prediction in outcomes if prediction.at_points is not None]
    return torch.stack(by_lead, 1).unflatten(0, batch.current.time_s.shape)


def test_the_gradient_of_a_later_lead_is_that_of_finite_differences(case):
    run, batch = case
    bias = run.forecaster.operator.networks[0].head.bias

    def last_mean():
        return roll_out(run, batch)[:, :, -1, 1].double().mean()

    (gradient,) = torch.autograd.grad(last_mean(), bias)
    (one_step,) = torch.autograd.grad(roll_out(run, batch)[:, :, 0, 1].double().mean(), bias)
    with torch.no_grad():
        bias[-1] += 0.05
        higher = last_mean()
        bias[-1] -= 0.1
        lower = last_mean()
        bias[-1] += 0.05
    assert gradient[-1].item() == pytest.approx((higher - lower).item() / 0.1, rel=0.02)
    assert gradient[-1] > 2 * one_step[-1] > 0  # each of the three passes adds to it


@torch.no_grad()
def test_each_member_is_forecast_as_it_would_be_alone(case):
    run, batch = case

    def with_warmer_member(state):
        return run.forecaster.state(torch.cat([state.fields, state.fields + 1], 1), state.time_s.expand(-1, 2))

    both = Batch(with_warmer_member(batch.previous), with_warmer_member(batch.current), batch.valid_time_s)
    predictions = roll_out(run, both)
    assert predictions.shape == (2, 2, len(LEADS), 2, GLOBE.size)
    for member in range(2):
        previous, current = (state.map(lambda tensor, m=member: tensor[:, [m]]) for state in both[:2])
        alone = roll_out(run, Batch(previous, current, both.valid_time_s))
        torch.testing.assert_close(predictions[:, member], alone[:, 0], rtol=1e-5, atol=0)
    assert (predictions[:, 1, :, 1] - predictions[:, 0, :, 1]).mean() > 0.5


def test_a_training_pass_compiles_to_one_graph(case):
    """A break in it would slow every compiled step on a GPU."""
    run, batch = case
    queries = run.forecaster.queries(*GLOBE.points())
    compiled = torch.compile(run.forecaster, backend="eager", fullgraph=True, dynamic=False)
    for stance, flip in (("default", 3), ("fail_on_recompile", 1)):
        arguments = step_inputs(batch), QueryPoints.of(queries), torch.tensor([flip])
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(*arguments), run.forecaster(*arguments))
