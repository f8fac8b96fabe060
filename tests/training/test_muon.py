import torch

from dco_cli.training.muon import Muon, orthogonalised


def test_the_orthogonal_factor_keeps_the_singular_vectors_and_evens_out_the_values():
    matrices = torch.randn(3, 40, 16, generator=torch.Generator().manual_seed(0)) * torch.logspace(-1, 0, 16)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    values = left.mT @ orthogonalised(matrices) @ right.mT
    diagonal = values.diagonal(0, 1, 2)
    torch.testing.assert_close(values, diagonal.diag_embed(), atol=1e-4, rtol=0)
    assert diagonal.min() > 0.6 and diagonal.max() < 1.25


def test_it_takes_the_steps_of_pytorchs_muon():
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in ((16, 48), (16, 48), (32, 16))]
    ours, theirs = ([torch.nn.Parameter(matrix.clone()) for matrix in start] for _ in range(2))
    optimisers = (
        Muon(ours, torch.tensor(0.01), 0.3, torch.float32),
        torch.optim.Muon(theirs, 0.01, 0.3, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(5):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for one, other, first in zip(ours, theirs, start, strict=True):
        assert (one - other).norm() < 0.03 * (other - first).norm()  # theirs rounds to bfloat16
