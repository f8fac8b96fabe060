"""Numbers that stand for no value, and that xarray has not masked."""

import numpy as np
import xarray as xr

_HUGE = 1e30  # past it lie infinities and NetCDF's default fill for floats
_CMIP_FILL = 1e20
_INT16_FILL = -32767
_FLOAT32_ROUNDING = 1e-6  # as a share of the value
# What people write for a missing value, and do not always declare.
_SENTINELS = np.array(
    [-9.99, -99.9, -99.99, -999, -999.9, -9999, -9999.9, -99999, -32767, -32768, 9999, 99999, 9.999e20], "f4"
)
_SENTINEL_FACTOR = 5  # a positive one is at least so many times any true value


def fill_values(fields: np.ndarray, low: float, high: float, variable: xr.Variable) -> np.ndarray | None:
    """Mark the fill values and the NaN in `fields`, which are (times, points) of `variable`.

    None if their extremes, `low` and `high`, rule out any.
    """
    marks = [mark for mark in _marks(variable) if low <= mark <= high]
    least, most = _valid_range(variable)
    blank = _blank(variable)
    half_step = abs(variable.encoding.get("scale_factor", 0)) / 2
    may_hold_blank = low - half_step <= blank <= high + half_step
    if least <= low <= high <= most and not marks and not may_hold_blank:
        return None
    missing = ~(np.abs(fields, dtype=float) <= _HUGE) | np.isin(fields, marks)
    outside = ~missing & ((fields < least) | (fields > most))
    # One value outside the range is a mark. Many show a range that has outlived its packing or its units.
    if outside.any() and np.ptp(fields[outside]) == 0:
        missing |= outside
    is_blank_time = (np.abs(fields - blank) <= half_step).all(1, keepdims=True)
    return missing | is_blank_time


def sentinels(fields: np.ndarray, low: float, high: float, is_never_negative: bool) -> np.ndarray | None:
    """Where a number such as -999 stands for no value, though nothing declares it. Or None.

    It must be an extreme of the fields, and lie far from all their other values. A positive one must lie further, as
    it may be a true cap: a visibility is reported as 9999 m at most.
    """
    for extreme in (low, high):
        if np.float32(extreme) not in _SENTINELS:
            continue
        is_sentinel = fields == extreme
        others = fields[~is_sentinel].astype(float)
        if extreme < 0:
            is_far = is_never_negative or not others.size or others.min() - extreme > np.ptp(others)
        else:
            is_far = others.size > 0 and extreme > _SENTINEL_FACTOR * np.abs(others).max()
        if is_far:
            return is_sentinel
    return None


def _marks(variable: xr.Variable) -> np.ndarray:
    """The declared missing values and CMIP's, in both precisions: xarray misses a float64 mark on float32 values."""
    declared = np.ravel(variable.encoding.get("missing_value", []))
    is_plain = declared.dtype.kind == "f" and "scale_factor" not in variable.encoding
    marks = np.append(declared if is_plain else [], _CMIP_FILL).clip(-_HUGE, _HUGE)
    return np.append(marks, marks.astype(np.float32))


def _valid_range(variable: xr.Variable) -> tuple[float, float]:
    """The declared range of valid values, unpacked and widened by their rounding."""
    attrs, stored = variable.attrs, variable.encoding.get("dtype")
    ends = list(np.ravel(attrs.get("valid_range", []))) or [attrs.get("valid_min"), attrs.get("valid_max")]
    if len(ends) != 2 or "_Unsigned" in variable.encoding:
        return -_HUGE, _HUGE
    packing_step = abs(variable.encoding.get("scale_factor", 0))
    bounds = []
    for end, outward in zip(map(np.asarray, ends), (-1, 1), strict=True):
        if end.ndim or end.dtype.kind not in "fiu":
            bounds.append(outward * _HUGE)
        else:
            # An end of the type that is stored is packed as the values are.
            value = _unpacked(float(end), variable) if end.dtype == stored else float(end)
            bounds.append(value + outward * (packing_step + _FLOAT32_ROUNDING * abs(value)))
    return max(min(bounds), -_HUGE), min(max(bounds), _HUGE)


def _blank(variable: xr.Variable) -> float:
    """What fills a packed record that was never written, or NaN. Packing makes it a plausible number."""
    encoding = variable.encoding
    if "scale_factor" not in encoding or encoding.get("dtype") != np.int16 or "_FillValue" in encoding:
        return np.nan
    blank = _unpacked(_INT16_FILL, variable)
    return blank if abs(blank) > 2 * abs(encoding["scale_factor"]) else np.nan  # a field of zeros is a dry day


def _unpacked(value: float, variable: xr.Variable) -> float:
    return value * float(variable.encoding.get("scale_factor", 1)) + float(variable.encoding.get("add_offset", 0))
