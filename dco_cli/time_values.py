"""Times as Python, NumPy, pandas and xarray hold them."""

from datetime import date

import numpy as np
import xarray as xr

from dco_cli.errors import DcoError
from dco_cli.times import parse_time

Time = str | date | np.datetime64 | np.ndarray | xr.DataArray


def time_text(time: Time) -> str:
    """Write one time in ISO 8601, as precisely as it was given. An array must hold exactly one."""
    if isinstance(time, np.ndarray | xr.DataArray):
        if time.size != 1:
            raise DcoError(f"`time` has an array of {time.size} values where one time is needed.")
        time = np.asarray(time).flat[0]
    return str(time).strip()


def as_time(time: Time) -> np.datetime64:
    """Read one time, in any of its forms, as UTC."""
    text = time_text(time)
    # ISO 8601 has capital letters alone.
    return parse_time(text.upper() if text[:1].isdigit() else text)
