"""Steps that bring a stored manifest up to date as it is loaded. Nothing on the disk is changed.

Each is a pure function of the JSON. What it needs to know of variables is written out here, and never changes.
"""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

Json = dict[str, Any]

# The names that format 1 took for a northward wind, and for any variable that it knew.
_NORTHWARD_ALOFT = "v v_component_of_wind va vwnd vgrd"
_NORTHWARD_AT_HEIGHT = (
    "v10 10m_v_component_of_wind 10v vas v10m var_10v vgrd10m vgrd_10maboveground "
    "v100 100m_v_component_of_wind 100v va100m var_100v"
)
_KNOWN_ALOFT = (
    "z geopotential geopotential_height gh hgt zg t temperature ta air tmp u u_component_of_wind ua uwnd ugrd "
    f"q specific_humidity hus shum spfh r relative_humidity hur rhum rh {_NORTHWARD_ALOFT}"
)
# Its reader turned the other names of these into the channel's own.
_KNOWN_FLAT = f"t2m u10 u100 msl sp orography lsm slt lat2d {_NORTHWARD_AT_HEIGHT}"
_LEVELS_HPA = (50, 70, *range(100, 1001, 25))

# Format 1 kept no standard name for a variable that it did not know. These are the common bounded ones: a pattern
# of names, a pattern of units without their spaces, powers and slashes, and the upper bound. The lower one is 0.
_BOUNDED = [
    (
        r"tp|cp|lsp|sf|pr|prc|precip(itation)?|rain(fall)?|apcp|prate|tprate|mtpr|total_precipitation(_\d+hr)?",
        r"(mm?|kgm-?2)((s|h|hr|d|day)(-1)?)?",
        None,
    ),
    (r"[tlmh]cc|cc\d+|clt|tcdc|total_cloud_cover|siconc|sic|ci|icec", r"1|\(0-1\)|fraction", 1),
    (r"[tlmh]cc|cc\d+|clt|tcdc|total_cloud_cover|siconc|sic|ci|icec", r"%|percent", 100),
    (r"(si|ws|fg)\d*|wspd|wind_?speed\d*|10m_wind_speed|sfcwind|i10fg|gust", r"ms(-1)?|knots?|kmh(-1)?", None),
    (r"(q|r|rh|hur|hus)_\w+|sh2|r2|huss|hurs", r"k?gkg(-1)?|%|1", None),
    (r"tcwv|tcw|pwat|prw|sd|swh|blh|cape", r"kgm-?2|m|Jkg(-1)?", None),
]
# It kept no extremes either, so they are taken to lie this many standard deviations from the mean.
_EXTREME_DEVIATIONS = 8


def _run_1_to_2(run: Json) -> Json:
    """Format 2 stores what format 1 looked up in the table of variables, and the weather that the run has seen."""
    data = run["data"]
    spec = {
        "channels": [_channel_spec(channel) for channel in data["changing"] + data["static"]],
        "is_told_of_mirror": not all(_is_among(c["name"], _KNOWN_ALOFT, _KNOWN_FLAT) for c in data["changing"]),
    }
    start, end = (datetime.fromisoformat(data[key]) for key in ("start", "val_from"))
    days = (start + timedelta(days=count) for count in range(min((end - start).days + 1, 366)))
    training_weather = {
        "ranges": {channel["name"]: _value_range(data["moments"][channel["name"]]) for channel in data["changing"]},
        "days_of_year": sorted({day.timetuple().tm_yday - 1 for day in days}),
    }
    return run | {"spec": spec, "training_weather": training_weather}


def _is_among(name: str, names_aloft: str, flat_names: str) -> bool:
    """Whether format 1 took `name` for one of these. A variable aloft may have a pressure level after its name."""
    if name.lower() in f"{names_aloft} {flat_names}".split():
        return True
    match = re.fullmatch(r"([a-z_]+?)_?(\d+(?:\.\d+)?)(hpa|mb)?", name.lower())
    return bool(match and match[1] in names_aloft.split() and (match[3] or float(match[2]) in _LEVELS_HPA))


def _channel_spec(channel: Json) -> Json:
    name, standard_name = channel["name"], channel["standard_name"]
    component = {"eastward_wind": "eastward", "northward_wind": "northward"}.get(standard_name)
    lower_bound, upper_bound = _bounds(channel)
    return {
        "name": name,
        # By the name alone, even where that was wrong: it is what the weights have learned.
        "parity": "odd" if _is_among(name, _NORTHWARD_ALOFT, _NORTHWARD_AT_HEIGHT) else "even",
        "lower_bound": lower_bound,
        "upper_bound": upper_bound,
        "component": component,
        "partner": component and {"eastward": "v", "northward": "u"}[component] + name[1:],
    }


def _bounds(channel: Json) -> tuple[float | None, float | None]:
    if channel["standard_name"] in ("specific_humidity", "relative_humidity"):
        return 0, None
    units = re.sub(r"[ */^]", "", channel["units"])
    is_signed = re.search("anom|tendency|change|differen", channel["long_name"].lower())
    for names, unit_pattern, upper_bound in _BOUNDED:
        if re.fullmatch(names, channel["name"].lower()) and re.fullmatch(unit_pattern, units) and not is_signed:
            return 0, upper_bound
    return None, None


def _value_range(moments: Json) -> Json:
    reach = _EXTREME_DEVIATIONS * moments["std"]
    low, high = moments["mean"] - reach, moments["mean"] + reach
    return {
        "lowest": low,
        "highest": high,
        "lowest_mean": moments["mean"] - moments["std"],
        "highest_mean": moments["mean"] + moments["std"],
        "local_std": moments["std"],
    }


# For each kind of stored thing, the step from format 1 to 2, then that from 2 to 3...
_STEPS: dict[str, list[Callable[[Json], Json]]] = {"run": [_run_1_to_2]}


def newest_format(kind: str) -> int:
    return 1 + len(_STEPS.get(kind, []))


def migrated(manifest: Json) -> Json:
    """The manifest in the newest format of its kind."""
    for step in _STEPS.get(manifest["kind"], [])[manifest["format_version"] - 1 :]:
        manifest = step(manifest)
    return manifest | {"format_version": newest_format(manifest["kind"])}
