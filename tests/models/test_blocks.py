import numpy as np
import pytest
import torch

from dco_cli.geometry.grid import Grid
from dco_cli.models.halo import Halo
from dco_cli.models.operators.blocks import Dropout, default_blocks
from dco_cli.models.operators.coupling import Sharpening, couple_near
from dco_cli.models.operators.network import Design, SphereNetwork
from dco_cli.models.queries import Queries, slot_table
from tests.weather import GLOBE, REGION


@pytest.mark.parametrize("grid", [GLOBE, REGION, Grid.of([-90, 0, 90], np.arange(0, 360, 90))])
def test_the_halos_gradient_is_that_of_finite_differences(grid):
    maps = torch.randn(2, *grid.shape, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(Halo(grid, 2), maps, fast_mode=True)


@torch.no_grad()
@pytest.mark.parametrize("patches", [[], [2]])
def test_the_date_line_is_no_edge_even_for_flows_of_many_cells(patches):
    torch.manual_seed(0)
    design = Design(default_blocks(3), 16, Dropout(0, 1), 4, 4, True, patches, fine_blocks=["advection"])
    network, maps = SphereNetwork(GLOBE, 3, 2, design, subdivision=1), torch.randn(2, 3, *GLOBE.shape)
    next(branch for branch in network.branches if hasattr(branch, "flows")).flows.bias.fill_(5.3)
    torch.testing.assert_close(network(maps.roll(8, 3)), network(maps).roll(8, 3))


@pytest.mark.parametrize(
    "grid", [Grid.of(np.linspace(-90, 90, 73), np.arange(0, 360, 2.4)), Grid.of(range(30), range(71))]
)
def test_a_latent_grid_reaches_further_on_a_grid_that_its_patches_do_not_divide(grid):
    def reach(patches):
        design = Design(["wide"] * 3, 16, Dropout(0, 1), 4, 4, False, patches, fine_blocks=["wide"])
        maps = torch.randn(1, 2, *grid.shape, requires_grad=True)
        output = SphereNetwork(grid, 2, 1, design, subdivision=1)(maps)
        assert output.shape[2:] == grid.shape
        output[0, 0, 15, 35].backward()
        return int(maps.grad[0, 0, 15].count_nonzero())

    # Three 3x3 convolutions see 7 cells. On patches of 4 they see 7 of those, and one more for the fine block.
    assert (reach([]), reach([4])) == (7, 32)


@pytest.mark.parametrize("grid", [GLOBE, REGION])
def test_with_equal_keys_the_coupling_passes_through_the_networks_values(grid):
    values, queries = torch.randn(1, 1, 2, *grid.shape), Queries.at(grid, *grid.points(), torch.device("cpu"))
    keys, psi = torch.zeros(grid.size + 2, 4, 1, 1, 2), torch.randn(grid.size, 4)
    coupled = couple_near(keys, slot_table(Sharpening(grid)(values)), psi, queries.anchors)
    torch.testing.assert_close(coupled, values[0].flatten(2))
