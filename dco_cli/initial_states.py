"""The states that a run starts from, read from users' files and checked."""

import numpy as np

from dco_cli.data.checks import MissingValuesError
from dco_cli.data.series import Series
from dco_cli.errors import DcoError
from dco_cli.geometry.masks import filled, stacked
from dco_cli.plausibility import require_like_training
from dco_cli.precipitation import kind_of, require_own_periods
from dco_cli.storage.manifests import RunManifest

_LEAST_VALID_WEIGHT = 1e-6  # an input's coast may not be the training data's, so any valid neighbour will do


def find_input_masks(series: Series, run: RunManifest, times: np.ndarray) -> None:
    """Have the series regrid the run's masked inputs from their valid points alone."""
    masked = [name for name in run.data.changing_inputs if name in run.data.masks]
    series.find_masks(masked, times, run.data.grid, _LEAST_VALID_WEIGHT)


def read_states(series: Series, run: RunManifest, times: np.ndarray) -> np.ndarray:
    """(time, input channel, row, column) on the run's grid, with masked points filled."""
    data = run.data
    channels, masks = data.channels(data.changing_inputs), data.masks_of(data.changing_inputs)
    try:
        fields = series.read(channels, times, data.grid, any(masks) and stacked(masks, data.grid.shape))
    except MissingValuesError as error:
        raise DcoError(f"{error} Fill them in, or choose another --time.") from None
    fields = filled(fields, masks)
    for column, channel in enumerate(channels):
        if kind_of(channel):
            require_own_periods(fields[:, column], series.channels[channel.name])
    require_like_training(run, times, fields)
    return fields
