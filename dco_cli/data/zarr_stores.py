"""Opening a Zarr store that may be anyone's."""

from pathlib import Path
from typing import Any

import xarray as xr

from dco_cli.errors import DcoError


def open_zarr(location: Path | str, options: dict[str, Any], **decoding: Any) -> xr.Dataset:
    """Open a store lazily, and refuse it if reading it would unpickle anything.

    `options` are those of the store, and `decoding` those of `xarray.open_dataset`.
    """
    # It is opened once, so the metadata that is checked is the metadata that is used.
    store = xr.backends.ZarrStore.open_group(str(location), mode="r", **options)
    for name, array in store.arrays():
        if any(getattr(codec, "codec_id", None) == "pickle" for codec in (*array.filters, *array.compressors)):
            raise DcoError(f"{location} holds '{name}' as a pickle, which would run code when read. Store it plainly.")
    # An engine given by name, or not at all, makes xarray import every plug-in that is installed.
    dataset = xr.open_dataset(store, engine=xr.backends.StoreBackendEntrypoint, **decoding)
    return dataset[sorted(dataset.variables, key=str)]  # they come in the order that their reads happen to finish
