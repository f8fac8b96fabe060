"""The one crossing from stored arrays to training tensors."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dco_cli.data.dataset import DataSet
from dco_cli.data.splits import Split
from dco_cli.data.truth import truth_positions
from dco_cli.data.windows import find_windows, spread
from dco_cli.emd.cache import open_cache
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.models.task import States

_CARD_SHARE = 0.6  # of a card's free memory; the rest is for the model


class Batch(NamedTuple):
    fields: Tensor
    imfs: Tensor
    seconds: Tensor
    truth: Tensor  # (batch, targets, points)

    @property
    def states(self) -> States:
        return States(self.fields, self.imfs, self.seconds)


class Samples:
    """One period's windows, read from the feature cache as they are needed, so they need not fit in memory."""

    def __init__(
        self,
        data: DataSet,
        truth: DataSet | None,
        split: Split,
        leads: Sequence[timedelta],
        imfs: int,
        most: int | None = None,
    ) -> None:
        self.data, self.truth, self.grid = data, truth, (truth or data).grid
        self.seconds = data.times.astype(np.int64).astype(float)
        found = [data.windows(split, lead) for lead in leads]
        self.by_lead = [spread(windows, -(-most // len(leads))) if most else windows for windows in found]
        self.windows = np.concatenate(self.by_lead)
        truth_positions(data, truth or data, self.windows)
        # The same with time running backwards.
        period, step = data.period(split), data.manifest.step
        backwards = np.concatenate([find_windows(data.times[period], -step, -lead) for lead in leads]) + period.start
        self.reversed_windows = backwards[np.isin(data.times[backwards[:, 2]], (truth or data).times)]

        self._in_truth = np.searchsorted((truth or data).times, data.times)
        self._inputs, self._imf_count = len(data.manifest.changing_inputs), imfs
        self._targets, self._true_targets = (
            held.manifest.columns(data.manifest.targets) for held in (data, truth or data)
        )
        self._states, self._imfs = open_cache(data, imfs)
        self._truth = open_cache(truth, 0)[0] if truth else self._states
        self._on_card: list[Tensor] = []

    def __len__(self) -> int:
        return len(self.windows)

    def states(self, positions: np.ndarray) -> np.ndarray:
        """(*positions.shape, changing channels, rows, columns)"""
        return self._states.read(positions)

    def targets(self, positions: np.ndarray) -> np.ndarray:
        return self.states(positions)[..., self._targets, :, :]

    def true_targets(self, positions: np.ndarray) -> np.ndarray:
        """The same on the truth's grid."""
        return self._truth.read(self._in_truth[positions])[..., self._true_targets, :, :]

    def _read(self, inputs: np.ndarray, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        fields = self.states(inputs)[..., : self._inputs, :, :]
        imfs = self._imfs.read(inputs) if self._imf_count else fields[..., None, :, :]
        return fields, imfs[..., : self._imf_count, :, :], self.true_targets(answers)

    def keep_on(self, device: torch.device) -> bool:
        """Copy the training period to a card, if it fits there."""
        if self._on_card or device.type != "cuda":
            return bool(self._on_card)
        count, answers = self.windows.max() + 1, np.r_[self.windows[:, 2], self.reversed_windows[:, 2]]
        sample = self._read(answers[:1], answers[:1])
        needed_bytes = count * sum(array.nbytes for array in sample)
        if needed_bytes > _CARD_SHARE * torch.cuda.mem_get_info(device)[0]:
            return False
        count = max(count, self.reversed_windows.max(initial=0) + 1)
        held = [torch.from_numpy(array).new_empty(count, *array.shape[1:], device=device) for array in sample]
        for block in blocks(count, block_length(2 * self._inputs, self.grid)):
            positions = np.arange(count)[block]
            arrays = self._read(positions, np.where(np.isin(positions, answers), positions, answers[0]))
            for tensor, array in zip(held, arrays, strict=True):
                tensor[block] = torch.from_numpy(array)
        self._on_card = held
        return True

    def batch(self, windows: np.ndarray, device: torch.device) -> Batch:
        if self._on_card:
            at = _sent(windows, device)
            fields, imfs, truth = self._on_card[0][at[:, :2]], self._on_card[1][at[:, :2]], self._on_card[2][at[:, 2]]
        else:
            fields, imfs, truth = (_sent(array, device) for array in self._read(windows[:, :2], windows[:, 2]))
        return Batch(fields, imfs, _sent(self.seconds[windows], device), truth.flatten(2))


def _sent(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, so that nothing waits for the copy."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
