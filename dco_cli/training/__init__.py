"""Fitting an operator to a data set."""
