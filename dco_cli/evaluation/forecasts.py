"""What is scored: anything that gives forecasts for a block of cases, at the places of the truth."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import numpy as np

from dco_cli.data.forecast_files import ForecastFiles
from dco_cli.evaluation.cases import Cases
from dco_cli.evaluation.observations import Observations
from dco_cli.geometry.blocks import BLOCK_BYTES, blocks

ByLabel = dict[str, np.ndarray]  # each is (time, member, channel, point)


@dataclass
class Block:
    """Some cases, with their truth and their climatology. Each time's is read once, however many leads reach it."""

    cases: Cases
    truth: Observations
    climatology: Callable[[np.ndarray], np.ndarray] | None
    reads_initial_times: bool  # whether the truth is wanted at those too

    @cached_property
    def _times(self) -> np.ndarray:
        return np.union1d(self.cases.valid_times(), self.cases.initial_times[: None if self.reads_initial_times else 0])

    @cached_property
    def _observed(self) -> np.ndarray:
        return self.truth.read(self._times)

    @cached_property
    def _climate(self) -> np.ndarray:
        assert self.climatology
        return self.climatology(self._times)

    def observed(self, times: np.ndarray) -> np.ndarray:
        """(time, channel, point). It must not be changed."""
        return rows_of(self._observed, np.searchsorted(self._times, times))

    def climate(self, times: np.ndarray) -> np.ndarray:
        """The same, of the climatology."""
        return rows_of(self._climate, np.searchsorted(self._times, times))

    def rows(self, lead: timedelta) -> np.ndarray:
        """Where the initial times that are scored at a lead lie among them all."""
        return np.flatnonzero(self.cases.is_scored[self.cases.leads.index(lead)])


def rows_of(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Some ascending rows. Those in a run, as most are, take no copy."""
    return values[rows[0] : rows[-1] + 1] if rows[-1] - rows[0] < len(rows) else values[rows]


class Forecasts(ABC):
    """One model, or several that are worked out together.

    Attributes:
        label: That of the model, if it is a run or a file. All other labels are baselines, which limit no one's cases.
        members: The most that any of them has.
        values_held: For each initial time, channel and point: how many it keeps in memory at once.
        uses_torch: Whether it runs on PyTorch's own threads.
        reads_initial_truth: Whether it needs the truth at the initial times.
    """

    label: str | None = None
    members: int = 1
    values_held: int = 1
    uses_torch: bool = False
    reads_initial_truth: bool = False

    @abstractmethod
    def __call__(self, block: Block) -> Iterator[ByLabel]:
        """For each of the block's leads in turn, the forecasts from its scored initial times, if it has any."""


class FileForecasts(Forecasts):
    """Those that files hold."""

    def __init__(self, files: ForecastFiles, label: str, leads: Sequence[timedelta], truth: Observations) -> None:
        self.label, self._files, self._leads = label, files, leads
        self.members = len(files.members(truth.names))
        for name in truth.names:
            files.require_own_periods(name, truth.places)
        # Leads often share a compressed chunk, so as many as fit are read together.
        lead_bytes = 4 * self.members * len(truth.channels) * truth.places.size
        self._leads_at_once = int(np.clip(2 * BLOCK_BYTES // lead_bytes, 1, len(leads)))
        self.values_held = self._leads_at_once * self.members

    def __call__(self, block: Block) -> Iterator[ByLabel]:
        cases, truth = block.cases, block.truth
        for group in blocks(len(cases.leads), self._leads_at_once):
            own = [lead for lead in cases.leads[group] if lead in self._leads]
            values = self._files.read(truth.channels, cases.initial_times, own, truth.places) if own else np.empty(0)
            for lead in cases.leads[group]:
                yield {str(self.label): rows_of(values[own.index(lead)], block.rows(lead))} if lead in own else {}
