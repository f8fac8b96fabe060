"""Which times of the input to forecast from."""

from datetime import datetime

import numpy as np

from dco_cli.data.series import RENAME_ADVICE, Series
from dco_cli.errors import DcoError, listing
from dco_cli.progress import log
from dco_cli.storage.manifests import DataManifest
from dco_cli.times import format_duration, format_span, format_time, parse_time


def initial_times(series: Series, data: DataManifest, choice: str | datetime) -> np.ndarray:
    """`latest`, `all`, a date or `START/END`, among the times at which both states are complete."""
    names, step = data.changing_inputs, np.timedelta64(data.step, "s")
    shared = series.shared_times(names)
    complete = shared[np.isin(shared - step, shared)]
    held = np.unique(np.concatenate([series.times(name) for name in names]))
    word = choice.strip().lower() if isinstance(choice, str) else ""
    if word in ("latest", "all"):
        start, end = (held[0], held[-1]) if len(held) else (None, None)
    elif word.count("/") == 1:
        start, end = map(parse_time, word.upper().split("/"))
        # A day given as the end includes its hours.
        end += np.timedelta64(86399 if len(word.partition("/")[2].strip()) <= 10 else 0, "s")
        if end < start:
            raise DcoError(f"--time {choice} ends before it starts.")
    else:
        start = end = parse_time(word.upper() or choice)
    chosen = complete if start is None else complete[(complete >= start) & (complete <= end)]
    asked = held if start is None else held[(held >= start) & (held <= end)]

    if not len(chosen):
        present = [name for name in names if len(series.times(name))]
        at = asked[-1] if len(asked) else start
        faults = [f"{listing(absent, 60)} at any time"] if (absent := [n for n in names if n not in present]) else []
        for time in () if at is None else (at - step, at):
            if lacking := [name for name in present if time not in series.times(name)]:
                faults.append(f"{listing(lacking, 60)} at {format_time(time)}")
        offer = (
            f"Complete times run {format_span(complete)}"
            if len(complete)
            else f"It holds {listing(series.channels, 60)}"
        )
        raise DcoError(
            f"The input lacks {'; '.join(faults)}. The run needs its inputs at two times, "
            f"{format_duration(data.step)} apart. {offer}. `dco inspect` says what a file holds and a run needs."
            + (f" {RENAME_ADVICE}" if absent else "")
        )
    if word == "latest":
        if chosen[-1] < held[-1]:
            log.warning(
                f"The input runs to {format_time(held[-1])}, but is last complete at {format_time(chosen[-1])}."
            )
        return chosen[-1:]
    if passed := len(np.setdiff1d(asked[asked > held[0]], chosen)):
        log.info(f"Passing over {passed} time(s) at which a state is missing.")
    return chosen
