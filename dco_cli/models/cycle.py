"""Each place's usual daily cycle: two tides, and a response to the sun that carries over to other seasons."""

import torch
from torch import Tensor

from dco_cli.models.sun import day_angle, sun_height

TERMS = 6
_SUN_LAGS_S = (3600, 12600)  # the ground warms late
# In samples. The tides' is the stronger, so that the sun explains what it can.
_RIDGE = (12, 12, 12, 12, 1, 1)


def cycle_terms(seconds: Tensor, unit: Tensor) -> Tensor:
    """(...) and (points, 3) to (..., TERMS, points)"""
    hour = day_angle(seconds).float()[..., None]
    tides = [wave(n * hour) for n in (1, 2) for wave in (torch.cos, torch.sin)]
    return torch.stack(torch.broadcast_tensors(*tides, *(sun_height(seconds - lag, unit) for lag in _SUN_LAGS_S)), -2)


def cycle_sums(seconds: Tensor, fields: Tensor, unit: Tensor) -> Tensor:
    """A batch's share of the normal equations, (points, TERMS, TERMS + channels).

    `seconds` is (batch, 2) and `fields` (batch, 2, channels, points). The fit is to the change within each
    pair, which leaves slow weather out of it.
    """
    terms = cycle_terms(seconds, unit).diff(dim=1)[:, 0]
    return torch.einsum("bip,bjp->pij", terms, torch.cat([terms, fields.diff(dim=1)[:, 0]], 1))


def solve_cycle(sums: Tensor, pairs: int) -> Tensor:
    """The coefficients, (TERMS, channels, points)."""
    gram, products = sums.double().tensor_split([TERMS], 2)
    # The floor holds at zero a term that the pairs cannot show, such as any tide in daily data.
    typical = (gram.diagonal(0, 1, 2).mean(0) / pairs).clamp(min=1e-3)
    return torch.linalg.solve(gram + torch.diag(typical * torch.tensor(_RIDGE)), products).permute(1, 2, 0).float()


def cycle_values(terms: Tensor, coefficients: Tensor) -> Tensor:
    """(..., TERMS, points) and (..., TERMS, channels, points) to (..., channels, points)"""
    return (terms[..., None, :] * coefficients).sum(-3)
