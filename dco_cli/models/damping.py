"""Fading a deterministic rollout's anomalies as they stop being predictable.

A network learns how far to trust itself from weather that it has partly memorised, and so trusts itself too far. Three
shares, which grow with the lead and are fitted on validation data, take that back:

1. of the eddies, which are the anomaly less its zonal mean;
2. of the drift of the zonal mean from the initial state's;
3. of the zonal mean that is then left.

Those damp only what is written. The rollout goes on from the network's own states, as far as it was trained to. Past
that, the states are relaxed towards the climatology, or their errors would grow without bound.
"""

import torch
from torch import Tensor, nn

from dco_cli.models.diurnal import SEASON_TERMS, season_terms
from dco_cli.seasons import year_angle
from dco_cli.spec import Task

SHARES = 3
_DAYS = 366


def part_weights(odds: Tensor, exponents: Tensor, progress: Tensor) -> Tensor:
    """(..., part): the factors on the `Damping.parts` that give the correction.

    Each of the (..., share) has these `odds` at the rollout's end, and they go as a power of the `progress` to there.
    """
    kept_eddies, kept_drift, kept_zonal = (1 / (1 + odds * progress**exponents)).unbind(-1)
    return torch.stack([kept_eddies - 1, kept_zonal * kept_drift - 1, kept_zonal * (1 - kept_drift)], -1)


class Damping(nn.Module):
    """Its buffers are set by `training/damping.py`. Until then it changes nothing."""

    seasons: Tensor  # (term, target, row, column): the climatology, less any diurnal cycle
    is_known_day: Tensor  # for each day of the year, whether the climatology holds then
    # Each is (target, share).
    odds: Tensor
    exponents: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        self._rollout_s, targets = task.learned_leads[-1].total_seconds(), len(task.targets)
        self._relaxed_share = task.step / (task.learned_leads[-1] + task.step)
        self.register_buffer("seasons", torch.zeros(SEASON_TERMS, targets, *task.grid.shape))
        self.register_buffer("is_known_day", torch.zeros(_DAYS))
        self.register_buffer("odds", torch.zeros(targets, SHARES))
        self.register_buffer("exponents", torch.ones(targets, SHARES))

    def anomaly(self, fields: Tensor, time_s: Tensor) -> Tensor:
        """Of (sample, target, row, column), whose diurnal cycle is taken off already. It is zero for a NaN."""
        return (fields - torch.tensordot(season_terms(time_s), self.seasons, 1)).nan_to_num()

    @staticmethod
    def parts(anomaly: Tensor, initial_anomaly: Tensor) -> list[Tensor]:
        """The eddies, the zonal mean, and the initial state's zonal mean."""
        zonal_mean = anomaly.mean(-1, keepdim=True)
        return [anomaly - zonal_mean, zonal_mean, initial_anomaly.mean(-1, keepdim=True)]

    def forward(self, anomaly: Tensor, initial_anomaly: Tensor, initial_time_s: Tensor, lead_s: float) -> Tensor:
        """What to add to a forecast with this anomaly. It is nothing from a season that the training period lacks."""
        weights = part_weights(self.odds, self.exponents, self.odds.new_tensor(lead_s / self._rollout_s))
        weights = weights * self._knows_season(initial_time_s)[:, None, None]
        eddies, zonal_mean, initial = self.parts(anomaly, initial_anomaly)
        on_eddies, on_zonal_mean, on_initial = weights[..., None, None].unbind(2)
        return torch.addcmul(on_zonal_mean * zonal_mean + on_initial * initial, on_eddies, eddies)

    def relaxation(self, anomaly: Tensor, initial_time_s: Tensor) -> Tensor:
        """What to add to a state at each pass, so that its anomaly fades over about the rollout's length."""
        return -self._relaxed_share * self._knows_season(initial_time_s)[:, None, None, None] * anomaly

    def _knows_season(self, time_s: Tensor) -> Tensor:
        return self.is_known_day[(year_angle(time_s) / (2 * torch.pi) * (_DAYS - 1)).long()]
