"""What a run is to forecast: `--lead`, `--rollout` and `--ensemble`, as they are asked for and as they fit the data."""

import math
from datetime import timedelta
from typing import NamedTuple, Self

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.data.windows import find_windows
from dco_cli.errors import DcoError
from dco_cli.sizes import MAX_LEADS
from dco_cli.spec import ModelSpec
from dco_cli.times import Duration, Leads, format_duration, format_leads, format_span, parse_duration, parse_leads

# On finer data, a rollout of this many such steps or more takes them: shorter ones cost more, and add up more error.
_USUAL_STEP, _LEAST_USUAL_STEPS = timedelta(hours=6), 8
_MINUTE = timedelta(minutes=1)


class Goal(NamedTuple):
    """What a run on some data is to forecast. `Task` explains the names."""

    step: timedelta
    leads: list[timedelta]
    targets: list[str]
    main_targets: list[str]
    rollout: timedelta | None
    is_ensemble: bool


class Request(NamedTuple):
    """What the user asked for. None is no choice."""

    leads: list[timedelta] | None = None
    rollout: timedelta | None = None
    is_ensemble: bool = False

    @classmethod
    def parse(cls, lead: Leads | None, rollout: Duration | None, ensemble: bool) -> Self:
        """From the arguments of `train`."""
        leads = None if lead is None else parse_leads(lead)
        return cls(leads, None if rollout is None else parse_duration(rollout), ensemble)

    def goal_on(self, data: DataSet) -> Goal:
        """The goal, or an error if the training period cannot hold the rollout."""
        manifest = data.manifest
        if self.rollout is None:
            leads = self.leads or [manifest.step]
            return Goal(manifest.step, leads, manifest.targets, manifest.targets, None, self.is_ensemble)

        step = self._rollout_step(data, self.rollout)
        steps = math.ceil(self.rollout / step)
        _require_stretch(data, step, steps)
        targets = list(dict.fromkeys(manifest.targets + manifest.changing_inputs))
        return Goal(step, [step], targets, manifest.targets, steps * step, self.is_ensemble)

    def _rollout_step(self, data: DataSet, rollout: timedelta) -> timedelta:
        """The length of one pass, which reaches each lead that was asked for."""
        data_step = data.manifest.step
        if not self.leads:
            is_long = rollout >= _LEAST_USUAL_STEPS * _USUAL_STEP
            return _USUAL_STEP if is_long and not _USUAL_STEP % data_step else data_step
        if self.leads[-1] > rollout:
            raise DcoError(
                f"--rollout {format_duration(rollout)} is shorter than --lead {format_duration(self.leads[-1])}. "
                "The rollout is the longest lead time that matters, and the lead is the length of each of its passes."
            )
        for lead in self.leads:
            data.windows("train", lead)  # which says why a lead does not fit
        return _common_step(self.leads)

    def differences(self, spec: ModelSpec) -> list[str]:
        """In words, what a stored run has in place of what is asked for here."""
        task, found = spec.task, []
        if self.leads and ([_common_step(self.leads)] if task.rollout else self.leads) != task.leads:
            found.append(f"a lead of {format_leads(task.leads)}")
        if self.rollout and math.ceil(self.rollout / task.step) * task.step != task.rollout:
            found.append(f"--rollout {format_duration(task.rollout)}" if task.rollout else "no --rollout")
        if self.is_ensemble and not spec.is_ensemble:
            found.append("no --ensemble")
        return found


def _common_step(leads: list[timedelta]) -> timedelta:
    return math.gcd(*(lead // _MINUTE for lead in leads)) * _MINUTE


def _require_stretch(data: DataSet, step: timedelta, steps: int) -> None:
    """Refuse a rollout of more steps than the training period has in a row."""
    period, asked = data.period("train"), format_duration(steps * step)
    windows = find_windows(data.times, step, step, period)
    steps_behind = np.zeros(len(data.times), int)
    for current, target in zip(windows.current.tolist(), windows.targets.tolist(), strict=True):
        steps_behind[target] = steps_behind[current] + 1
    if steps > (most := int(steps_behind.max())):
        shorter = (
            f"Give --rollout {format_duration(min(most, MAX_LEADS) * step)} or less, or prepare" if most else "Prepare"
        )
        raise DcoError(
            f"A rollout of {asked} takes {steps + 2} states in a row, {format_duration(step)} apart, and the training "
            f"period ({format_span(data.times[period])}) has no such stretch. {shorter} a longer period."
        )
    if steps > MAX_LEADS:
        raise DcoError(
            f"A rollout of {asked} has {steps} passes, past the limit of {MAX_LEADS}. Give a shorter --rollout, or "
            "longer passes with --lead. A run can forecast further than it was trained."
        )
