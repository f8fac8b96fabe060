import numpy as np
import pytest
import torch

from dco_cli.geometry.grid import Grid
from dco_cli.models.halo import Halo
from dco_cli.models.operators.blocks import Dropout, SphereNetwork, default_blocks
from dco_cli.models.operators.coupling import Sharpening, couple_near
from dco_cli.models.queries import Queries, slot_table
from tests.weather import GLOBE, REGION


@pytest.mark.parametrize("grid", [GLOBE, REGION, Grid.of([-90, 0, 90], np.arange(0, 360, 90))])
def test_the_halos_gradient_is_that_of_finite_differences(grid):
    maps = torch.randn(2, *grid.shape, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(Halo(grid, 2), maps, fast_mode=True)


@torch.no_grad()
def test_the_date_line_is_no_edge_even_for_flows_of_many_cells():
    torch.manual_seed(0)
    sizes = {"width": 16, "dropout": Dropout(0, 1), "coarse_factor": 4, "flows": 4, "subdivision": 1}
    network, maps = SphereNetwork(GLOBE, 3, 2, default_blocks(3), **sizes), torch.randn(2, 3, *GLOBE.shape)
    next(branch for branch in network.branches if hasattr(branch, "flows")).flows.bias.fill_(5.3)
    torch.testing.assert_close(network(maps.roll(4, 3)), network(maps).roll(4, 3))


@pytest.mark.parametrize("grid", [GLOBE, REGION])
def test_with_equal_keys_the_coupling_passes_through_the_networks_values(grid):
    values, queries = torch.randn(1, 1, 2, *grid.shape), Queries.at(grid, *grid.points(), torch.device("cpu"))
    keys, psi = torch.zeros(grid.size + 2, 4, 1, 1, 2), torch.randn(grid.size, 4)
    coupled = couple_near(keys, slot_table(Sharpening(grid)(values)), psi, queries.anchors)
    torch.testing.assert_close(coupled, values[0].flatten(2))
