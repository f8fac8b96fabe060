"""What is predicted from what."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from dco_cli.geometry.grid import Grid
from dco_cli.spec import ChannelSpec, ModelSpec
from dco_cli.storage.manifests import RunManifest


@dataclass(frozen=True)
class Task:
    grid: Grid
    changing: tuple[str, ...]
    static: tuple[str, ...]
    targets: tuple[str, ...]
    leads_s: tuple[float, ...]
    spec: ModelSpec
    truth_grid: Grid | None = None
    truth_static: tuple[str, ...] = ()

    @classmethod
    def of(cls, run: RunManifest) -> "Task":
        data, truth = run.data, run.truth
        return cls(
            data.grid,
            tuple(data.changing_inputs),
            tuple(data.static_inputs),
            tuple(data.targets),
            tuple(lead.total_seconds() for lead in run.leads),
            run.spec,
            truth.grid if truth else None,
            tuple(name for name in truth.static_inputs if name != "lat2d") if truth else (),
        )

    @property
    def target_specs(self) -> list[ChannelSpec]:
        return [self.spec.channel(name) for name in self.targets]


class States(NamedTuple):
    fields: Tensor  # (batch, 2, channels, rows, columns), physical: u_{t-1} and then u_t
    imfs: Tensor  # (batch, 2, channels, imfs, rows, columns), of the standardised fields
    seconds: Tensor  # (batch, 3), float64 since 1970: the times of both states, and of the forecast
