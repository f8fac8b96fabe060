"""Relative humidity as ERA5 defines it, from specific humidity, temperature and pressure."""

import numpy as np
import xarray as xr

_TRIPLE_POINT_K = 273.16
_VAPOUR_TO_AIR = 0.621981  # the ratio of their molar masses


def relative_humidity(specific: xr.DataArray, temperature_k: xr.DataArray, pressure_pa: xr.DataArray) -> xr.DataArray:
    """In percent: over water above 0 C, over ice below -23 C, and a quadratic blend between."""
    warmth = temperature_k - _TRIPLE_POINT_K
    over_water = 611.21 * np.exp(17.502 * warmth / (temperature_k - 32.19))
    over_ice = 611.21 * np.exp(22.587 * warmth / (temperature_k + 0.7))
    liquid = (1 + warmth / 23).clip(0, 1) ** 2
    vapour_pa = specific * pressure_pa.astype(np.float32) / (_VAPOUR_TO_AIR + (1 - _VAPOUR_TO_AIR) * specific)
    return 100 * vapour_pa / (liquid * over_water + (1 - liquid) * over_ice)
