"""IMFs of fields. EMD runs over space within one state, row by row: over time it would see the future."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dco_cli.emd import SIFTS, Engine
from dco_cli.storage.manifests import Moments
from dco_cli.workers import CORES

_LARGEST_IMF = 100  # an envelope can overshoot wildly beside a long flat run


def decompose(
    fields: np.ndarray, imfs: int, sifts: int = SIFTS, engine: Engine = "fast", threads: int = CORES
) -> np.ndarray:
    """(..., rows, columns), of about unit size, to float32 (..., imfs, rows, columns).

    Where a field has fewer modes than `imfs`, the rest are zero.
    """
    signals = np.ascontiguousarray(fields.reshape(-1, fields.shape[-2] * fields.shape[-1]), np.float32)
    modes = np.zeros((len(signals), imfs, signals.shape[1]), np.float32)
    if imfs and engine == "pyemd":
        from PyEMD import EMD

        for signal, out in zip(signals, modes, strict=True):
            emd = EMD(FIXE=sifts)
            emd.emd(signal.astype(np.float64), max_imf=imfs)
            found = emd.get_imfs_and_residue()[0]
            out[: len(found)] = found
    elif imfs:
        from dco_cli.emd.sift import decompose_rows

        if threads == 1:
            decompose_rows(signals, sifts, modes)
        else:
            shares = np.array_split(signals, 4 * threads), np.array_split(modes, 4 * threads)
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(lambda share, out: decompose_rows(share, sifts, out), *shares))
    return modes.reshape(*fields.shape[:-2], imfs, *fields.shape[-2:])


def state_imfs(
    states: np.ndarray,
    moments: Sequence[Moments],
    imfs: int,
    sifts: int = SIFTS,
    engine: Engine = "fast",
    threads: int = CORES,
) -> np.ndarray:
    """Physical (times, channels, rows, columns) to the float16 IMFs that a model reads."""
    mean = np.array([m.mean for m in moments], np.float32)[:, None, None]
    scale = np.array([m.scale for m in moments], np.float32)[:, None, None]
    return standardised_imfs((states - mean) / scale, imfs, sifts, engine, threads)


def standardised_imfs(
    fields: np.ndarray, imfs: int, sifts: int = SIFTS, engine: Engine = "fast", threads: int = CORES
) -> np.ndarray:
    """The float16 IMFs that a model reads, from standardised (..., rows, columns)."""
    modes = decompose(fields, imfs, sifts, engine, threads)
    return modes.clip(-_LARGEST_IMF, _LARGEST_IMF, out=modes).astype(np.float16)
