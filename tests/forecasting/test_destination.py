from concurrent.futures import ThreadPoolExecutor

import xarray as xr

from dco_cli.data.files import DECODER_LOCK
from dco_cli.forecasting.destination import destination
from dco_cli.storage.manifests import RunManifest


def is_locked():
    """As another thread finds it."""

    def is_free():
        if is_taken := DECODER_LOCK.acquire(blocking=False):
            DECODER_LOCK.release()
        return is_taken

    with ThreadPoolExecutor(1) as other:
        return not other.submit(is_free).result()


def test_the_like_file_is_opened_and_closed_under_the_decoders_lock(run, monkeypatch):
    seen = {}

    def watch(name):
        original = getattr(xr.backends.NetCDF4DataStore, name)

        def watched(*arguments):
            seen[name] = is_locked()
            return original(*arguments)

        monkeypatch.setattr(xr.backends.NetCDF4DataStore, name, watched)

    watch("open")
    watch("close")
    destination(RunManifest.load(run), None, run / "input.nc", None)
    assert seen == {"open": True, "close": True}


def test_the_lock_can_be_taken_again_by_its_holder():
    with DECODER_LOCK:
        assert DECODER_LOCK.acquire(blocking=False)
        DECODER_LOCK.release()
