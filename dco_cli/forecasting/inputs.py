"""A forecast's input: the user's files, or a forecasting centre's latest analyses."""

from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dco_cli.data.files import Files
from dco_cli.errors import DcoError
from dco_cli.progress import log
from dco_cli.sizes import MAX_FETCHED_TIMES
from dco_cli.storage.manifests import DataManifest
from dco_cli.time_values import Period


class Input(NamedTuple):
    """What to read, and the initial times to take from it."""

    files: Files
    times: Period | np.ndarray
    origin: str | None  # where the files cannot say it themselves


def forecast_input(
    files: Files | None,
    source: str | None,
    url: str | None,
    asked: Period | np.ndarray,
    data: DataManifest,
    cache: Path,
) -> Input:
    """The files as they are, or those of `source` once they are fetched into `cache`. `data` is the run's."""
    if source is None:
        if url is not None:
            raise DcoError("--url is the address of a --source. Give --source gfs or --source ifs too.")
        if files is None:
            raise DcoError("Give the input files, or --source gfs or --source ifs for today's weather.")
        return Input(files, asked, None)
    if files is not None:
        raise DcoError("Give files or a --source, not both.")
    from dco_cli.data.sources.analyses import Analyses  # local files need no HTTP client

    analyses = Analyses(source, url, data.channels(data.changing_inputs), data.step, cache)
    if isinstance(asked, Period) and asked.last_only:
        time, fetched = analyses.latest(like=data.start)
        times = np.array([time], "datetime64[s]")
    else:
        times = _times_within(asked, data) if isinstance(asked, Period) else asked
        if len(times) > MAX_FETCHED_TIMES:
            raise DcoError(f"A --source gives up to {MAX_FETCHED_TIMES} initial times at once. Give a shorter --time.")
        fetched = analyses.at(times.tolist())
    log.warning(
        f"{analyses.centre.title}'s analyses differ from the run's training data ({data.origin}), above all near the "
        "surface. Expect somewhat larger errors than its scores show."
    )
    return Input(fetched, times, analyses.origin)


def _times_within(period: Period, data: DataManifest) -> np.ndarray:
    """Those that are whole steps from the training times. There is one more than the limit, at most."""
    step = np.timedelta64(min(data.step, timedelta(days=1)), "s")
    first = period.start + (np.datetime64(data.start, "s") - period.start) % step
    times = period.within(first + step * np.arange(MAX_FETCHED_TIMES + 1))
    if not len(times):
        raise DcoError("That --time holds none of the run's initial times. Give a longer range.")
    return times
