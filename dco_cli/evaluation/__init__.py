"""Scores, simple baselines and plots."""
