"""Equation 2: out(y) = sum over slots i of softmax_i(k_i . psi(y)) * v_i, with one head for each output."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dco_cli.geometry.grid import Grid
from dco_cli.geometry.stencil import BELL
from dco_cli.models.queries import Stencil


def couple_all(keys: Tensor, values: Tensor, psi: Tensor) -> Tensor:
    """Equation 2 over global slots, all of which every query weighs.

    keys (sample, outputs, slots, D), values (sample, outputs, slots), psi (queries, D); gives
    (sample, outputs, queries). The fused kernel never stores the scores, but needs values as wide as keys.
    """
    if keys.shape[2] < keys.shape[3]:  # so few slots have scores that are smaller than those values
        return ((keys @ psi.T).softmax(2) * values[..., None]).sum(2)
    padded = functional.pad(values[..., None], (0, keys.shape[-1] - 1))
    queries = psi.expand(*keys.shape[:2], -1, -1)
    return functional.scaled_dot_product_attention(queries, keys, padded, scale=1.0)[..., 0]


def couple_near(keys: Tensor, values: Tensor, psi: Tensor, anchors: Stencil) -> Tensor:
    """Equation 2 over anchored slots. The RBF's logarithm joins the score, so only the nearest anchors count.

    keys (anchors, D, slots, sample, outputs), values (anchors, slots, sample, outputs), psi (queries, D);
    gives (sample, outputs, queries).
    """
    with torch.autocast(psi.device.type, enabled=False):
        scores = anchors.weights.log()[:, :, None, None, None]
        # One key component at a time keeps the temporaries small enough for the cache.
        for key, component in zip(keys.unbind(1), psi.to(keys.dtype).unbind(1), strict=True):
            scores = torch.addcmul(scores, anchors.gather(key), component[:, None, None, None, None])
        weights = scores.flatten(1, 2).softmax(1)
        return (weights * anchors.gather(values).flatten(1, 2)).sum(1).permute(1, 2, 0)


class Sharpening(nn.Module):
    """Undoes the RBF's blur, so that with equal keys the coupling is a spline through the network's values."""

    rows: Tensor
    columns: Tensor

    def __init__(self, grid: Grid, subdivision: int = 1) -> None:
        super().__init__()
        for name, size, wraps in zip(("rows", "columns"), grid.shape, (False, grid.wraps), strict=True):
            padded = np.pad(np.eye(size * subdivision), ((1, 1), (0, 0)), "wrap" if wraps else "edge")
            centre, side = BELL.weight(np.arange(2.0))
            inverse = np.linalg.inv(centre * padded[1:-1] + side * (padded[:-2] + padded[2:]))
            # Its far entries would be denormal numbers, which a CPU multiplies very slowly.
            self.register_buffer(name, torch.tensor(inverse.round(9), dtype=torch.float32), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        """Sharpen (..., rows, columns)."""
        with torch.autocast(maps.device.type, enabled=False):
            return self.rows @ (maps.float() @ self.columns.T)
