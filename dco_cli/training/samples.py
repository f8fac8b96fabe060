"""The one crossing from stored arrays to training tensors."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import torch
from torch import Tensor

from dco_cli.data.dataset import DataSet
from dco_cli.data.splits import Split
from dco_cli.data.store import blocks
from dco_cli.data.truth import truth_positions
from dco_cli.data.windows import spread
from dco_cli.emd.cache import Records, ensure_cache
from dco_cli.models.forecaster import States


class Samples:
    """One period's windows, read from the feature cache as they are needed, so they need not fit in memory."""

    def __init__(
        self, data: DataSet, truth: DataSet | None, split: Split, lead: timedelta, imfs: int, most: int | None = None
    ) -> None:
        windows = data.windows(split, lead)
        self.windows = spread(windows, most or len(windows))
        self.grid = (truth or data).grid
        self._answers = truth_positions(data, truth, self.windows) if truth else self.windows[:, 2]
        self._seconds = data.times.astype(np.int64)
        self._inputs = len(data.manifest.changing_inputs)
        self._targets, self._answer_targets = (
            held.manifest.columns(data.manifest.targets) for held in (data, truth or data)
        )
        cache = ensure_cache(data, imfs)
        self._states = Records(cache / "states.npy")
        self._imfs = Records(cache / "imfs.npy") if imfs else None
        self._truth = Records(ensure_cache(truth, 0) / "states.npy") if truth else self._states

    def __len__(self) -> int:
        return len(self.windows)

    def batch(self, index: np.ndarray | slice, device: torch.device) -> tuple[States, Tensor]:
        """The inputs, and the true (batch, targets, points)."""
        pairs = self.windows[index, :2]
        fields = self._states.read(pairs)[:, :, : self._inputs]
        imfs = self._imfs.read(pairs) if self._imfs else fields[:, :, :, None][:, :, :, :0]
        truth = self._truth.read(self._answers[index])[:, self._answer_targets]
        tensors = [torch.from_numpy(array).to(device) for array in (fields, imfs, truth)]
        return States(tensors[0], tensors[1], self._seconds[pairs[:, 1]]), tensors[2].flatten(2)

    def current_targets(self, index: slice) -> np.ndarray:
        """The targets at time t, on the model's grid: the forecast of persistence."""
        return self._states.read(self.windows[index, 1])[:, self._targets]

    def shuffled(self, seed: int, step: int, size: int) -> np.ndarray:
        """A step's windows. They depend on nothing but the arguments, so a resumed run draws the same."""
        epochs, ranks = np.divmod(np.arange(step * size, (step + 1) * size), len(self))
        orders = {e: np.random.default_rng([seed, e]).permutation(len(self)) for e in set(epochs.tolist())}
        return np.array([orders[epoch][rank] for epoch, rank in zip(epochs, ranks, strict=True)])

    def whole_windows(self, most: int, size: int) -> Iterator[Tensor]:
        """Batches of (batch, 3, changing channels, rows, columns)."""
        chosen = spread(self.windows, most)
        return (torch.from_numpy(self._states.read(chosen[batch])) for batch in blocks(len(chosen), size))
