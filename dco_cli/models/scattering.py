"""The 2-D wavelet scattering transform, at LOCA's settings: J = 1 and 8 angles.

With one scale there are no second-order paths, so order 2 gives the same 9 maps as order 1.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

ANGLES = 8
_SIGMA, _WAVENUMBER, _SLANT = 0.8, 0.75 * np.pi, 4 / ANGLES
_REACH = 7  # cells; beyond it the widest envelope is under a ten-thousandth of its peak
_MARGIN = 2


def _morlets() -> np.ndarray:
    """(2 * ANGLES, size, size): the real parts, and then the imaginary parts."""
    down, across = np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1]
    angles = (ANGLES // 2 - 1 - np.arange(ANGLES))[:, None, None] * np.pi / ANGLES
    along, aside = down * np.cos(angles) + across * np.sin(angles), across * np.cos(angles) - down * np.sin(angles)
    envelope = np.exp(-(along**2 + (_SLANT * aside) ** 2) / (2 * _SIGMA**2)) * _SLANT / (2 * np.pi * _SIGMA**2)
    wave = np.exp(1j * _WAVENUMBER * along)
    wavelets = envelope * (wave - (envelope * wave).sum((1, 2), keepdims=True) / envelope.sum((1, 2), keepdims=True))
    return np.concatenate([wavelets.real, wavelets.imag])


def _axis(size: int) -> tuple[np.ndarray, np.ndarray]:
    """For one axis: the cells that its padded, periodic form reads, and the matrix that smooths and halves that."""
    period = (size // 2 + 2) * 2
    before = (period - size) // 2
    cells = np.pad(np.pad(np.arange(size), (before, period - size - before), "reflect"), _REACH, "wrap")
    apart = (np.arange(period)[:, None] - np.arange(_MARGIN, period - _MARGIN, 2) + period // 2) % period - period // 2
    return cells, np.exp(-(apart**2) / (2 * _SIGMA**2)) / np.sqrt(2 * np.pi * _SIGMA**2)


class Scattering(nn.Module):
    wavelets: Tensor
    rows: Tensor
    columns: Tensor
    smooth_rows: Tensor
    smooth_columns: Tensor

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        self.register_buffer("wavelets", torch.tensor(_morlets()[:, None], dtype=torch.float32), persistent=False)
        for name, (cells, smooth) in zip(("rows", "columns"), map(_axis, shape), strict=True):
            self.register_buffer(name, torch.tensor(cells), persistent=False)
            self.register_buffer(f"smooth_{name}", torch.tensor(smooth, dtype=torch.float32), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        """(..., rows, columns) to (..., 1 + ANGLES, rows // 2, columns // 2)"""
        with torch.autocast(maps.device.type, enabled=False):
            padded = maps.flatten(0, -3)[:, None].index_select(2, self.rows).index_select(3, self.columns)
            # On a CPU, a few maps at once, so that their sixteen responses stay in the cache.
            out = torch.cat([self._scatter(part) for part in padded.split(len(padded) if padded.is_cuda else 16)])
        return out.unflatten(0, maps.shape[:-2])

    def _scatter(self, padded: Tensor) -> Tensor:
        real, imaginary = functional.conv2d(padded, self.wavelets).chunk(2, 1)
        modulus = torch.addcmul(real * real, imaginary, imaginary).sqrt_()
        paths = torch.cat([padded[..., _REACH:-_REACH, _REACH:-_REACH], modulus], 1)
        return self.smooth_rows.T @ (paths @ self.smooth_columns)
