"""The runs and the forecast files that `evaluate` is given, opened and labelled, and their data sets."""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import xarray as xr

from dco_cli.data.dataset import DataSet
from dco_cli.data.files import File, has_weather_suffix
from dco_cli.data.forecast_files import ForecastFiles, open_forecasts
from dco_cli.data.naming import Renames
from dco_cli.data.stations.report_tables import TABLE_SUFFIXES
from dco_cli.data.store import STORE
from dco_cli.errors import DcoError
from dco_cli.evaluation.baselines import ALL_BASELINES
from dco_cli.storage.manifests import DataManifest, kind_of
from dco_cli.storage.workspace import MANIFEST, Location, Workspace, as_path

if TYPE_CHECKING:
    from dco_cli.runs import Run

Entrants = File | Iterable[File] | Mapping[str, File]


def labelled(given: Entrants, space: Workspace) -> dict[str, File]:
    """By a run's name or a file's stem or, where those clash, by their paths. A mapping gives its own labels."""
    if isinstance(given, Mapping) and not isinstance(given, xr.Dataset):
        by_label = {str(label): one for label, one in given.items()}
        if taken := set(by_label) & {"", *ALL_BASELINES}:
            raise DcoError(f"A forecast cannot be labelled '{taken.pop()}'. Choose another label.")
        return by_label
    items = [given] if isinstance(given, str | PathLike | xr.Dataset | xr.DataArray) else list(given)
    distinct = list({os.fspath(one) if isinstance(one, str | PathLike) else id(one): one for one in items}.values())
    stems = [_stem(one) for one in distinct]
    by_label = {}
    for number, (stem, one) in enumerate(zip(stems, distinct, strict=True), 1):
        if [*ALL_BASELINES, *stems].count(stem) == 1:
            by_label[stem] = one
        elif not isinstance(one, str | PathLike):
            by_label[f"{stem} {number}"] = one
        else:
            by_label[f"{space.runs.find(one)}/" if is_run(one, space) else os.path.join(".", one)] = one  # noqa: PTH118
    return by_label


def _stem(one: File) -> str:
    if not isinstance(one, str | PathLike):
        return Path(one.encoding["source"]).stem if "source" in one.encoding else "forecast"
    path = as_path(one)
    if (path / MANIFEST).is_file() or not (path.exists() or _is_pattern(one)):
        return path.resolve().name
    stem = Path(path.name.removesuffix(".gz").removesuffix(".bz2")).stem if path.exists() else path.name
    if not path.exists():  # of a pattern, what comes before its first wildcard
        stem = re.split(r"[*?\[]", stem)[0].rstrip("_-. ")
    return stem or path.resolve().parent.name


def _is_pattern(one: str | PathLike[str]) -> bool:
    return glob.has_magic(os.fspath(one))


def is_run(one: File, space: Workspace) -> bool:
    """As against a file or a data set. So is a bare word that names nothing, which then gets the list of runs."""
    if not isinstance(one, str | PathLike):
        return False
    path = as_path(one)
    if space.runs.named(one) and (isinstance(one, str) or not path.exists()):
        return True
    if (path / MANIFEST).is_file():
        return kind_of(path) != "data set"
    is_file = path.exists() or _is_pattern(one) or has_weather_suffix(path) or path.suffix in (".zarr", *TABLE_SUFFIXES)
    return not is_file and not is_data_set(one, space)


def is_data_set(one: object, space: Workspace) -> bool:
    """Whether it is the name or the folder of one."""
    if not isinstance(one, str | PathLike):
        return False
    return (as_path(one) / MANIFEST).is_file() or space.data.named(one) is not None


def load_runs(given: dict[str, File] | None, space: Workspace, device: str) -> dict[str, "Run"]:
    """The runs among the `given`, or with none given the newest."""
    names = {
        label: one for label, one in (given or {}).items() if isinstance(one, str | PathLike) and is_run(one, space)
    }
    if given and not names:
        return {}
    from dco_cli.runs import Run  # files alone are scored without PyTorch

    if given is None:
        newest = Run.newest_loadable(space.root, device)
        return {f"{newest.path}/" if newest.name in ALL_BASELINES else newest.name: newest}
    return {label: Run.find(name, space.root, device) for label, name in names.items()}


def open_files(
    given: dict[str, File], space: Workspace, rename: Renames | None, wanted: list[str], stack: ExitStack
) -> dict[str, ForecastFiles]:
    """They stay open until the `stack` is closed. `wanted` are the channels that the others go by, if any."""
    opened = {}
    for label, one in given.items():
        if isinstance(one, str | PathLike) and Path(one).suffix.lower() in TABLE_SUFFIXES:
            raise DcoError(
                f"{one} cannot be scored. Write a forecast to a .nc file, and give station reports as --truth."
            )
        files = space.data.find(one) / STORE if isinstance(one, str | PathLike) and is_data_set(one, space) else one
        opened[label] = stack.enter_context(open_forecasts(files, label, rename=rename, wanted=wanted))
        wanted = wanted or list(opened[label].channels)
    return opened


def data_of_runs(
    runs: dict[str, "Run"], name: Location | None, space: Workspace, has_truth: bool
) -> dict[str, DataSet | None]:
    """Each run's own data set. Against another truth it may be gone, and the runs' may differ."""
    manifests = {label: run.manifest for label, run in runs.items()}
    first = next(iter(manifests), "")
    by_fingerprint: dict[str, DataSet | None] = {}
    for label, manifest in manifests.items():
        if by_fingerprint and manifest.data.fingerprint not in by_fingerprint and not has_truth:
            raise DcoError(
                f"{first} and {label} were trained on different data, so their scores do not compare. Evaluate them "
                "one at a time, or against one --truth."
            )
        if manifest.data.fingerprint not in by_fingerprint:
            given = name if label == first else None
            by_fingerprint[manifest.data.fingerprint] = None
            with suppress(*[DcoError] * (has_truth and given is None)):
                found = DataSet.matching(manifest.data, given, space.root, manifest.data_name)
                by_fingerprint[manifest.data.fingerprint] = found
    return {label: by_fingerprint[manifest.data.fingerprint] for label, manifest in manifests.items()}


def data_of_files(
    files: dict[str, ForecastFiles], name: Location | None, truth: DataSet | None, space: Workspace, has_truth: bool
) -> DataSet | None:
    """The one that is named, or the truth, or that which dco's own forecasts were trained on, or else the newest."""
    if name is not None or truth:
        return DataSet.find(name, space.root) if name is not None else truth
    fingerprints = [fingerprint for one in files.values() for fingerprint in one.fingerprints]
    for path in space.data.finished() if fingerprints else ():
        with suppress(DcoError):
            if DataManifest.load(path).fingerprint in fingerprints:
                return DataSet(path)
    if has_truth:
        return None
    if not space.data.finished():
        raise DcoError("Give a --truth to score against: a data set, files of fields, or station reports.")
    return DataSet.find(None, space.root)
