"""A finished run, loaded to make forecasts."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn
from torch.utils.hooks import RemovableHandle

from dco_cli.devices import choose_device, points_at_once
from dco_cli.emd.decompose import state_imfs
from dco_cli.errors import DcoError
from dco_cli.geometry.blocks import blocks
from dco_cli.geometry.grid import Grid
from dco_cli.models.forecaster import Encoded, Forecaster
from dco_cli.models.poles import PolarWinds
from dco_cli.models.queries import Queries
from dco_cli.models.task import States, Task
from dco_cli.plausibility import PlausibleRange
from dco_cli.seeding import seeded
from dco_cli.stepping import route
from dco_cli.storage.manifests import RunManifest
from dco_cli.storage.workspace import Location, Workspace

WEIGHTS = "weights.safetensors"
LOG = "log.csv"
EXAMPLE_INPUT = "input.nc"
_QUERIES_KEPT = 300_000
_SPARE_PARAMETERS = 10_000_000  # a network may make some that it does not keep


class _Chunk(NamedTuple):
    span: slice  # among all the points
    queries: Queries  # those points, and after them any that `polar_winds` needs
    polar_winds: PolarWinds | None


class Places:
    """Query points in chunks. Few are worked out once; many are worked out anew on each pass."""

    def __init__(
        self,
        model: Forecaster,
        lat_deg: np.ndarray,
        lon_deg: np.ndarray,
        elevation_m: np.ndarray | None = None,
        with_offsets: bool = True,
    ) -> None:
        self._model, self.count, self._with_offsets = model, len(lat_deg), with_offsets
        self._lat_deg, self._lon_deg, self._elevation_m = lat_deg, lon_deg, elevation_m
        self._kept = list(self._chunks()) if self.count <= _QUERIES_KEPT else None

    def _chunks(self) -> Iterator[_Chunk]:
        return map(self._chunk, blocks(self.count, points_at_once(self._model.device)))

    def _chunk(self, span: slice) -> _Chunk:
        model, lat_deg, lon_deg = self._model, self._lat_deg[span], self._lon_deg[span]
        elevation_m = None if self._elevation_m is None else self._elevation_m[span]
        polar_winds = PolarWinds.among(model.task.grid, model.task.target_specs, lat_deg, lon_deg, model.device)
        if polar_winds:
            lat_deg, lon_deg = np.append(lat_deg, polar_winds.lat_deg), np.append(lon_deg, polar_winds.lon_deg)
            if elevation_m is not None:
                elevation_m = np.append(elevation_m, np.full(len(polar_winds.lat_deg), np.nan))
        queries = model.queries(lat_deg, lon_deg, elevation_m)
        if not self._with_offsets:
            queries = queries._replace(offsets=0 * queries.offsets)
        return _Chunk(span, queries, polar_winds)

    def chunks(self) -> Iterable[_Chunk]:
        return self._kept or self._chunks()


@torch.no_grad()
def encode(model: Forecaster, states: States) -> Encoded:
    """In float32 throughout."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if states.fields.is_cuda else nullcontext():
        return model.encode(states)


@torch.no_grad()
def decode(model: Forecaster, encoded: Encoded, places: Places) -> np.ndarray:
    """Physical (batch, targets, places)."""
    out = np.empty((len(encoded.seconds), len(model.task.targets), places.count), np.float32)
    for chunk in places.chunks():
        values = model.decode(encoded, chunk.queries)
        if chunk.polar_winds:
            values = chunk.polar_winds.put_into(values, encoded.base)
        out[:, :, chunk.span] = values.cpu().numpy()
    return out


