"""Forecasts by a trained run, on any grid or at any points."""
