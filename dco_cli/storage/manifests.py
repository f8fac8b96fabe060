"""What data sets, feature caches and runs say about themselves, as versioned JSON."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    NaiveDatetime,
    PositiveInt,
    ValidationError,
    model_validator,
)

from dco_cli.config import Config, ImfsAlong, ImfsOf
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.masks import Mask, decoded
from dco_cli.migrations import migrated, newest_format
from dco_cli.sizes import MAX_GRID_POINTS
from dco_cli.spec import Duration, ModelSpec, TrainingWeather
from dco_cli.storage.staging import staged
from dco_cli.storage.workspace import MANIFEST
from dco_cli.times import format_duration
from dco_cli.variables import Channel


def library_versions() -> dict[str, str]:
    """Of dco, and of the libraries whose arithmetic a result depends on."""
    return {name: version(name) for name in ("dco-cli", "torch", "numpy", "numba", "xarray", "zarr")}


@contextmanager
def _understanding(folder: Path) -> Iterator[dict[str, Any]]:
    """Yields a folder's manifest as JSON. Whatever is wrong with it, here or in the block, becomes a message."""
    path = folder / MANIFEST
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] > (newest := newest_format(content.get("kind", ""))):
            raise DcoError(
                f"{folder} is in format {content['format_version']}, and this dco reads up to {newest}. Upgrade dco."
            )
        yield content
    except (OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            fault = error.errors()[0]
            cause = ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))
        raise DcoError(f"Cannot read {path} ({cause}). Copy or make the folder again.") from None


def kind_of(folder: Path) -> str:
    """Whether the folder holds a "run", a "data set" or a "study"."""
    with _understanding(folder) as content:
        return content["kind"]


class Manifest(BaseModel):
    """The `manifest.json` of any stored folder."""

    model_config = ConfigDict(frozen=True)

    format_version: int = 1
    versions: dict[str, str] = Field(default_factory=library_versions)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read and check it, and migrate it from an older format."""
        with _understanding(folder) as content:
            if content["kind"] != (kind := cls.model_fields["kind"].default):
                raise DcoError(f"{folder} holds a {content['kind']}, not a {kind}.")
            return cls.model_validate(migrated(content))

    def save(self, folder: Path) -> None:
        """Write it whole, or not at all."""
        with staged(folder / MANIFEST) as aside:
            aside.write_text(self.model_dump_json(indent=1), encoding="utf-8")


class Moments(BaseModel):
    """Over the training period and all grid points that have values, unweighted."""

    mean: FiniteFloat
    std: FiniteFloat

    @property
    def scale(self) -> float:
        """What to divide by: the deviation, or 1 for a constant field."""
        return self.std if self.std > 1e-6 * abs(self.mean) else 1.0


class DataManifest(Manifest):
    """What a data set holds, and how it is split."""

    format_version: int = newest_format("data set")
    kind: Literal["data set"] = "data set"
    origin: str
    fingerprint: str
    grid: Grid
    changing: list[Channel]
    static: list[Channel]
    inputs: list[str]
    targets: list[str]
    moments: dict[str, Moments]
    masks: dict[str, Mask] = {}  # of the channels that have one
    with_holes: list[str] = []  # the channels whose missing values come and go
    step: Duration
    time_count: PositiveInt
    start: NaiveDatetime
    val_from: NaiveDatetime
    test_from: NaiveDatetime
    end: NaiveDatetime

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        """Anyone may have written it, and the channels' names become those of files and of columns."""
        names, lat, lon = [channel.name for channel in self.changing + self.static], self.grid.lat, self.grid.lon
        if len(set(names)) < len(names) or not all(re.fullmatch(r"(?!\.+$)[\w.-]+", name) for name in names):
            raise ValueError("the channels' names must differ, and be plain words")
        if not (self.changing_inputs and self.targets and set(self.targets) <= set(self.changing_names)):
            raise ValueError("the inputs and the targets must be among the changing channels")
        if self.changing_names[: len(self.changing_inputs)] != self.changing_inputs:
            raise ValueError("the inputs must come first among the changing channels")
        if not set(names) <= set(self.moments):
            raise ValueError("each channel must have its moments")
        if min(self.grid.shape) < 2:
            raise ValueError("the grid must have 2 rows and columns")
        is_on_earth = (np.abs(lat) <= 90).all() and (np.abs(lon) <= 720).all() and np.ptp(lon) < 360
        if not (is_on_earth and (np.r_[np.diff(lat), np.diff(lon)] > 0).all()):
            raise ValueError("the grid's degrees must ascend")
        if self.masks and self.grid.size > MAX_GRID_POINTS:
            raise ValueError(f"a grid is past the limit of {MAX_GRID_POINTS:,} points")
        for mask in self.masks.values():
            decoded(mask, self.grid.shape)
        return self

    @contextmanager
    def staying_at(self, folder: Path) -> Iterator[None]:
        """Round anything that reads the data set's files by name. It accounts for an error in the block, too."""
        try:
            yield
        finally:
            if not (folder / MANIFEST).exists() or self.load(folder).fingerprint != self.fingerprint:
                raise DcoError(f"The data set at {folder} was rebuilt or removed while it was being read. Try again.")

    def channels(self, names: list[str]) -> list[Channel]:
        """The channels of these names, in their order."""
        by_name = {channel.name: channel for channel in self.changing + self.static}
        return [by_name[name] for name in names]

    def masks_of(self, names: Iterable[str]) -> list[Mask | None]:
        """None stands for a channel that has none."""
        return [self.masks.get(name) for name in names]

    @property
    def changing_names(self) -> list[str]:
        """The inputs that change in time, and after them any targets that are no inputs."""
        return [channel.name for channel in self.changing]

    def columns(self, names: Iterable[str]) -> list[int]:
        """Where these lie among the changing channels."""
        return [self.changing_names.index(name) for name in names]

    @property
    def vector_targets(self) -> list[bool]:
        """Which of the targets are components of a wind."""
        return [channel.component is not None for channel in self.channels(self.targets)]

    @property
    def changing_inputs(self) -> list[str]:
        """The channels of a state."""
        return [channel.name for channel in self.changing if channel.name in self.inputs]

    def imf_channels(self, which: ImfsOf) -> list[str]:
        """All changing inputs, or those of them that are targets too, if there are any."""
        targets = [name for name in self.changing_inputs if name in self.targets]
        return targets if which == "targets" and targets else self.changing_inputs

    @property
    def static_inputs(self) -> list[str]:
        """The channels that have no time axis."""
        return [channel.name for channel in self.static]