def _no_more_parameters_than(count: int) -> RemovableHandle:
    """Stops this thread from filling the memory with a network that a manifest only claims."""
    thread = threading.get_ident()

    def tally(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal count
        if threading.get_ident() == thread and (count := count - parameter.numel()) < 0:
            raise RuntimeError("too many parameters")

    return nn.modules.module.register_module_parameter_registration_hook(tally)


class Run:
    def __init__(self, path: Path, device: str = "auto") -> None:
        self.path, self.name = path, path.resolve().name
        self.manifest = RunManifest.load(path)
        if self.manifest.best is None:
            raise DcoError(f"The run at {path} is not finished. Go on with `dco train --resume`.")
        self.best = self.manifest.best
        try:
            weights = load_file(path / WEIGHTS)
            most = 2 * sum(held.numel() for held in weights.values()) + _SPARE_PARAMETERS
            with seeded(0), _no_more_parameters_than(most):
                self.model = Forecaster(self.manifest.config.model, Task.of(self.manifest))
            self.model.load_state_dict(weights)
        except (OSError, SafetensorError, RuntimeError):
            raise DcoError(f"{path / WEIGHTS} is missing, damaged or not this run's. Copy the run again.") from None
        self.model.to(choose_device(device)).eval()

    @classmethod
    def find(cls, name: Location | None = None, workdir: Location | None = None, device: str = "auto") -> Self:
        return cls(Workspace(workdir).runs.find(name), device)

    def route(self, leads: Sequence[timedelta]) -> dict[timedelta, timedelta]:
        return route(self.manifest, self.name, leads)

    def predict(
        self, times: np.ndarray, fields: np.ndarray, pairs: np.ndarray, places: Places, leads: Sequence[timedelta]
    ) -> Iterator[np.ndarray]:
        """For each of the ascending `leads`, physical (pairs, targets, places).

        `fields` is (times, changing inputs, rows, columns) on the run's grid. Each of `pairs` holds the
        positions in it of a previous and a current state. A state that leaves the plausible range is an error, wherever
        on the grid it does so.
        """
        data, starts = self.manifest.data, self.route(leads)
        used, pairs = np.unique(pairs, return_inverse=True)
        pairs, fields = pairs.reshape(-1, 2), fields[used]
        now = times[used[pairs[:, 1]]].astype(np.int64)[:, None]
        plausible = PlausibleRange(self.manifest, self.name, times[used[pairs[:, 1]]], fields[pairs[:, 1]])
        imfs, zero = self._imfs(fields), timedelta(0)
        known = {at: (fields[held], imfs[held]) for at, held in zip((-data.step, zero), pairs.T, strict=True)}
        last_use = {at: time for time, start in starts.items() for at in (start - data.step, start)}
        for time, start in starts.items():
            inputs = [np.stack(both, 1) for both in zip(known[start - data.step], known[start], strict=True)]
            seconds = now + [at.total_seconds() for at in (start - data.step, start, time)]
            asked = [places] * (time in leads and places is not self._own_places) + [self._own_places]
            answers = self._answers([*inputs, seconds], asked)
            plausible.require_within(answers[-1], time)
            if not np.isfinite(answers[0]).all():
                raise DcoError(f"The run {self.name} gave values that are not finite. Check the input, or train again.")
            if time in last_use:
                state = answers[-1][:, [data.targets.index(name) for name in data.changing_inputs]]
                state = state.reshape(len(pairs), *fields.shape[1:])
                known[time] = state, self._imfs(state)
            known = {at: held for at, held in known.items() if last_use.get(at, zero) > time}
            if time in leads:
                yield answers[0]

    def places_on(self, grid: Grid) -> Places:
        is_own = grid == self.manifest.data.grid and self.model.ground is None
        return self._own_places if is_own else Places(self.model, *grid.points())

    @cached_property
    def _own_places(self) -> Places:
        """A state that is stepped from must be like the data, and not like a finer truth."""
        return Places(self.model, *self.manifest.data.grid.points(), with_offsets=False)

    def _imfs(self, fields: np.ndarray) -> np.ndarray:
        moments = [self.manifest.data.moments[name] for name in self.manifest.data.changing_inputs]
        return state_imfs(fields, moments, self.manifest.config.model.imfs, self.manifest.sifts)

    def _answers(self, states: list[np.ndarray], asked: list[Places]) -> list[np.ndarray]:
        device, parts = self.model.device, []
        for batch in blocks(len(states[0]), max(1, points_at_once(device) // self.manifest.data.grid.size)):
            encoded = encode(self.model, States(*(torch.from_numpy(array[batch]).to(device) for array in states)))
            parts.append([decode(self.model, encoded, places) for places in asked])
        return [np.concatenate(held) for held in zip(*parts, strict=True)]
