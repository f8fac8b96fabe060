"""How a run reaches a lead that it was not trained for: by stepping on from its own forecasts."""

from collections.abc import Sequence
from datetime import timedelta

from dco_cli.errors import DcoError, listing
from dco_cli.sizes import MAX_STEPS_AHEAD
from dco_cli.storage.manifests import RunManifest
from dco_cli.times import format_duration, format_leads

_NOW = timedelta(0)


def route(run: RunManifest, name: str, leads: Sequence[timedelta]) -> dict[timedelta, timedelta]:
    """For each of `leads` and each time on the way there, the time that it is forecast from, in ascending order.

    A time can be stepped from when the time one step before it is known too. The fewest hops are taken.
    """
    if not (beyond := [lead for lead in leads if lead not in run.leads]):
        return dict.fromkeys(leads, _NOW)
    step, data = run.data.step, run.data
    refusal = f"The run {name} forecasts {format_leads(run.leads)} ahead, not {format_duration(beyond[0])}, and cannot"
    if unpredicted := [channel for channel in data.changing_inputs if channel not in data.targets]:
        raise DcoError(
            f"{refusal} step on from its own output, as it does not predict {listing(unpredicted, 6)}. "
            "Train one for that lead, or on a data set whose --targets are all of its changing inputs."
        )
    if max(leads) > MAX_STEPS_AHEAD * step:
        raise DcoError(f"A lead of {format_duration(max(leads))} is past the limit of {MAX_STEPS_AHEAD} steps.")
    hops, starts = {-step: 0, _NOW: 0}, {}
    for time in (step * n for n in range(1, max(leads) // step + 1)):
        known = [at for at in (time - lead for lead in run.leads) if at in hops and at - step in hops]
        if ways := [(max(hops[at], hops[at - step]), at) for at in known]:
            hops[time], starts[time] = min(ways)[0] + 1, min(ways)[1]
    if missed := [lead for lead in leads if lead not in starts]:
        cause = (
            f"its states come every {format_duration(step)}"
            if missed[0] % step
            else f"each hop needs two states {format_duration(step)} apart. Train one whose leads include that step"
        )
        raise DcoError(f"{refusal} step to {format_duration(missed[0])} from its own output, as {cause}.")
    needed = set(leads)
    for time in reversed(starts):
        if time in needed:
            needed |= {starts[time], starts[time] - step}
    return {time: start for time, start in starts.items() if time in needed}
