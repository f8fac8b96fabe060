"""Totals of precipitation that run on from the start of a forecast, taken apart into those of its steps."""

from collections import Counter
from datetime import timedelta
from typing import NamedTuple

from dco_cli.data.grib.messages import Message
from dco_cli.data.grib.naming import grouped


class StepTotals(NamedTuple):
    """Totals that are all over one period."""

    messages: list[Message]
    earlier: dict[int, Message]  # by a message's position, the total to be taken off it, if any
    period: timedelta | None  # None if no message has one


def step_totals(messages: list[Message]) -> StepTotals:
    """Of one variable's messages, those whose own part is of the commonest length. The others' times are gaps."""
    earlier: dict[int, Message] = {}
    periods = {}
    for running in grouped(messages, lambda one: (one.initial_time, one.start, one.member, one.level)).values():
        before = None
        for step, copies in sorted(grouped(running, lambda one: one.step).items()):
            for message in copies:
                periods[message.position] = step - (before.step if before else message.start)
                earlier |= {message.position: before} if before else {}
            before = copies[0]
    counts = Counter(filter(None, periods.values()))
    if not counts:
        return StepTotals(messages, {}, None)
    period = min(counts, key=lambda length: (-counts[length], length))
    return StepTotals([message for message in messages if periods[message.position] == period], earlier, period)
