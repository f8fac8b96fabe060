"""Which times of the input to forecast from."""

import numpy as np

from dco_cli.data.series import RENAME_ADVICE, Series
from dco_cli.errors import DcoError, listing
from dco_cli.progress import log
from dco_cli.storage.manifests import DataManifest
from dco_cli.time_values import Period
from dco_cli.times import format_duration, format_span, format_time

_MOST_CHANNELS_NAMED = 60  # enough for the paper's 54


def initial_times(series: Series, data: DataManifest, asked: Period | np.ndarray) -> np.ndarray:
    """The ascending times to forecast from. Each has all of the run's inputs, and had them one step earlier.

    A period passes over the times that do not. A listed time that does not is an error.
    """
    shared = series.shared_times(data.changing_inputs)
    complete = shared[np.isin(shared - np.timedelta64(data.step, "s"), shared)]
    if not isinstance(asked, Period):
        if len(incomplete := np.setdiff1d(asked, complete)):
            raise DcoError(_what_is_lacking(series, data, complete, incomplete))
        return asked

    present = np.unique(np.concatenate([series.times(name) for name in data.changing_inputs]))
    candidates, chosen = asked.within(present), asked.within(complete)
    if not len(chosen):
        ends = [end for end in (asked.start, asked.end) if end not in (Period().start, Period().end)]
        example = candidates[-1:] if len(candidates) else np.array(ends[:1], "datetime64[s]")
        raise DcoError(_what_is_lacking(series, data, complete, example))
    if asked.last_only:
        if chosen[-1] < present[-1]:
            log.warning(
                f"The input runs to {format_time(present[-1])}, but is last complete at {format_time(chosen[-1])}."
            )
        return chosen[-1:]
    # The input's first time has no state before it, which is no gap.
    if gaps := len(np.setdiff1d(candidates[candidates > present[0]], chosen)):
        log.info(f"Passing over {gaps} time(s) at which a state is missing.")
    return chosen


def _what_is_lacking(series: Series, data: DataManifest, complete: np.ndarray, incomplete: np.ndarray) -> str:
    """Say why there can be no forecast from the `incomplete` initial times, in detail for the first of them."""
    absent = [name for name in data.changing_inputs if not len(series.times(name))]
    others = [name for name in data.changing_inputs if name not in absent]
    faults = [f"{listing(absent, _MOST_CHANNELS_NAMED)} at any time"] if absent else []
    for time in np.union1d(incomplete[:1] - np.timedelta64(data.step, "s"), incomplete[:1]):
        if lacking := [name for name in others if time not in series.times(name)]:
            faults.append(f"{listing(lacking, _MOST_CHANNELS_NAMED)} at {format_time(time)}")

    sentences = [f"The input lacks {'; '.join(faults)}."]
    if len(incomplete):
        sentences.append(f"There can be no forecast from {listing(map(format_time, incomplete), 6)}.")
    sentences.append(f"The run needs its inputs at two times, {format_duration(data.step)} apart.")
    if len(complete):
        sentences.append(f"Complete times run {format_span(complete)}.")
    else:
        sentences.append(f"The input holds {listing(series.channels, _MOST_CHANNELS_NAMED)}.")
    sentences.append("`dco inspect` says what a file holds and a run needs.")
    if absent:
        sentences.append(RENAME_ADVICE)
    return " ".join(sentences)
