"""Muon (Jordan et al., 2024): each matrix moves along the orthogonal factor of its gradient's running mean.

PyTorch's own takes one matrix at a time, and always in bfloat16, which most CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
# Jordan's coefficients, which bring small singular values up in few iterations.
_ITERATIONS, _QUINTIC = 5, (3.4445, -4.775, 2.0315)
_ADAMW_STEP_RMS = 0.2  # the typical size of AdamW's update, which Muon's is scaled to
_LEAST_SIDE, _MOST_ASPECT = 16, 64


def suits_muon(parameter: Tensor) -> bool:
    """Whether it is a hidden matrix: not a thin output layer, nor a first layer too large to factor at every step."""
    if parameter.ndim < 2 or parameter.is_complex():
        return False
    sides = parameter.flatten(1).shape
    return min(sides) >= _LEAST_SIDE and max(sides) <= _MOST_ASPECT * min(sides)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Newton-Schulz iterations on (count, rows, columns), which bring all singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = _QUINTIC
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=linear)
    return matrices


class Muon(torch.optim.Optimizer):
    """Its steps have the size of AdamW's, so the two share a learning rate and a weight decay."""

    def __init__(self, matrices: Iterable[Tensor], lr: Tensor, weight_decay: float, dtype: torch.dtype) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        super().__init__([{"params": alike} for alike in by_shape.values()], {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        """Update the matrices of each shape together."""
        for group in self.param_groups:
            matrices = group["params"]
            gradients = torch.stack([matrix.grad for matrix in matrices]).flatten(2)
            # One running mean for the whole group, kept under its first matrix.
            if not (state := self.state[matrices[0]]):
                state["mean"] = torch.zeros_like(gradients)
            state["mean"].lerp_(gradients, 1 - _MOMENTUM)
            nesterov = gradients.lerp(state["mean"], _MOMENTUM)
            size = _ADAMW_STEP_RMS * max(nesterov.shape[1:]) ** 0.5
            change = torch.stack(matrices).mul_(group["weight_decay"])
            change.flatten(2).add_(orthogonalised(nesterov.to(self.dtype)), alpha=size)
            for matrix, matrix_change in zip(matrices, change.mul_(group["lr"]), strict=True):
                matrix.sub_(matrix_change)
