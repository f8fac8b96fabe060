"""Relative humidity as ERA5 defines it, from specific humidity, temperature and pressure."""

import numpy as np
import xarray as xr

_TRIPLE_POINT_K = 273.16
_VAPOUR_TO_AIR = 0.621981  # the ratio of their molar masses


def relative_humidity(specific: xr.DataArray, temperature_k: xr.DataArray, pressure_pa: xr.DataArray) -> xr.DataArray:
    """Relative humidity in percent: over water above 0 C, over ice below -23 C, and a quadratic blend between.

    `specific` is the specific humidity, in kg/kg.
    """
    above_freezing_k = temperature_k - _TRIPLE_POINT_K
    # The pressures of saturation, in Pa, by Tetens's formula.
    over_water = 611.21 * np.exp(17.502 * above_freezing_k / (temperature_k - 32.19))
    over_ice = 611.21 * np.exp(22.587 * above_freezing_k / (temperature_k + 0.7))
    liquid_share = (1 + above_freezing_k / 23).clip(0, 1) ** 2
    vapour_pa = specific * pressure_pa.astype(np.float32) / (_VAPOUR_TO_AIR + (1 - _VAPOUR_TO_AIR) * specific)
    return 100 * vapour_pa / (liquid_share * over_water + (1 - liquid_share) * over_ice)
