import pytest
import torch
from kymatio.scattering2d.frontend.torch_frontend import ScatteringTorch2D

from dco_cli.models.operators.base import Sizes
from dco_cli.models.operators.deeponet import DeepONet, GlobalDeepONetConfig
from dco_cli.models.queries import Queries
from dco_cli.models.scattering import Scattering
from tests.weather import GLOBE


@pytest.mark.parametrize("shape", [(32, 64), (33, 49), (8, 16)])
def test_scattering_matches_kymatio(shape):
    maps = torch.randn(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    theirs = ScatteringTorch2D(J=1, shape=shape, L=8, max_order=2)(maps)
    torch.testing.assert_close(Scattering(shape)(maps), theirs, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_deeponet_matches_deepxde_with_the_same_weights(monkeypatch):
    monkeypatch.setenv("DDE_BACKEND", "pytorch")
    from deepxde.nn import DeepONetCartesianProd

    torch.set_default_device(None)  # DeepXDE moves it to CUDA where there is one
    torch.manual_seed(0)
    ours = DeepONet(
        GlobalDeepONetConfig(slots="global", width=20, depth=2, slot_count=7, location="plain"), Sizes(GLOBE, 2, 5, 3)
    )
    ours.bias.normal_()
    activation = torch.nn.functional.gelu
    theirs = DeepONetCartesianProd(
        [1280, 20, 20, 21], [3, 20, 20, 20, 7], activation, "Glorot normal", 3, "split_branch"
    )
    layers = [*ours.branches[0].layers[::2], *ours.trunk[::2]]
    for mine, other in zip(layers, [*theirs.branch.linears, *theirs.trunk.linears], strict=True):
        other.load_state_dict(mine.state_dict())
    theirs.branch.linears[0].weight *= ours.branches[0].gain
    for mine, other in zip(ours.bias, theirs.b, strict=True):
        other.copy_(mine[0])

    views, queries = tuple(torch.randn(2, 4, 5, *GLOBE.shape)), Queries.at(GLOBE, *GLOBE.points(), "cpu")
    expected = theirs((torch.cat(views, 1).flatten(1), ours.place(queries)))
    torch.testing.assert_close(ours.decode(ours.encode(views), queries), expected.transpose(1, 2))
