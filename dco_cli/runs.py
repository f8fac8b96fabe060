"""A finished run, loaded to make forecasts."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from dco_cli.data.store import blocks
from dco_cli.devices import choose_device
from dco_cli.emd.decompose import state_imfs
from dco_cli.errors import DcoError
from dco_cli.manifests import RunManifest
from dco_cli.models.forecaster import Forecaster, States, Task
from dco_cli.models.queries import Queries
from dco_cli.workspace import Location, Workspace

WEIGHTS = "weights.safetensors"
LOG = "log.csv"
EXAMPLE_INPUT = "input.nc"
_QUERIES_AT_ONCE = 8192
_QUERIES_KEPT = 300_000


class Places:
    """Query points in chunks. Few are worked out once; many are worked out anew on each pass."""

    def __init__(self, model: Forecaster, lat_deg: np.ndarray, lon_deg: np.ndarray) -> None:
        self._model, self._lat_deg, self._lon_deg, self.count = model, lat_deg, lon_deg, len(lat_deg)
        self._kept = list(self._chunks()) if self.count <= _QUERIES_KEPT else None

    def _chunks(self) -> Iterator[tuple[slice, Queries]]:
        for chunk in blocks(self.count, _QUERIES_AT_ONCE):
            yield chunk, self._model.queries(self._lat_deg[chunk], self._lon_deg[chunk])

    def chunks(self) -> Iterable[tuple[slice, Queries]]:
        return self._kept or self._chunks()


@torch.no_grad()
def answer(model: Forecaster, states: States, places: Places) -> np.ndarray:
    """Physical (batch, targets, places), in float32 throughout."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if states.fields.is_cuda else nullcontext():
        encoded = model.encode(states)
    out = np.empty((len(states.seconds), len(model.task.targets), places.count), np.float32)
    for chunk, queries in places.chunks():
        out[:, :, chunk] = model.decode(encoded, queries).cpu().numpy()
    return out


class Run:
    def __init__(self, path: Path, device: str = "auto") -> None:
        self.path, self.name = path, path.resolve().name
        self.manifest = RunManifest.load(path)
        if self.manifest.best is None:
            raise DcoError(f"The run at {path} is not finished. Go on with `dco train --resume`.")
        self.best = self.manifest.best
        with torch.random.fork_rng([]):
            self.model = Forecaster(self.manifest.config.model, Task.of(self.manifest))
        try:
            self.model.load_state_dict(load_file(path / WEIGHTS))
        except (OSError, SafetensorError, RuntimeError):
            raise DcoError(f"{path / WEIGHTS} is missing, damaged or not this run's. Copy the run again.") from None
        self.model.to(choose_device(device)).eval()

    @classmethod
    def find(cls, name: Location | None = None, workdir: Location | None = None, device: str = "auto") -> Self:
        return cls(Workspace(workdir).runs.find(name), device)

    def predict(self, times: np.ndarray, fields: np.ndarray, pairs: np.ndarray, places: Places) -> np.ndarray:
        """Physical (pairs, targets, places).

        `fields` is (times, changing inputs, rows, columns) on the run's grid. Each of `pairs` holds the
        positions in it of a previous and a current state.
        """
        manifest, device = self.manifest, self.model.mean.device
        used, pairs = np.unique(pairs, return_inverse=True)
        pairs, fields, seconds = pairs.reshape(-1, 2), fields[used], times[used].astype(np.int64)
        moments = [manifest.data.moments[name] for name in manifest.data.changing_inputs]
        imfs = state_imfs(fields, moments, manifest.config.model.imfs, manifest.sifts)
        answers = []
        for batch in blocks(len(pairs), max(1, 16384 // manifest.data.grid.size)):
            tensors = (torch.from_numpy(array[pairs[batch]]).to(device) for array in (fields, imfs))
            answers.append(answer(self.model, States(next(tensors), next(tensors), seconds[pairs[batch, 1]]), places))
        out = np.concatenate(answers)
        if not np.isfinite(out).all():
            raise DcoError(f"The run {self.name} gave values that are not finite. Check the input, or train again.")
        return out
