"""The sift on one core, on standardised GFS fields: z500, t850 and t2m in equal numbers."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from benchmarks.speed.timing import Folders, Row, best_of
from dco_cli.emd import SIFTS
from dco_cli.emd.decompose import decompose
from dco_cli.sizes import DEFAULT_IMFS

IMFS = 4


def rows(folders: Folders) -> Iterator[Row]:
    import pyemd_rs

    small, large = _fields(folders.data / "gfs-2021/5.625deg", 20), _fields(folders.data / "gfs-2021/1.40625deg", 5)
    for fields in (small, large):
        ours, peer = (partial(decompose, fields, IMFS, engine=engine, threads=1) for engine in ("fast", "pyemd"))
        np.testing.assert_allclose(ours(), peer(), atol=1e-5)
        yield Row(
            f"EMD of a {fields.shape[1]}x{fields.shape[2]} field, {IMFS} IMFs of {SIFTS} sifts",
            best_of(ours, units=len(fields)),
            "PyEMD with `FIXE`",
            best_of(peer, units=len(fields)),
        )

    signals = small.reshape(len(small), -1).astype(np.float64)
    for imfs, most, peer_name in ((DEFAULT_IMFS, None, "at its defaults"), (IMFS, IMFS, f"limited to {IMFS} IMFs")):
        yield Row(
            f"EMD of a 32x64 field, {imfs} IMFs of {SIFTS} sifts",
            best_of(partial(decompose, small, imfs, threads=1), units=len(small)),
            f"pyemd-rs {peer_name}, with its own stop rule",
            best_of(lambda most=most: [pyemd_rs.emd(signal, most) for signal in signals], units=len(small)),
        )


def _fields(folder: Path, each: int) -> np.ndarray:
    variables = (xr.load_dataarray(folder / f"{name}.nc")[:each].values for name in ("z500", "t850", "t2m"))
    return np.concatenate([(fields - fields.mean()) / fields.std() for fields in variables], dtype=np.float32)
