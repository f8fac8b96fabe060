"""The one crossing from stored arrays to a `Batch`."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import psutil
import torch
from torch import Tensor

from dco_cli.config import ImfsAlong
from dco_cli.data.dataset import DataSet
from dco_cli.data.splits import Split
from dco_cli.data.truth import TruthSource
from dco_cli.data.windows import Windows, find_windows, spread
from dco_cli.emd.cache import CachedImfs
from dco_cli.evaluation.sums import area_weights
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.geometry.masks import filled
from dco_cli.models.batch import Batch, State, Targets

_GPU_SHARE = 0.6  # of a GPU's free memory; the rest is for the model
_KEPT_BYTES = 500e6  # past which the system's page cache serves as well
_COMPRESSED_SHARE = 0.4  # of the memory, for a data set that is slow to read at random


class _Tensors(NamedTuple):
    """Each starts with the axes of the positions that it was read at."""

    fields: Tensor
    imfs: Tensor
    targets: Tensor  # on the truth's grid
    state_targets: Tensor  # on the data's grid, or none of them


class _Fields:
    """Some channels of a data set, over a span of its times. A small span is kept in memory."""

    def __init__(self, data: DataSet, names: list[str], span: slice) -> None:
        self._data, self._names, self._span = data, names, span
        most_bytes = _COMPRESSED_SHARE * psutil.virtual_memory().total if data.is_compressed else _KEPT_BYTES
        is_small = 4 * (span.stop - span.start) * len(names) * data.grid.size <= most_bytes
        self._kept = data.read(names, span) if is_small else None

    def read(self, positions: np.ndarray) -> np.ndarray:
        """(*positions.shape, channel, row, column)"""
        if self._kept is not None and ((self._span.start <= positions) & (positions < self._span.stop)).all():
            return self._kept[positions - self._span.start]
        values = self._data.read(self._names, positions.ravel())
        return values.reshape(*positions.shape, *values.shape[1:])


class Samples:
    """One period's windows, read as they are needed, so they need not fit in memory."""

    def __init__(
        self,
        data: DataSet,
        truth: DataSet | None,
        split: Split,
        leads: Sequence[timedelta],
        imfs: int,
        most: int | None = None,
        main_targets: list[str] | None = None,
        imf_channels: list[str] | None = None,
        imfs_along: ImfsAlong = "flattened",
    ) -> None:
        """The targets come from `truth`, or else from `data` itself. `most` thins the windows of all leads together.

        `main_targets` are for a run that learns from rollouts. A truth gives those alone, and a batch then has all
        targets on the data's own grid too. `imf_channels` are by default all the inputs.
        """
        self.data, self.truth, self.split = data, truth or data, split
        self.truth_targets = (truth and main_targets) or data.manifest.targets
        self._has_state_targets = bool(truth and main_targets)
        self.time_s = data.times.astype(np.int64).astype(float)

        self.windows_by_lead = [data.windows(split, lead) for lead in leads]
        if most:
            self.windows_by_lead = [spread(windows, -(-most // len(leads))) for windows in self.windows_by_lead]
        self.windows = Windows.concatenate(self.windows_by_lead)
        TruthSource.of(self.truth).require_fit(data.seen_as(data.manifest.step, self.truth_targets), self.windows)
        step, period = data.manifest.step, data.period(split)
        backwards = Windows.concatenate(find_windows(data.times, -step, -lead, period) for lead in leads)
        self.reversed_windows = backwards[np.isin(data.times[backwards.targets], self.truth.times)]

        self._input_count = len(data.manifest.changing_inputs)
        self._target_columns = data.manifest.columns(data.manifest.targets)
        self._truth_positions = np.searchsorted(self.truth.times, data.times)
        self._imfs = CachedImfs(data, imfs, imf_channels or data.manifest.changing_inputs, imfs_along) if imfs else None
        self._states = _Fields(data, data.manifest.changing_names, period)
        self._truth_states = None
        if truth:
            first, last = np.searchsorted(truth.times, data.times[period][[0, -1]]).tolist()
            self._truth_states = _Fields(truth, self.truth_targets, slice(first, min(last + 1, len(truth.times))))
        grids = self.truth.grid, data.grid
        self._weights = [torch.tensor(area_weights(grid), dtype=torch.float32) for grid in grids]
        self._on_gpu: _Tensors | None = None

    def __len__(self) -> int:
        return len(self.windows)

    def states(self, positions: np.ndarray) -> np.ndarray:
        """Every changing channel at these positions in time: (*positions.shape, channel, row, column).

        Masked points are filled.
        """
        return filled(self._states.read(positions), self.data.manifest.masks_of(self.data.manifest.changing_names))

    def coarse_targets(self, positions: np.ndarray) -> np.ndarray:
        """The target channels alone, on the data's grid."""
        return self.states(positions)[..., self._target_columns, :, :]

    def state_targets(self, positions: np.ndarray) -> np.ndarray:
        """The same, with NaN where they are masked."""
        return self._states.read(positions)[..., self._target_columns, :, :]

    def true_targets(self, positions: np.ndarray) -> np.ndarray:
        """The `truth_targets`, on the truth's grid, with NaN where they are missing."""
        if self._truth_states is None:
            return self.state_targets(positions)
        return self._truth_states.read(self._truth_positions[positions])

    def _read(self, input_positions: np.ndarray, target_positions: np.ndarray) -> _Tensors:
        fields = self.states(input_positions)[..., : self._input_count, :, :]
        if self._imfs:
            imfs = self._imfs.read(input_positions)
        else:
            imfs = np.empty((*fields.shape[:-2], 0, *fields.shape[-2:]), np.float16)
        coarse = np.empty((len(target_positions), 0, *self.data.grid.shape), np.float32)
        if self._has_state_targets:
            coarse = self.state_targets(target_positions)
        return _Tensors(*map(torch.from_numpy, (fields, imfs, self.true_targets(target_positions), coarse)))

    def keep_on(self, device: torch.device) -> bool:
        """Copy the whole period to a GPU, if it fits there. Returns whether it is there."""
        if self._on_gpu or device.type != "cuda":
            return bool(self._on_gpu)
        both_ways = Windows.concatenate([self.windows, self.reversed_windows])
        count, targets = both_ways.positions.max() + 1, both_ways.targets
        one_time = self._read(targets[:1], targets[:1])
        if count * sum(tensor.nbytes for tensor in one_time) > _GPU_SHARE * torch.cuda.mem_get_info(device)[0]:
            return False
        kept = _Tensors(*(tensor.new_empty(count, *tensor.shape[1:], device=device) for tensor in one_time))
        for block in blocks(count, block_length(2 * self._input_count, self.truth.grid)):
            positions = np.arange(count)[block]
            # The truth may lack a time that is no window's target. Any other stands in for it.
            read = self._read(positions, np.where(np.isin(positions, targets), positions, targets[0]))
            for whole, part in zip(kept, read, strict=True):
                whole[block] = part
        self._on_gpu, self._weights = kept, [weights.to(device) for weights in self._weights]
        return True

    def batch(self, windows: Windows, device: torch.device, passes: np.ndarray | None = None) -> Batch:
        """These windows on `device`, each with one member and one lead. In a rollout, `passes` lie behind each."""
        if self._on_gpu:
            at_inputs, at_targets = (_sent(torch.tensor(at), device) for at in (windows.inputs, windows.targets))
            fields, imfs = self._on_gpu.fields[at_inputs], self._on_gpu.imfs[at_inputs]
            targets, coarse = self._on_gpu.targets[at_targets], self._on_gpu.state_targets[at_targets]
        else:
            read = self._read(windows.inputs, windows.targets)
            fields, imfs, targets, coarse = (_sent(tensor, device) for tensor in read)
        truth_weights, data_weights = (_sent(weights, device) for weights in self._weights)
        step_s = self.data.manifest.step.total_seconds()
        time_s = _sent(torch.from_numpy(self.time_s[windows.positions]), device)
        # Splitting the axis of the two states leaves one of length 1, which is that of the members.
        previous_time_s, current_time_s, valid_time_s = time_s.split(1, 1)
        previous_fields, current_fields = fields.split(1, 1)
        previous_imfs, current_imfs = imfs.split(1, 1)
        return Batch(
            previous=State(previous_fields, previous_imfs, previous_time_s),
            current=State(current_fields, current_imfs, current_time_s),
            valid_time_s=valid_time_s,
            targets=Targets(targets.flatten(2)[:, None], truth_weights),
            elapsed_s=None if passes is None else _sent(torch.from_numpy(passes * step_s), device),
            state_targets=Targets(coarse.flatten(2)[:, None], data_weights) if coarse.shape[1] else None,
        )


def _sent(tensor: Tensor, device: torch.device) -> Tensor:
    """To a GPU it goes from pinned memory, so that nothing waits for the copy."""
    if device.type == "cuda" and not tensor.is_cuda and tensor.numel():
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
