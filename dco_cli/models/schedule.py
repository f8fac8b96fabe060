"""Which forward passes a rollout takes to reach the leads that are asked for.

Times here count the run's steps from the initial time, so the two input states are at -1 and 0.
"""

from bisect import bisect_left, bisect_right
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


class Plan(NamedTuple):
    """How to forecast some leads."""

    passes: list[Pass]  # their `lead_index` counts the `computed` leads
    # Those that are asked for and that a pass reaches, and for any other the two that it is interpolated between.
    # Zero is the input itself, and takes no pass.
    computed: list[timedelta]


def plan_rollout(task: Task, leads: Sequence[timedelta], run_name: str) -> Plan:
    """The fewest passes that give the ascending `leads`, or an error that says why the run cannot reach the last."""
    starts = {lead // task.step: 0 for lead in task.leads}
    if leads[-1] > task.leads[0] and not set(leads) <= set(task.leads):
        starts = _reachable(task, leads[-1], run_name)

    reached = [timedelta(0), *(end * task.step for end in starts)]
    computed = sorted({reached[index] for lead in leads for index in neighbours(reached, lead)})
    lead_indexes = {lead // task.step: index for index, lead in enumerate(computed)}
    needed = set(lead_indexes)
    for end in reversed(starts):
        if end in needed:
            needed |= {starts[end] - 1, starts[end]}
    return Plan([Pass(start, end, lead_indexes.get(end)) for end, start in starts.items() if end in needed], computed)


def neighbours(ascending: Sequence[timedelta], lead: timedelta) -> tuple[int, int]:
    """The indexes of the last that is no later than `lead`, and of the first that is no earlier."""
    return bisect_right(ascending, lead) - 1, bisect_left(ascending, lead)


def _reachable(task: Task, longest: timedelta, run_name: str) -> dict[int, int]:
    """For each time that a rollout can reach, to `longest` or just past it, the start that takes the fewest passes."""
    if longest > max(MAX_STEPS_AHEAD * task.step, task.leads[-1]):
        raise DcoError(f"A lead of {format_duration(longest)} is past the limit of {MAX_STEPS_AHEAD} steps.")
    forcings = task.names("forcing")
    hops = [lead // task.step for lead in task.leads]
    passes_to, starts = {-1: 0, 0: 0}, {}
    for end in range(1, longest // task.step + hops[-1] + 1):
        candidates = (end - hop for hop in hops if not forcings or hop == end)
        possible = [start for start in candidates if start in passes_to and start - 1 in passes_to]
        if possible:
            passes, starts[end] = min((max(passes_to[start - 1], passes_to[start]), start) for start in possible)
            passes_to[end] = passes + 1
            if end * task.step >= longest:
                return starts

    if forcings:
        cause = f"it does not predict {listing(forcings, 6)}"
    else:
        cause = f"each pass needs two states {format_duration(task.step)} apart"
    asked = format_duration(longest)
    raise DcoError(
        f"The run {run_name} forecasts {format_leads(task.leads)} ahead, not {asked}, and cannot be rolled out, as "
        f"{cause}. Train one with --rollout {asked}."
    )
