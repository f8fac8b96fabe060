"""Steps that bring what an earlier release stored up to date, as it is loaded. Nothing on the disk is changed.

Each is a pure function of JSON or of tensor names. What it needs to know of that release's variables, features and
defaults is written out here, and never changes.
"""

import re
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, TypeVar

Json = dict[str, Any]
Tensor = TypeVar("Tensor")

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
        r"tp|cp|lsp|sf|pr|prc|prsn|precip(itation)?|rain(fall|n?c)?|apcp|tot_prec|t?prate|mtpr"
        r"|total_precipitation(_\d+hr)?",
        r"(mm?|kgm-?2)((s|h|hr|d|day)(-1)?)?",
        None,
    ),
    (r"[tlmh]cc|cc\d+|clt|tcdc|total_cloud_cover|siconc|sic|ci|icec", r"1|\(0-1\)|fraction", 1),
    (r"[tlmh]cc|cc\d+|clt|tcdc|total_cloud_cover|siconc|sic|ci|icec", r"%|percent", 100),
    (r"(si|ws|fg)\d*|wspd|wind_?speed\d*|10m_wind_speed|sfcwind|i10fg|gust", r"ms(-1)?|knots?|kmh(-1)?", None),
    (r"(q|r|rh|hur|hus)_\w+|sh2|r2|huss|hurs", r"k?gkg(-1)?|%|1", None),
    (r"tcwv|tcw|pwat|prw|sd|snod|swh|blh|hpbl|pblh|vis|cape", r"kgm-?2|m|Jkg(-1)?", None),
    (r"ssrd|rsds|dswrf", r"[JW]m-?2", None),
]
# A quantity that is never negative has a mean of at least this many standard deviations. An anomaly's is about zero.
_LEAST_MEAN_DEVIATIONS = 0.02
# It kept no extremes either, so they are taken to lie this many standard deviations from the mean.
_EXTREME_DEVIATIONS = 8

# Format 1 had one set of keys for all operators. These are the ones that each really read.
_SHARED_KEYS = "name preset states output imfs scattering mirror"
_OPERATOR_KEYS = {
    "dco": "slots location coupled width depth key_width slot_count",
    "deeponet": "location width depth slot_count",
    "mionet": "location width depth slot_count",
    "loca": "width depth key_width slot_count",
    "ipot": "location width depth slot_count",
    "oformer": "location width depth key_width",
    "fno": "width depth slot_count",
}
_OWN_OPERATOR_DEFAULTS = {"width": 64, "depth": 4, "key_width": 4, "slot_count": 1, "location": "hybrid"}

_TENSOR_NAMES = {
    "target_mean": "normalisation.target_mean",
    "output_scales": "normalisation.output_scales",
    "viewer.mean": "normalisation.input_mean",
    "viewer.scale": "normalisation.input_scale",
    "viewer.tendency_scale": "normalisation.tendency_scale",
    "viewer.detail_scale": "normalisation.high_pass_scale",
    "viewer.static": "features.static.fields",
    "viewer.cycle": "features.diurnal_cycle.coefficients",
    "viewer.usual_detail": "features.mean_high_pass.fields",
    "ground.fields": "downscaling.static",
    "ground.offsets": "downscaling.offsets",
    "ground.orography_m": "downscaling.orography_m",
    "ground.lapse_rates": "downscaling.lapse_rates",
}


def _data_set_1_to_2(data: Json) -> Json:
    """Format 2 may have missing values, which an earlier release must not try to learn from."""
    return data | {"masks": {}, "with_holes": []}


def _run_1_to_2(run: Json) -> Json:
    """Format 2 stores the model's whole spec, which format 1 left to the code, and the weather that it has seen."""
    model, task = run["config"]["model"], _task(run)
    operator_settings = _operator_settings(model)
    spec = {
        "task": task,
        "feature_groups": _feature_groups(model, task),
        "operator": {"name": model["name"], "arguments": operator_settings},
        "output": model["output"],
        "averages_flips": model["mirror"],
        "imfs": 0 if model["scattering"] else model["imfs"],
        "imf_channels": [one["name"] for one in task["channels"] if one["role"] in ("prognostic", "forcing")],
        "imfs_along": "flattened",
        "sifts": run["sifts"],
    }
    config = run["config"] | {"model": {key: model[key] for key in _SHARED_KEYS.split()} | operator_settings}
    config["model"] |= {"imfs_of": "inputs", "imfs_along": "flattened", "imf_gain": _imf_gain(model)}
    config["training"] = config["training"] | {"mse_share": 0.5}  # which only an ensemble reads
    config["channels"] = {}
    kept = {key: value for key, value in run.items() if key not in ("leads", "sifts")}
    return kept | {"config": config, "spec": spec, "training_weather": _training_weather(run["data"])}


