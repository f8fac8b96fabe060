"""Theorem 1 in practice: on a known nonlinear operator, DCO's error falls as its slots grow.

python benchmarks/theorem1.py

The two input functions are random sums of six spherical harmonics, and the operator is
G(u_{t-1})(u_t, y) = sin(u_t(y)) * u_{t-1}(y) + tanh(u_t(y)) ** 2. Every step draws new functions, so the
error is one of approximation, not of too little data. The model has global slots, and no EMD.
"""

import torch

from dco_cli.geometry.grid import Grid
from dco_cli.models.operators.base import Sizes
from dco_cli.models.operators.dco import DCO, GlobalDCOConfig
from dco_cli.models.queries import Queries

GRID = Grid.regular(22.5)
QUERIES = Queries.at(GRID, *GRID.points(), torch.device("cpu"))
X, Y, Z = QUERIES.xyz.T
HARMONICS = torch.stack([X, Y, Z, 2 * X * Y, 2 * X * Z, 2 * Y * Z])
STEPS, SEEDS = 2000, 2


def sample(count: int) -> tuple[tuple[torch.Tensor, ...], torch.Tensor]:
    current, previous = (2 * torch.rand(2, count, 1, len(HARMONICS)) - 1) @ HARMONICS
    truth = current.sin() * previous + current.tanh() ** 2
    return tuple(state.unflatten(2, GRID.shape) for state in (current, previous)), truth


def relative_error(slots: int, seed: int) -> float:
    torch.manual_seed(seed)
    config = GlobalDCOConfig(slots="global", shared_values=True, width=96, key_width=16, slot_count=slots)
    model = DCO(config, Sizes(GRID, groups=2, maps=1, outputs=1))
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=STEPS, pct_start=0.1)
    for _ in range(STEPS):
        states, truth = sample(32)
        optimiser.zero_grad()
        (model.decode(model.encode(states), QUERIES) - truth).square().mean().backward()
        optimiser.step()
        schedule.step()
    states, truth = sample(2000)
    with torch.no_grad():
        return float((model.decode(model.encode(states), QUERIES) - truth).norm() / truth.norm())


if __name__ == "__main__":
    print("slots  relative L2 error on new functions, by seed")
    means = []
    for slots in (1, 2, 4, 8, 16, 32):
        errors = [relative_error(slots, seed) for seed in range(SEEDS)]
        means.append(sum(errors) / SEEDS)
        print(f"{slots:5}  " + "  ".join(f"{error:.3f}" for error in errors), flush=True)
    if means != sorted(means, reverse=True):
        raise SystemExit("The error did not fall at every doubling.")
