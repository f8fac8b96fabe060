from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import netCDF4
import xarray as xr

from dco_cli.data.files import DECODER_LOCK
from dco_cli.data.series import open_series
from dco_cli.data.sources import pieces
from dco_cli.workers import open_workers
from tests.data.sources.archives import SMALL, field, hours_of


def is_locked():
    """Asks from another thread, to which a re-entrant lock is closed too."""

    def try_the_lock():
        is_free = DECODER_LOCK.acquire(blocking=False)
        if is_free:
            DECODER_LOCK.release()
        return not is_free

    with ThreadPoolExecutor(1) as other:
        return other.submit(try_the_lock).result()


def test_every_netcdf_call_on_a_piece_holds_the_decoder_lock(monkeypatch):
    locked_at = {}

    class WatchedFile:
        def __init__(self, *args):
            locked_at["open"] = is_locked()
            self.file = netCDF4.Dataset(*args)

        def __getattr__(self, name):
            locked_at[name] = is_locked()
            return getattr(self.file, name)

        def __getitem__(self, name):
            locked_at["write"] = is_locked()
            return self.file[name]

        def __enter__(self):
            return self

        def __exit__(self, *error):
            self.close()

    def watched_to_netcdf(*args, to_netcdf=xr.Dataset.to_netcdf, **options):
        locked_at["create"] = is_locked()
        return to_netcdf(*args, **options)

    monkeypatch.setattr(pieces, "netCDF4", SimpleNamespace(Dataset=WatchedFile))
    monkeypatch.setattr(xr.Dataset, "to_netcdf", watched_to_netcdf)
    with open_series(field("t2m", hours_of(2018))) as series, open_workers(None, 2) as workers:
        times = series.times("t2m")
        pieces.write_piece(Path("piece"), series, ["t2m"], times, SMALL, workers, source="waves", allow_nan=False)
    assert locked_at == dict.fromkeys(["create", "open", "createVariable", "write", "close"], True)
