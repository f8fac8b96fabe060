"""A finished run, loaded: the one path from fields to predictions, for scores, plots and forecasts."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError

from dco_cli.devices import choose_device
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.masks import filled
from dco_cli.migrations import migrated_tensors
from dco_cli.models.batch import State
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.noise import Members
from dco_cli.models.operators.registry import UnknownModelError, operator_class
from dco_cli.models.parameters import AllocationLimit
from dco_cli.models.prediction import ONE_MEMBER, Predictor
from dco_cli.models.query_points import QueryPoints
from dco_cli.models.schedule import Plan
from dco_cli.plausibility import PlausibleRange
from dco_cli.progress import log
from dco_cli.seeding import seeded
from dco_cli.sizes import DEFAULT_MEMBERS, MAX_MEMBERS
from dco_cli.spec import ModelSpec
from dco_cli.storage.manifests import RunManifest
from dco_cli.storage.tensors import load_tensors
from dco_cli.storage.workspace import Location, Workspace
from dco_cli.times import format_duration

WEIGHTS = "weights.safetensors"
LOG = "log.csv"
EXAMPLE_INPUT = "input.nc"
_SPARE_VALUES = 10_000_000  # a network may make some tensors that it does not keep


class Run:
    """A finished run's manifest and model."""

    def __init__(self, path: Path, device: str = "auto", name: str | None = None) -> None:
        """Its `name` is by default its folder's."""
        self.path, self.name = path, name or path.resolve().name
        self.manifest = RunManifest.load(path)
        if self.manifest.best is None:
            raise DcoError(f"The run at {path} is not finished. Go on with `dco train --resume`.")
        self.best = self.manifest.best
        self.task = self.manifest.spec.task
        self.forecaster = _load_model(path, self.manifest.spec).to(choose_device(device)).eval()
        self.forecaster.requires_grad_(False)  # which spares PyTorch a copy of all the input maps in each pass
        self.predictor = Predictor(self.forecaster, self.name)

    @classmethod
    def find(cls, name: Location | None = None, workdir: Location | None = None, device: str = "auto") -> Self:
        """Load one by its name or its folder, or else the newest."""
        return cls(Workspace(workdir).runs.find(name), device)

    @classmethod
    def newest_loadable(cls, workdir: Location | None = None, device: str = "auto") -> Self:
        """The newest run whose model is installed. Newer ones are passed over, with a warning."""
        folders, passed_over = Workspace(workdir).runs, []
        for path in reversed(folders.finished()):
            try:
                run = cls(path, device)
            except UnknownModelError as error:
                passed_over.append(f"Passing over the run {path.name}. {error.__cause__}")
                continue
            for note in passed_over:
                log.warning(note)
            log.info(f"Using the run {path.name}." if passed_over else f"Using the newest run, {path.name}.")
            return run
        return cls(folders.find(None), device)  # which says why there is none

    def plan(self, leads: Sequence[timedelta]) -> Plan:
        """The rollout that reaches the ascending `leads`, or an error that says why none does."""
        return self.predictor.plan(leads)

    def require_leads(self, leads: Sequence[timedelta], targets: Sequence[str]) -> None:
        """Refuse ascending `leads` at which it cannot give these targets."""
        self.plan(leads)
        first = self.task.leads[0]
        if leads[0] < first and (diagnostic := [name for name in targets if name in self.task.names("diagnostic")]):
            raise DcoError(
                f"{listing(diagnostic)} is not among the inputs of {self.name}, so it has no value before "
                f"{format_duration(first)}. Ask for leads from there on, or leave it out."
            )

    def members(self, count: int | None = None, seed: int | None = None) -> Members:
        """So many members, or else the usual number. A deterministic run has one, and refuses to be asked for any."""
        if not self.manifest.spec.is_ensemble:
            if count is not None or seed is not None:
                raise DcoError(
                    f"The run {self.name} is deterministic, and so has no members for --ensemble, --quantiles or "
                    f"--seed. Train one that has, perhaps from its weights: dco train --ensemble --init {self.name}"
                )
            return ONE_MEMBER
        if count is not None and not 1 <= count <= MAX_MEMBERS:
            raise DcoError(f"--ensemble is from 1 to {MAX_MEMBERS:,} members, not {count}.")
        if seed is not None and not 0 <= seed < 2**32:
            raise DcoError(f"--seed is from 0 to {2**32 - 1}, not {seed}.")
        return Members(seed or 0, range(count or DEFAULT_MEMBERS))

    def points_on(self, grid: Grid) -> QueryPoints:
        """Every point of a grid, row by row."""
        if grid == self.task.grid and not self.task.downscaling:
            return self.predictor.state_points
        return self.forecaster.points(*grid.points())

    def input_times(self, initial_times: np.ndarray) -> np.ndarray:
        """The times of the states that forecasts from these need, in ascending order."""
        return np.union1d(initial_times - np.timedelta64(self.task.step, "s"), initial_times)

    def predict(
        self,
        fields: np.ndarray,
        initial_times: np.ndarray,
        points: QueryPoints,
        leads: Sequence[timedelta],
        members: Members = ONE_MEMBER,
        targets: Sequence[str] | None = None,
    ) -> np.ndarray:
        """Forecast the ascending `leads`: physical (initial time, member, lead, target, point).

        `fields` is (time, input channel, row, column) on the run's grid, at `input_times(initial_times)`. `targets`
        are by default all, and are NaN where they are masked. A state that leaves the plausible range is an error,
        wherever on the grid it does so.
        """
        times, device = self.input_times(initial_times), self.forecaster.device
        current = np.searchsorted(times, initial_times)
        previous = np.searchsorted(times, initial_times - np.timedelta64(self.task.step, "s"))
        is_rollout = any(forward_pass.start for forward_pass in self.plan(leads).passes)
        fields = filled(fields, [channel.mask for channel in self.task.inputs])
        plausible = PlausibleRange(self.manifest, self.name, initial_times, fields[current], is_rollout)

        def check(which: slice, lead: timedelta, state: torch.Tensor) -> None:
            plausible.require_within(state.amin((1, 3)).cpu().numpy(), state.amax((1, 3)).cpu().numpy(), which, lead)

        time_s = torch.from_numpy(times.astype(np.int64).astype(float))
        states = self.forecaster.state(torch.from_numpy(fields).to(device), time_s.to(device))
        initial = _one_member(states, previous), _one_member(states, current)
        predictions = self.predictor(*initial, leads, points, members, targets, check)
        if not torch.isfinite(torch.stack(predictions.aminmax())).all():
            raise DcoError(f"The run {self.name} gave values that are not finite. Check the input, or train again.")
        values = predictions.numpy()
        for column, name in enumerate(targets or self.task.target_names):
            if name in points.masked:
                values[..., column, points.masked[name]] = np.nan
        return values


def _one_member(states: State, positions: np.ndarray) -> State:
    """The states at these positions, as (batch, member, ...)."""
    return states.map(lambda tensor: tensor[positions.tolist()][:, None])


def _load_model(folder: Path, spec: ModelSpec) -> Forecaster:
    try:
        operator_class(spec.operator.name)
    except UnknownModelError as error:
        raise UnknownModelError(f"The run at {folder} cannot be loaded. {error}") from error
    try:
        file = load_tensors(folder / WEIGHTS)
        weights = migrated_tensors(file.tensors, file.format_version, spec.feature_names)
        # Anyone may have written the manifest, so it cannot claim a model that is much larger than its weights.
        most_values = 2 * sum(tensor.numel() for tensor in weights.values()) + _SPARE_VALUES
        with seeded(0), AllocationLimit(most_values):
            model = Forecaster(spec)
        model.load_state_dict(weights)
    except (OSError, SafetensorError, MemoryError, RuntimeError, KeyError, TypeError, ValueError):
        raise DcoError(f"{folder / WEIGHTS} is missing, damaged or not this run's. Copy the run again.") from None
    return model
