"""Which forecasts are scored: those that every model has, that have a truth, and that no model has learned from."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple, Self

import numpy as np

from dco_cli.data.windows import spread
from dco_cli.errors import DcoError, listing
from dco_cli.evaluation.observations import Observations
from dco_cli.geometry.blocks import blocks
from dco_cli.spec import Task
from dco_cli.time_values import Period
from dco_cli.times import commonest_gap, format_duration, format_span, format_time

Span = tuple[np.datetime64, np.datetime64]  # its end is left out
ByLead = Mapping[timedelta, np.ndarray]  # ascending initial times

SEEN, NO_TRUTH, NOT_SHARED = (
    "a model trained or validated on their dates",
    "they have no truth",
    "some model lacks them",
)
_ROUND_INTERVALS = [timedelta(hours=hours) for hours in (1, 3, 6, 12, 24, 48, 120, 240, 720)]
_MOST_ROUND_LEADS = 7


@dataclass(frozen=True)
class Cases:
    """Pairs of an initial time and a lead."""

    initial_times: np.ndarray  # ascending, and so are the leads
    leads: list[timedelta]
    is_scored: np.ndarray  # (lead, initial time)

    @classmethod
    def of(cls, by_lead: ByLead) -> Self:
        """From the initial times at each lead."""
        leads, times = sorted(by_lead), np.unique(np.concatenate(list(by_lead.values())))
        return cls(times, leads, np.array([np.isin(times, by_lead[lead]) for lead in leads]))

    def at(self, lead: timedelta) -> np.ndarray:
        """The initial times that are scored at a lead."""
        return self.initial_times[self.is_scored[self.leads.index(lead)]]

    def valid_times(self, lead: timedelta | None = None) -> np.ndarray:
        """Those at a lead, or the distinct ones at all leads."""
        if lead is None:
            return np.unique(np.concatenate([self.valid_times(one) for one in self.leads]))
        return self.at(lead) + np.timedelta64(lead, "s")

    @property
    def per_day(self) -> float:
        """How many initial times there usually are in a day."""
        return timedelta(days=1) / commonest_gap(self.initial_times) if len(self.initial_times) > 1 else 1

    def take(self, which: slice | np.ndarray) -> "Cases":
        """Those of some of the initial times, and only the leads that they have."""
        is_scored = self.is_scored[:, which]
        kept = np.flatnonzero(is_scored.any(1))
        return Cases(self.initial_times[which], [self.leads[index] for index in kept], is_scored[kept])

    def blocks(self, length: int) -> Iterator["Cases"]:
        """In order, so many initial times at once."""
        return map(self.take, blocks(len(self.initial_times), length))

    def thinned(self, most_times: int) -> "Cases":
        """About so many initial times, with some left for every lead."""
        return self.take(np.union1d(self.is_scored.argmax(1), spread(np.arange(len(self.initial_times)), most_times)))


class Offer(NamedTuple):
    """What one model could be scored on."""

    label: str
    initial_times: ByLead
    seen: list[Span]
    history: timedelta | None  # of a run: how long before an initial time its first state lies. None for a file.


class Wanted(NamedTuple):
    """The period that was asked for. With neither of the two, it is all that no model has seen."""

    times: Period | np.ndarray | None = None  # the initial ones
    span: Span | None = None  # that each case must lie in whole


def select_cases(
    offers: Sequence[Offer], truth: Observations, wanted: Wanted, counts_seen_runs: bool
) -> tuple[Cases, dict[timedelta, Counter[str]]]:
    """The cases, and at each lead how many others were left out for each reason.

    A run could start from any state, so of its cases only those count that have a truth and, unless
    `counts_seen_runs`, that it has not seen.
    """
    history = np.timedelta64(max(offer.history or timedelta(0) for offer in offers), "s")
    seen = [span for offer in offers for span in offer.seen] if wanted.times is None and wanted.span is None else []
    by_lead, left_out = {}, {}
    for lead in sorted({lead for offer in offers for lead in offer.initial_times}):
        present = [offer for offer in offers if lead in offer.initial_times]
        times = np.unique(np.concatenate([offer.initial_times[lead] for offer in present]))
        times = times[_is_wanted(times, history, lead, wanted)]
        has = np.array([np.isin(times, offer.initial_times[lead]) for offer in present])
        has_truth = truth.holds(times + np.timedelta64(lead, "s"))
        is_seen = touches(times - history, times + np.timedelta64(lead, "s"), seen)
        counts = has[[offer.history is None for offer in present]].any(0) | has_truth & (counts_seen_runs | ~is_seen)

        reasons = np.select([~has_truth, is_seen, ~has.all(0)], [NO_TRUTH, SEEN, NOT_SHARED], "")
        left_out[lead] = Counter(reasons[counts & (reasons != "")].tolist())
        if (reasons == "").any():
            by_lead[lead] = times[reasons == ""]
    if not by_lead:
        raise DcoError(_why_none(offers, truth, wanted, left_out))
    return Cases.of(by_lead), left_out


def _is_wanted(times: np.ndarray, history: np.timedelta64, lead: timedelta, wanted: Wanted) -> np.ndarray:
    is_wanted = np.ones(len(times), bool)
    if wanted.span:
        is_wanted &= (wanted.span[0] <= times - history) & (times + np.timedelta64(lead, "s") < wanted.span[1])
    if wanted.times is not None:
        is_wanted &= np.isin(times, wanted.times.within(times) if isinstance(wanted.times, Period) else wanted.times)
    return is_wanted


def touches(first: np.ndarray, last: np.ndarray, spans: Sequence[Span]) -> np.ndarray:
    """Whether each stretch from `first` to `last` reaches into any of the spans."""
    return functools.reduce(
        np.logical_or, ((start <= last) & (first < end) for start, end in spans), np.zeros(len(first), bool)
    )


def _why_none(
    offers: Sequence[Offer], truth: Observations, wanted: Wanted, left_out: dict[timedelta, Counter[str]]
) -> str:
    reasons: Counter[str] = sum(left_out.values(), Counter())
    if reasons[SEEN] and not reasons[NOT_SHARED]:
        spans = [span for offer in offers for span in offer.seen]
        period = f"{format_time(min(start for start, _ in spans))} until {format_time(max(end for _, end in spans))}"
        return (
            f"Every forecast that {truth.name} ({format_span(truth.times)}) could verify lies in dates that "
            f"{listing(offer.label for offer in offers if offer.seen)} trained or validated on, {period}. To score "
            "those all the same, ask for them with --time START/END or --time all."
        )
    described = [
        f"{offer.label} has {listing(map(format_duration, offer.initial_times), 4)} from "
        f"{format_span(np.unique(np.concatenate(list(offer.initial_times.values()))))}"
        for offer in offers
    ]
    within = "" if wanted.times is None and wanted.span is None else " in the period that was asked for"
    advice = ""
    if sum(offer.history is None for offer in offers) > 1:
        advice = " If several files are parts of one forecast, give their folder, or a pattern in quotes."
    elif any(offer.history for offer in offers):
        advice = " A run starts from the states in its data set, or in --truth files that hold all of its inputs."
    return (
        f"The forecasts and the truth have no time in common{within}: {'; '.join(described)}; and the truth, "
        f"{truth.name}, runs {format_span(truth.times)}.{advice}"
    )


def round_leads(task: Task, is_held: Callable[[timedelta], bool]) -> list[timedelta]:
    """The leads to score a run at. Of a rollout they are its first step, some round ones, and the longest.

    They end with the last that `is_held` by the period.
    """
    if not task.rollout:
        return task.leads
    held = [lead for lead in task.learned_leads if is_held(lead)] or task.leads
    interval = next((one for one in _ROUND_INTERVALS if held[-1] <= _MOST_ROUND_LEADS * one), held[-1])
    steps = math.ceil(interval / task.step)
    return sorted({held[0], held[-1], *(lead for lead in held if lead // task.step % steps == 0)})
