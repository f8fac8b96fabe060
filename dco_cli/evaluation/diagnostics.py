"""Where the errors lie, and at which scales the forecasts have power. Both are sums that add over forecasts."""

import numpy as np
from scipy import fft

from dco_cli.geometry.grid import Grid

MAP_DEFINITIONS = {
    "bias_map": "each point's mean of forecast minus truth",
    "rmse_map": "the root of each point's mean squared error",
}
SPECTRUM_DEFINITIONS = {
    "power_spectrum": "the members' zonal power at each wavenumber, area-weighted over the rows that have no gap",
    "truth_power_spectrum": "the same, of the truth: a forecast with less at high wavenumbers is blurred",
}
_MOST_MEMBERS = 8  # in a spectrum: all are alike in theirs


def error_sums(members: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(3, channel, point): the count of the errors of the members' mean, their sum, and that of their squares."""
    errors = members[:, 0] - truth if members.shape[1] == 1 else (members - truth[:, None]).mean(1)
    is_missing = np.isnan(errors)
    np.copyto(errors, 0, where=is_missing)
    return np.stack([len(errors) - is_missing.sum(0), errors.sum(0), np.einsum("fcp,fcp->cp", errors, errors)])


def wavenumbers(grid: Grid) -> np.ndarray:
    """Those of `power_sums`, in waves round the globe. In a region they are not whole numbers."""
    columns = grid.shape[1]
    width_deg = 360 if grid.wraps else columns * float(np.diff(grid.lon).mean())
    return np.arange(columns // 2 + 1) * 360 / width_deg


def power_sums(members: np.ndarray, truth: np.ndarray, grid: Grid) -> np.ndarray:
    """(2, channel, wavenumber): the weighted sums of the rows' power, and their weight.

    A row's power adds up to its mean square. A region's rows first lose their straight line, and are tapered.
    """
    rows = members[:, :_MOST_MEMBERS].reshape(len(members), -1, members.shape[2], *grid.shape)
    columns = grid.shape[1]
    mean = rows.mean(-1, keepdims=True)
    is_whole = ~np.isnan(mean[..., 0] + truth.reshape(len(truth), 1, -1, *grid.shape).max(-1))
    rows = np.where(is_whole[..., None], rows - mean, 0)
    if not grid.wraps:
        along = np.linspace(-1, 1, columns, dtype=np.float32)
        taper = np.hanning(columns + 2)[1:-1].astype(np.float32)
        rows = (rows - (rows @ along)[..., None] * along / (along @ along)) * taper / np.sqrt(np.mean(taper**2))
    power = np.abs(fft.rfft(rows, norm="forward")) ** 2
    power[..., 1 : (columns + 1) // 2] *= 2  # the others have no twin among the negative wavenumbers
    power[..., 0] += np.where(is_whole, mean[..., 0], 0) ** 2
    weights = is_whole * grid.row_weights()
    sums = (weights[..., None, :].astype(np.float32) @ power).sum((0, 1, 3), float)
    return np.stack(np.broadcast_arrays(sums, weights.sum((0, 1, 3))[:, None]))