def _imf_gain(model: Json) -> float:
    return 0.1 if model["slots"] == "anchored" else 1.0


def _task(run: Json) -> Json:
    data, truth = run["data"], run["truth"]
    channels = [_channel_spec(channel, _role(channel["name"], data), data) for channel in data["changing"]]
    channels += [_channel_spec(channel, "static", data) for channel in data["static"]]
    downscaling = None
    if truth:
        static = [channel["name"] for channel in truth["static"] if channel["name"] != "lat2d"]
        downscaling = {"grid": truth["grid"], "static": static, "masks": {}}
    return {
        "grid": data["grid"],
        "step": data["step"],
        "leads": run["leads"],
        "channels": channels,
        "target_names": data["targets"],
        "main_targets": data["targets"],
        "rollout": None,
        "stations": None,
        "downscaling": downscaling,
    }


def _role(name: str, data: Json) -> str:
    if name not in data["inputs"]:
        return "diagnostic"
    return "prognostic" if name in data["targets"] else "forcing"


def _operator_settings(model: Json) -> Json:
    """Nothing says which keys a user's own operator read, so it gets those that were not left at their defaults."""
    if model["name"] not in _OPERATOR_KEYS:
        return {key: model[key] for key, default in _OWN_OPERATOR_DEFAULTS.items() if model[key] != default}
    settings = {key: model[key] for key in _OPERATOR_KEYS[model["name"]].split()}
    if model["name"] == "fno":
        return settings | {"linear_skip": False}
    if model["name"] != "dco":
        return settings | {"slots": "global", "dropout": 0}
    if model["slots"] == "global":
        return settings | {"shared_values": model["output"] == "field", "dropout": 0}
    depth, blocks = min(model["depth"], 64), []
    for index in range(depth):
        blocks += ["coarse"] * (index == depth // 3) + ["advection"] * (index == depth // 2)
        blocks.append("wide" if index % 2 else "latitude")
    anchored = {"subdivision": model["subdivision"], "dropout": model["dropout"]}
    anchored |= {"layer_norm": False, "patches": [], "fine_blocks": [], "value_spread": 0}
    return settings | anchored | {"blocks": blocks, "coarse_factor": 4, "flows": 4}


def _feature_groups(model: Json, task: Json) -> list[list[Json]]:
    def feature(name: str, is_used: object = True, **arguments: object) -> list[Json]:
        return [{"name": name, "arguments": arguments}] if is_used else []

    def modes(state: str) -> list[Json]:
        if model["scattering"]:
            return feature("scattering", state=state)
        return feature("imfs", model["imfs"], state=state, gain=_imf_gain(model))

    roles = {channel["role"] for channel in task["channels"]}
    shared = feature("static", "static" in roles) + feature("lead_time", len(task["leads"]) > 1)
    if model["states"] == "apart":
        return [modes(state) + feature("fields", state=state) + shared for state in ("current", "previous")]
    changing = [channel["name"] for channel in task["channels"] if channel["role"] != "static"]
    knows_parities = all(_is_among(name, _KNOWN_ALOFT, _KNOWN_FLAT) for name in changing)
    group = [
        *feature("fields", state="current"),
        *feature("tendency"),
        *feature("high_pass"),
        *modes("previous"),
        *modes("current"),
        *feature("gradients", "prognostic" in roles),
        *feature("diurnal_cycle", "prognostic" in roles),
        *feature("mean_high_pass", "prognostic" in roles),
        *feature("solar_forcing"),
        *feature("position"),
        *feature("flip_flags", marks_north_south=not knows_parities),
    ]
    return [group + shared]


def _training_weather(data: Json) -> Json:
    start, end = (datetime.fromisoformat(data[key]) for key in ("start", "val_from"))
    days = (start + timedelta(days=count) for count in range(min((end - start).days + 1, 366)))
    return {
        "ranges": {channel["name"]: _value_range(data["moments"][channel["name"]]) for channel in data["changing"]},
        "days_of_year": sorted({day.timetuple().tm_yday - 1 for day in days}),
    }


def _is_among(name: str, names_aloft: str, flat_names: str) -> bool:
    """Whether format 1 took `name` for one of these. A variable aloft may have a pressure level after its name."""
    if name.lower() in f"{names_aloft} {flat_names}".split():
        return True
    match = re.fullmatch(r"([a-z_]+?)_?(\d+(?:\.\d+)?)(hpa|mb)?", name.lower())
    return bool(match and match[1] in names_aloft.split() and (match[3] or float(match[2]) in _LEVELS_HPA))


def _channel_spec(channel: Json, role: str, data: Json) -> Json:
    name, standard_name = channel["name"], channel["standard_name"]
    component = {"eastward_wind": "eastward", "northward_wind": "northward"}.get(standard_name)
    lower_bound, upper_bound = _bounds(channel, data["moments"][name])
    return {
        "name": name,
        "role": role,
        # By the name alone, even where that was wrong: it is what the weights have learned.
        "parity": "odd" if _is_among(name, _NORTHWARD_ALOFT, _NORTHWARD_AT_HEIGHT) else "even",
        "lower_bound": lower_bound,
        "upper_bound": upper_bound,
        "component": component,
        "partner": component and {"eastward": "v", "northward": "u"}[component] + name[1:],
        "mask": None,
        "transform": "none",
        "loss_weight": 1.0,
    }


def _bounds(channel: Json, moments: Json) -> tuple[float | None, float | None]:
    """Those of the channel's name and units, as far as its training mean and deviation bear them out."""
    if channel["standard_name"] in ("specific_humidity", "relative_humidity"):
        return 0, None
    name, units = channel["name"].lower(), re.sub(r"[ */^]", "", channel["units"])
    mean, std = moments["mean"], moments["std"]
    says_signed = re.search("anom|tendency|change|differen|departure|log", f"{name} {channel['long_name'].lower()}")
    if says_signed or mean < _LEAST_MEAN_DEVIATIONS * std:
        return None, None
    for names, unit_pattern, upper_bound in _BOUNDED:
        if re.fullmatch(names, name) and re.fullmatch(unit_pattern, units):
            # Values from 0 to the bound vary most when all lie at its two ends. The factor allows for packing.
            fits = upper_bound and mean <= upper_bound and std**2 <= 1.1 * mean * (upper_bound - mean)
            return 0, upper_bound if fits else None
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


def _study_1_to_2(study: Json) -> Json:
    """Format 1's paper preset is now the global one. The study's runs and results keep their names."""
    return study | {"renamed_presets": {"paper": "global"}}


# For each kind of stored thing, the step from format 1 to 2, then that from 2 to 3...
_STEPS: dict[str, list[Callable[[Json], Json]]] = {
    "run": [_run_1_to_2],
    "data set": [_data_set_1_to_2],
    "study": [_study_1_to_2],
}


def newest_format(kind: str) -> int:
    """The format in which a "run", a "data set" and so on is now stored."""
    return 1 + len(_STEPS.get(kind, []))


def migrated(manifest: Json) -> Json:
    """The manifest in the newest format of its kind."""
    for step in _STEPS.get(manifest["kind"], [])[manifest["format_version"] - 1 :]:
        manifest = step(manifest)
    return manifest | {"format_version": newest_format(manifest["kind"])}


def migrated_tensors(tensors: Mapping[str, Tensor], format_version: int, features: set[str]) -> dict[str, Tensor]:
    """A model's tensors under their newest names. `features` has the names of those in its migrated spec."""
    if format_version > 1:
        return dict(tensors)
    renamed = {_TENSOR_NAMES.get(name, name): tensor for name, tensor in tensors.items()}
    # Format 1 stored every feature's tensors, whether the model had that feature or not.
    return {
        name: tensor
        for name, tensor in renamed.items()
        if not name.startswith("features.") or name.split(".")[1] in features
    }
