import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline

from dco_cli.geometry.grid import Grid
from dco_cli.models.diurnal import sun_height
from dco_cli.models.halo import Halo
from dco_cli.models.operators.coupling import couple_all, couple_near
from dco_cli.models.operators.location import RbfFeatures
from dco_cli.models.queries import Queries, grid_xyz
from dco_cli.training.losses import weighted_mse
from tests.weather import GLOBE


def equation_2(keys, values, psi, prior):
    """Written out in float64, for one sample and one output: keys (slots, D), psi (queries, D)."""
    weights = prior * np.exp(psi.astype(float) @ keys.astype(float).T)
    return (weights / weights.sum(1, keepdims=True) * values).sum(1)


@pytest.mark.parametrize("slots", [2, 40])
def test_the_global_coupling_is_equation_2(slots):
    random = np.random.default_rng(0)
    keys, values, psi = (random.normal(size=shape).astype("f4") for shape in ((2, 3, slots, 8), (2, 3, slots), (50, 8)))
    ours = couple_all(*map(torch.from_numpy, (keys, values, psi)))
    for index in np.ndindex(2, 3):
        np.testing.assert_allclose(ours[index], equation_2(keys[index], values[index], psi, 1), atol=1e-5)


def test_the_anchored_coupling_is_equation_2_over_every_slot_with_the_rbf_in_the_score():
    random = np.random.default_rng(0)
    lat, lon = random.uniform([[-55], [0]], [[55], [360]], (2, 50))
    shapes = ((GLOBE.size + 2, 4, 2, 2, 3), (GLOBE.size + 2, 2, 2, 3), (50, 4))
    keys, values, psi = (random.normal(size=shape).astype("f4") for shape in shapes)
    ours = couple_near(*map(torch.from_numpy, (keys, values, psi)), Queries.at(GLOBE, lat, lon, "cpu").anchors)

    bell = BSpline.basis_element([-1.5, -0.5, 0.5, 1.5], extrapolate=False)
    rows, columns = (
        (lat[:, None] - GLOBE.points()[0]) / 22.5,
        ((lon[:, None] - GLOBE.points()[1] + 180) % 360 - 180) / 22.5,
    )
    prior = np.nan_to_num(bell(rows) * bell(columns)).repeat(2, 1)
    for sample, output in np.ndindex(2, 3):
        all_keys = keys[:-2, :, :, sample, output].transpose(0, 2, 1).reshape(-1, 4)
        expected = equation_2(all_keys, values[:-2, :, sample, output].ravel(), psi, prior)
        np.testing.assert_allclose(ours[sample, output], expected, atol=1e-5)


def test_the_rbf_is_the_papers_normalised_gaussian():
    rbf, points = RbfFeatures(GLOBE, 20, 4), grid_xyz(GLOBE)
    gaussian = np.exp(-rbf.sharpness * torch.cdist(rbf.frame(points).double(), rbf.references.double()).numpy() ** 2)
    np.testing.assert_allclose(rbf.kernel(points), gaussian / gaussian.sum(1, keepdims=True), atol=1e-6)


def test_the_loss_is_equation_4():
    errors = np.random.default_rng(0).normal(size=(3, 2, *GLOBE.shape))
    cosine = np.cos(np.deg2rad(GLOBE.lat))[:, None]
    weights = torch.tensor(GLOBE.row_weights()).repeat_interleave(16)
    truth = torch.tensor(errors).flatten(2)
    assert weighted_mse(3 * truth, truth, weights, torch.tensor(2.0)).mean() == pytest.approx(
        (cosine / cosine.mean() * errors**2).mean()
    )


@pytest.mark.parametrize("grid", [GLOBE, Grid.of(np.arange(-90, 91, 30), np.arange(0, 360, 30))])
def test_the_halo_continues_round_the_sphere(grid):
    step = grid.spacing_deg
    lat, lon = (np.deg2rad(axis[0] + step * np.arange(-2, len(axis) + 2)) for axis in (grid.lat, grid.lon))
    padded = Halo(grid, 2)(grid_xyz(grid).reshape(1, *grid.shape, 3))
    np.testing.assert_allclose(padded[0, :, :, 0], np.outer(np.cos(lat), np.cos(lon)), atol=1e-6)


def test_the_sun_is_overhead_on_the_tropic_at_noon_of_the_solstice():
    grid = Grid.of([-80, 0, 23.44], [0, 90, 180, 270])
    seconds = torch.tensor(np.datetime64("2021-06-21T06", "s").astype(float))
    height = sun_height(seconds, grid_xyz(grid)).view(grid.shape)
    assert height[2, 1] == pytest.approx(1, abs=1e-3)
    assert height[2, 3] == 0 and not height[0].any()
