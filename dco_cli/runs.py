"""A finished run, loaded: the one path from fields to predictions, for scores, plots and forecasts."""

from collections.abc import Sequence
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError

from dco_cli.devices import choose_device, points_at_once
from dco_cli.errors import DcoError
from dco_cli.geometry.blocks import blocks
from dco_cli.geometry.grid import Grid
from dco_cli.migrations import migrated_tensors
from dco_cli.models.batch import Batch, State
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.operators.registry import UnknownModelError, operator_class
from dco_cli.models.parameters import AllocationLimit
from dco_cli.models.query_points import QueryPoints
from dco_cli.models.rollout import inference, rollout
from dco_cli.models.schedule import Pass, plan_rollout
from dco_cli.plausibility import PlausibleRange
from dco_cli.progress import log
from dco_cli.seeding import seeded
from dco_cli.spec import ModelSpec
from dco_cli.storage.manifests import RunManifest
from dco_cli.storage.tensors import load_tensors
from dco_cli.storage.workspace import Location, Workspace

WEIGHTS = "weights.safetensors"
LOG = "log.csv"
EXAMPLE_INPUT = "input.nc"
_SPARE_VALUES = 10_000_000  # a network may make some tensors that it does not keep


class Run:
    """A finished run's manifest and model."""

    def __init__(self, path: Path, device: str = "auto") -> None:
        self.path, self.name = path, path.resolve().name
        self.manifest = RunManifest.load(path)
        if self.manifest.best is None:
            raise DcoError(f"The run at {path} is not finished. Go on with `dco train --resume`.")
        self.best = self.manifest.best
        self.task = self.manifest.spec.task
        self.forecaster = _load_model(path, self.manifest.spec).to(choose_device(device)).eval()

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

    def plan(self, leads: Sequence[timedelta]) -> list[Pass]:
        """The rollout that reaches the ascending `leads`, or an error that says why none does."""
        return plan_rollout(self.task, leads, self.name)

    def points_on(self, grid: Grid) -> QueryPoints:
        """Every point of a grid, row by row."""
        if grid == self.task.grid and not self.task.downscaling:
            return self._state_points
        return self.forecaster.points(*grid.points())

    @cached_property
    def _state_points(self) -> QueryPoints:
        return self.forecaster.state_points()

    def input_times(self, initial_times: np.ndarray) -> np.ndarray:
        """The times of the states that forecasts from these need, in ascending order."""
        return np.union1d(initial_times - np.timedelta64(self.task.step, "s"), initial_times)

    def predict(
        self, fields: np.ndarray, initial_times: np.ndarray, points: QueryPoints, leads: Sequence[timedelta]
    ) -> np.ndarray:
        """Forecast the ascending `leads`: physical (initial time, lead, target, point).

        `fields` is (time, input channel, row, column) on the run's grid, at `input_times(initial_times)`. A state that
        leaves the plausible range is an error, wherever on the grid it does so.
        """
        times, schedule = self.input_times(initial_times), self.plan(leads)
        current = np.searchsorted(times, initial_times)
        previous = np.searchsorted(times, initial_times - np.timedelta64(self.task.step, "s"))
        lead_s = torch.tensor(
            [lead.total_seconds() for lead in leads], dtype=torch.float64, device=self.forecaster.device
        )
        is_rollout = any(forward_pass.start for forward_pass in schedule)
        parts = []
        with inference(self.forecaster.device):
            time_s = torch.from_numpy(times.astype(np.int64).astype(float))
            states = self.forecaster.state(
                torch.from_numpy(fields).to(self.forecaster.device), time_s.to(self.forecaster.device)
            )
            for block in blocks(
                len(initial_times), max(1, points_at_once(self.forecaster.device) // self.task.grid.size)
            ):
                initial = _one_member(states, current[block])
                batch = Batch(_one_member(states, previous[block]), initial, initial.time_s + lead_s)
                plausible = PlausibleRange(
                    self.manifest, self.name, initial_times[block], fields[current[block]], is_rollout
                )
                parts.append(self._roll_out(batch, points, schedule, plausible))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _roll_out(
        self, batch: Batch, points: QueryPoints, schedule: list[Pass], plausible: PlausibleRange
    ) -> np.ndarray:
        def check(forward_pass: Pass, state: torch.Tensor) -> None:
            plausible.require_within(state.cpu().numpy(), self.task.step * (forward_pass.end or 0))

        predictions = rollout(self.forecaster, batch, points, schedule, state_points=self._state_points, check=check)
        if not torch.isfinite(torch.stack(predictions.aminmax())).all():
            raise DcoError(f"The run {self.name} gave values that are not finite. Check the input, or train again.")
        return predictions[:, 0].cpu().numpy()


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
