"""IMFs of fields. EMD runs over space within one state: over time it would see the future."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dco_cli.config import ImfsAlong
from dco_cli.emd import SIFTS, Engine
from dco_cli.storage.manifests import Moments
from dco_cli.workers import CORES

_LARGEST_IMF = 100  # an envelope can overshoot wildly beside a long flat run
_SHARES_PER_THREAD = 4  # signals differ in cost, and smaller shares even that out


def decompose(
    fields: np.ndarray, imfs: int, sifts: int = SIFTS, engine: Engine = "fast", threads: int = CORES
) -> np.ndarray:
    """Compute the first `imfs` intrinsic mode functions of each field, read row by row as one signal.

    (..., rows, columns), of about unit size, becomes float32 (..., imfs, rows, columns). Where a field has fewer modes
    than `imfs`, the rest are zero.
    """
    *leading, rows, columns = fields.shape
    signals = np.ascontiguousarray(fields.reshape(-1, rows * columns), np.float32)
    modes = np.zeros((len(signals), imfs, rows * columns), np.float32)
    if imfs and engine == "pyemd":
        _sift_with_pyemd(signals, sifts, modes)
    elif imfs:
        _sift_with_numba(signals, sifts, modes, threads)
    return modes.reshape(*leading, imfs, rows, columns)


def decompose_along_axes(
    fields: np.ndarray, imfs: int, sifts: int = SIFTS, engine: Engine = "fast", threads: int = CORES
) -> np.ndarray:
    """As `decompose`, with each row and each column as a signal of its own.

    The modes alternate: the first along the rows, the first along the columns, the second along the rows, and so on.
    """

    def along_last_axis(signals: np.ndarray, count: int) -> np.ndarray:
        return decompose(signals[..., None, :], count, sifts, engine, threads)[..., 0, :].swapaxes(-3, -2)

    modes = np.empty((*fields.shape[:-2], imfs, *fields.shape[-2:]), np.float32)
    modes[..., 0::2, :, :] = along_last_axis(fields, (imfs + 1) // 2)
    modes[..., 1::2, :, :] = along_last_axis(fields.swapaxes(-2, -1), imfs // 2).swapaxes(-2, -1)
    return modes


def _sift_with_pyemd(signals: np.ndarray, sifts: int, modes: np.ndarray) -> None:
    from PyEMD import EMD  # slow to import

    for signal, out in zip(signals, modes, strict=True):
        emd = EMD(FIXE=sifts)
        emd.emd(signal.astype(np.float64), max_imf=len(out))
        found, _ = emd.get_imfs_and_residue()
        out[: len(found)] = found


def _sift_with_numba(signals: np.ndarray, sifts: int, modes: np.ndarray, threads: int) -> None:
    from dco_cli.emd.sift import decompose_rows  # numba is slow to import

    if threads == 1:
        decompose_rows(signals, sifts, modes)
        return
    signal_shares = np.array_split(signals, _SHARES_PER_THREAD * threads)
    mode_shares = np.array_split(modes, _SHARES_PER_THREAD * threads)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda share, out: decompose_rows(share, sifts, out), signal_shares, mode_shares))


def state_imfs(
    states: np.ndarray,
    moments: Sequence[Moments],
    imfs: int,
    sifts: int = SIFTS,
    engine: Engine = "fast",
    threads: int = CORES,
    along: ImfsAlong = "flattened",
) -> np.ndarray:
    """Compute the IMFs that a model reads, from states in physical units and each channel's moments.

    (times, channels, rows, columns) becomes float16 (times, channels, imfs, rows, columns).
    """
    mean = np.array([m.mean for m in moments], np.float32)[:, None, None]
    scale = np.array([m.scale for m in moments], np.float32)[:, None, None]
    return standardised_imfs((states - mean) / scale, imfs, sifts, engine, threads, along)


def standardised_imfs(
    fields: np.ndarray,
    imfs: int,
    sifts: int = SIFTS,
    engine: Engine = "fast",
    threads: int = CORES,
    along: ImfsAlong = "flattened",
) -> np.ndarray:
    """Compute the IMFs that a model reads, from standardised fields: those of `decompose`, clipped, in float16."""
    decomposition = decompose if along == "flattened" else decompose_along_axes
    modes = decomposition(fields, imfs, sifts, engine, threads)
    return modes.clip(-_LARGEST_IMF, _LARGEST_IMF, out=modes).astype(np.float16)
