"""Scores as plain records, for JSON and tables."""

from typing import Any

import numpy as np
import xarray as xr

from dco_cli.times import format_duration


def score_records(scores: xr.Dataset) -> dict[str, Any]:
    """What `dco evaluate --json` prints. An undefined score is null."""
    rows = []
    for row in scores.to_dataframe(["lead", "model", "channel"]).reset_index().to_dict("records"):
        if not np.isnan(row["rmse"]):
            labels = {"model": row["model"], "lead": format_duration(row["lead"])}
            labels |= {key: row[key] for key in ("channel", "units", "windows", "valid_times")}
            rows.append(labels | {key: None if np.isnan(row[key]) else row[key] for key in scores.data_vars})
    definitions = {key: array.attrs["definition"] for key, array in scores.data_vars.items()}
    return {**scores.attrs, "definitions": definitions, "scores": rows}