class FeatureManifest(Manifest):
    """Which data set's IMFs a feature cache holds, and how they were sifted."""

    kind: Literal["feature cache"] = "feature cache"
    fingerprint: str
    imfs: int
    channels: list[str] | None = None  # None is all of the changing inputs
    along: ImfsAlong = "flattened"
    sifts: int
    engine: str
    chosen: bool = True  # as the count for later runs


class Validation(BaseModel):
    """Latitude-weighted RMSE by target, root last, on the validation windows of all leads together."""

    step: int
    windows: int
    loss: float
    rmse: dict[str, float]
    persistence_rmse: dict[str, float]


class Skill(BaseModel):
    """How far ahead a run beats the best of the simple baselines, on the validation period."""

    score: Literal["RMSE", "CRPS"]
    horizons: dict[str, timedelta] = Field(min_length=1)  # by target: it wins at every lead that was scored up to this
    reach: Duration  # the longest lead that could be scored
    forecasts: int  # at that lead

    @property
    def horizon(self) -> timedelta:
        """That of all targets together."""
        return min(self.horizons.values())

    def __str__(self) -> str:
        if self.horizon == self.reach:
            return (
                f"On validation data its {self.score} beats the best simple baseline's up to "
                f"{format_duration(self.reach)}, the longest lead that was checked, with {self.forecasts} forecast(s)."
            )
        weakest = listing((name for name, horizon in self.horizons.items() if horizon == self.horizon), 6)
        if not self.horizon:
            return f"On validation data its {self.score} of {weakest} loses to a simple baseline from the first lead."
        return (
            f"On validation data its {self.score} beats the best simple baseline's up to "
            f"{format_duration(self.horizon)}, and then loses on {weakest}."
        )


class RunManifest(Manifest):
    """What a run was trained on and with, the model that it is, and how it ended."""

    format_version: int = newest_format("run")
    kind: Literal["run"] = "run"
    data_name: str
    data: DataManifest  # as the run sees it: with its own step and targets
    truth_name: str | None = None  # of a finer data set, or of files of station reports
    truth: DataManifest | None = None
    init: str | None = None  # the run whose weights it started from
    # What that run and its own parents trained and validated on.
    init_periods: list[tuple[NaiveDatetime, NaiveDatetime]] = []
    config: Config
    spec: ModelSpec
    training_weather: TrainingWeather
    device: str
    parameters: int = 0
    steps_done: int = 0
    seconds: float = 0
    best: Validation | None = None
    skill: Skill | None = None  # of a run that learned from rollouts
    diverged: bool = False  # and so ended early, with the best weights from before

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        data, task = self.data, self.spec.task
        if any(source and source.grid.size > MAX_GRID_POINTS for source in (data, self.truth)):
            raise ValueError(f"a grid is past the limit of {MAX_GRID_POINTS:,} points")
        in_data = (data.grid, data.step, data.changing_inputs, data.static_inputs, data.targets)
        in_task = (task.grid, task.step, task.names("prognostic", "forcing"), task.names("static"), task.target_names)
        truth_grid = self.truth.grid if self.truth else None
        if in_task != in_data or truth_grid != (task.downscaling.grid if task.downscaling else None):
            raise ValueError("the model's task must be that of its data")
        truth_masks = self.truth.masks if self.truth else {}
        if task.downscaling and not task.downscaling.masks.items() <= truth_masks.items():
            raise ValueError("the model's masks must be those of its truth")
        if not set(data.changing_names) <= set(self.training_weather.ranges):
            raise ValueError("each changing channel must have its training range")
        all_scores = (self.best.rmse, self.best.persistence_rmse) if self.best else ()
        if not all(np.isfinite(scores.get(name, np.nan)) for scores in all_scores for name in task.main_targets):
            raise ValueError("each target must have its scores")
        return self

    @property
    def leads(self) -> list[timedelta]:
        """Those that it was trained for."""
        return self.spec.task.learned_leads

    @property
    def uses_elevations(self) -> bool:
        """Whether it has learned how weather changes with height: from stations, or from a finer orography."""
        if "elevation" in self.data.targets:
            return False
        truth = self.truth
        has_lapse_rates = truth and "orography" in truth.static_inputs and truth.grid.is_finer_than(self.data.grid)
        return bool(self.spec.task.stations or has_lapse_rates)

    def init_saw(self, start: datetime, end: datetime) -> bool:
        """Whether the run that it started from, or one before that, learned from some date in this period."""
        return any(first <= end and start < last for first, last in self.init_periods)
