"""Latitude-weighted scores. Each forecast gives area means that add; roots and ratios are taken last."""

import numpy as np

from dco_cli.geometry.grid import Grid

DEFINITIONS = {
    "rmse": "root of the area-weighted squared error's mean over all forecasts (root last, as in WeatherBench)",
    "rmse_per_forecast": "each forecast's area-weighted RMSE, then their mean (root first, as in ClimaX)",
    "normalised_mse": "area-weighted MSE over the training period's variance (the paper's MSE)",
    "bias": "area-weighted mean of forecast minus truth",
    "acc": "each forecast's area-weighted, uncentred correlation of anomalies from the climatology, then their mean",
}


def forecast_terms(forecast: np.ndarray, truth: np.ndarray, climate: np.ndarray, grid: Grid) -> np.ndarray:
    """Each (forecasts, channels, rows, columns), to (forecasts, channels, 3): squared error, error and ACC."""
    error, predicted, observed = forecast - truth, forecast - climate, truth - climate
    norm = np.sqrt(grid.mean_square(predicted) * grid.mean_square(observed))
    correlation = grid.mean(predicted * observed.astype(np.float64)) / np.where(norm > 0, norm, np.nan)
    return np.stack([grid.mean_square(error), grid.mean(error), correlation], -1)


def summarise(terms: np.ndarray, std: np.ndarray) -> dict[str, np.ndarray]:
    """The scores of `DEFINITIONS`, each by channel. ACC is NaN for the climatology, and where it is unknown."""
    squares, errors, correlations = np.moveaxis(terms, -1, 0)
    return {
        "rmse": np.sqrt(squares.mean(0)),
        "rmse_per_forecast": np.sqrt(squares).mean(0),
        "normalised_mse": squares.mean(0) / std**2,
        "bias": errors.mean(0),
        "acc": correlations.mean(0),
    }
