"""Operators, on tensors alone."""
