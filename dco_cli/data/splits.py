"""Where the training, validation and test periods meet."""

from typing import Literal

import numpy as np

from dco_cli.errors import DcoError
from dco_cli.times import format_span, format_time, year_start

Split = Literal["train", "val", "test"]
PERIOD_NAMES: dict[Split, str] = {"train": "training", "val": "validation", "test": "test"}
Boundaries = tuple[np.datetime64, np.datetime64]  # the first times of validation and of the test


def by_years(years: range) -> Boundaries | None:
    """Split whole years as the paper does: one to validate, then one to test, or two from ten years up.

    None for fewer than three years.
    """
    if len(years) < 3:
        return None
    first_test_year = years.stop - (2 if len(years) >= 10 else 1)
    return year_start(first_test_year - 1), year_start(first_test_year)


def boundaries(times: np.ndarray, val_from: np.datetime64 | None, test_from: np.datetime64 | None) -> Boundaries:
    """Settle the first times of validation and of the test, and refuse dates that leave a period empty.

    A date that is not given divides the remaining times in the ratio 70 to 10 to 20.
    """
    if len(times) < 3:
        raise DcoError(
            f"The data has {len(times)} time(s) ({format_span(times)}). Training, validation and test need "
            "a series: give files with more times."
        )

    def at(share: float, among: np.ndarray, spare: int = 1) -> np.datetime64:
        """The time that follows `share` of `among`, with at least one before it, and `spare` from it on."""
        among = among if len(among) > spare else times
        return among[np.clip(round(share * len(among)), 1, len(among) - spare)]

    if val_from is None:
        val_from = at(0.7, times, spare=2) if test_from is None else at(70 / 80, times[times < test_from])
        if test_from is None:
            # A window is three times, so validation gets as many if that leaves the test period one too.
            later = times[times > val_from]
            test_from = max(at(0.8, times), later[2 if len(later) >= 5 else 0])
    if test_from is None:
        test_from = at(10 / 30, times[times >= val_from])
    counts = np.diff([0, *np.searchsorted(times, [val_from, test_from]), len(times)])
    if (counts <= 0).any():
        empty = list(PERIOD_NAMES.values())[counts.argmin()]
        raise DcoError(
            f"Validation from {format_time(val_from)} and test from {format_time(test_from)} leave the "
            f"{empty} period empty: the data runs {format_span(times)}. Give --val-from and then "
            "--test-from within it."
        )
    return val_from, test_from
