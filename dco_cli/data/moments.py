"""The mean and standard deviation of a series that is seen one block at a time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dco_cli.storage.manifests import Moments


@dataclass(frozen=True)
class Sums:
    """The count, mean and summed squared deviations of some values.

    Two of them add by Chan's rule. A plain sum of squares would lose the variance of a field as large as geopotential.
    """

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """Sum up an array of any shape, in float64, without its NaN."""
        if not values.size:
            return cls()
        deviations = values.astype(np.float64, order="C").ravel()
        if np.isnan(mean := float(deviations.mean())):
            return cls.of(deviations[np.isfinite(deviations)])
        deviations -= mean
        return cls(values.size, mean, float(np.einsum("i,i", deviations, deviations)))

    def __add__(self, other: Self) -> "Sums":
        if not other.count:
            return self
        count = self.count + other.count
        shift = other.mean - self.mean
        squares = self.squares + (other.squares + shift**2 * self.count * other.count / count)
        return Sums(count, self.mean + shift * other.count / count, squares)

    def moments(self) -> Moments:
        """The mean and the standard deviation. Both are 0 for no values."""
        variance = self.squares / max(self.count, 1)
        return Moments(mean=self.mean, std=variance**0.5)
