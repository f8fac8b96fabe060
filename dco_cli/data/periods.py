"""The period that a file's total of precipitation is over."""

from datetime import timedelta

import numpy as np
import xarray as xr

from dco_cli.errors import DcoError
from dco_cli.precipitation import period_in_name
from dco_cli.times import parse_duration
from dco_cli.variables import PERIOD, conversion


def period_of(name: str, variable: xr.Variable, file: xr.Dataset, label: str) -> timedelta | None:
    """From its attribute, the bounds of its times, or its name. None if the file does not say."""
    if PERIOD in variable.attrs:
        return parse_duration(str(variable.attrs[PERIOD]))
    lengths = _bounded_lengths(file) if "sum" in str(variable.attrs.get("cell_methods")) else set()
    if len(lengths) > 1:
        raise DcoError(
            f"{name} in {label} holds totals over periods of different lengths, as one since the start of a forecast "
            "does. dco needs the total of each step: take differences in time first."
        )
    return lengths.pop() if lengths else period_in_name(name)


def _bounded_lengths(file: xr.Dataset) -> set[timedelta]:
    """Of the intervals that the time coordinate's bounds give, where they are not empty."""
    for time in file.variables.values():
        bounds = file.variables.get(time.attrs.get("bounds", time.encoding.get("bounds")))
        unit, since, _ = str(time.attrs.get("units")).partition(" since ")
        if bounds is None or bounds.shape[-1:] != (2,):
            continue
        if bounds.dtype.kind == "M":
            seconds = np.diff(bounds.values) / np.timedelta64(1, "s")
        elif since and (found := conversion(unit, "s")):
            seconds = np.diff(bounds.values.astype(float)) * found[0]
        else:
            continue
        minutes = np.unique(np.abs(seconds[np.isfinite(seconds)] / 60).round())
        return {timedelta(minutes=count) for count in minutes.tolist() if count}
    return set()
