"""Which forward passes a rollout takes to reach the leads that are asked for.

Times here count the data's steps from the initial time, so the two input states are at -1 and 0.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from dco_cli.errors import DcoError, listing
from dco_cli.sizes import MAX_STEPS_AHEAD
from dco_cli.spec import Task
from dco_cli.times import format_duration, format_leads


class Pass(NamedTuple):
    """One forward pass of a rollout."""

    start: int  # it reads the states at `start - 1` and at `start`
    end: int | None  # the time that it forecasts; None where that differs from sample to sample
    lead_index: int | None  # where its forecast goes among the batch's leads; None if it is only stepped from


# Straight from the input states to each sample's own valid time.
DIRECT = (Pass(start=0, end=None, lead_index=0),)


def plan_rollout(task: Task, leads: Sequence[timedelta], run_name: str) -> list[Pass]:
    """The fewest passes that reach the ascending `leads`, or an error that says why the run cannot reach one."""
    if untrained := [lead for lead in leads if lead not in task.leads]:
        refusal = f"The run {run_name} forecasts {format_leads(task.leads)} ahead, not {format_duration(untrained[0])}"
        starts = _reachable(task, leads, refusal)
    else:
        starts = {lead // task.step: 0 for lead in leads}

    lead_indexes = {lead // task.step: index for index, lead in enumerate(leads)}
    needed = set(lead_indexes)
    for end in reversed(starts):
        if end in needed:
            needed |= {starts[end] - 1, starts[end]}
    return [Pass(start, end, lead_indexes.get(end)) for end, start in starts.items() if end in needed]


def _reachable(task: Task, leads: Sequence[timedelta], refusal: str) -> dict[int, int]:
    """For each time up to the last lead that a rollout can reach, the start that gets there in the fewest passes."""
    if forcings := task.names("forcing"):
        raise DcoError(
            f"{refusal}, and cannot be rolled out, as it does not predict {listing(forcings, 6)}. "
            "Train one for that lead, or on a data set whose --targets are all of its changing inputs."
        )
    if max(leads) > MAX_STEPS_AHEAD * task.step:
        raise DcoError(f"A lead of {format_duration(max(leads))} is past the limit of {MAX_STEPS_AHEAD} steps.")

    passes_to, starts = {-1: 0, 0: 0}, {}
    for end in range(1, max(leads) // task.step + 1):
        candidates = (end - lead // task.step for lead in task.leads)
        possible = [start for start in candidates if start in passes_to and start - 1 in passes_to]
        if possible:
            passes, starts[end] = min((max(passes_to[start - 1], passes_to[start]), start) for start in possible)
            passes_to[end] = passes + 1

    step = format_duration(task.step)
    for lead in leads:
        if lead % task.step:
            cause = f"its states come every {step}"
        elif lead // task.step not in starts:
            cause = f"each pass needs two states {step} apart. Train one whose leads include that step"
        else:
            continue
        raise DcoError(f"{refusal}, and cannot be rolled out to {format_duration(lead)}, as {cause}.")
    return starts
