"""Empirical mode decomposition (section 4.1 of the paper) and its cache."""

from typing import Literal

Engine = Literal["fast", "pyemd"]
SIFTS = 8  # for each IMF: a fixed number, in place of a stopping rule
