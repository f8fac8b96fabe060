"""The transform of a skewed channel, such as rain: mostly at its lower bound, and now and then far above it.

Its inputs are compressed, so that a downpour does not swamp the network. Its output is cut off at the bound, which
gives exact zeros, and stretched above it. The loss is taken after that, in physical units, so the mean is unbiased.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dco_cli.spec import ChannelSpec

# An input x standard deviations above the bound becomes _GAIN * log(1 + _STEEPNESS * x), which keeps about its size.
_GAIN, _STEEPNESS = 0.7, 4
# For the calibration of the spread, it becomes _LOG_GAIN * log(1 + x / _DRIZZLE), in which dry and just wet lie apart.
_LOG_GAIN, _DRIZZLE = 0.25, 0.02
_STRETCH = 0.25  # an output of x standard deviations becomes x + _STRETCH * x**2
_LEAK = 0.01  # of the gradient, where the output is cut off: a network that is too dry everywhere can recover


class Skewness(nn.Module):
    """Transforms those of some channels that are skewed. Values are (..., channel, point), and `std` (channel, 1)."""

    is_skewed: Tensor
    floors: Tensor
    # The calibration of an ensemble's output: where it is cut off, in standard deviations, and a factor on the rest.
    cut_offs: Tensor
    gains: Tensor

    def __init__(self, channels: Sequence[ChannelSpec], is_calibrated: bool = False) -> None:
        super().__init__()
        is_skewed = [channel.transform == "skewed" for channel in channels]
        self.is_needed = any(is_skewed)
        self.register_buffer("is_skewed", torch.tensor(is_skewed)[:, None], persistent=False)
        floors = [channel.lower_bound or 0.0 for channel in channels]
        self.register_buffer("floors", torch.tensor(floors)[:, None], persistent=False)
        self.register_buffer("cut_offs", torch.zeros(len(channels), 1), persistent=is_calibrated and self.is_needed)
        self.register_buffer("gains", torch.ones(len(channels), 1), persistent=is_calibrated and self.is_needed)

    def compress(self, values: Tensor, std: Tensor) -> Tensor:
        """Inputs, as the features take them."""
        above = (values - self.floors).relu() / std
        return torch.where(self.is_skewed, self.floors + _GAIN * std * (_STEEPNESS * above).log1p(), values)

    def logarithm(self, values: Tensor, std: Tensor) -> Tensor:
        """Physical values, with each skewed channel on a scale that tells small amounts apart."""
        above = ((values - self.floors) / std).clamp(min=0)
        return torch.where(self.is_skewed, _LOG_GAIN * std * (above / _DRIZZLE).log1p(), values)

    def expand(self, values: Tensor, std: Tensor) -> Tensor:
        """From the operator's output, scaled as any other channel's is, to physical values."""
        above = (values - self.floors) / std - self.cut_offs
        kept = above.relu()
        below = _LEAK * (above - kept)
        stretched = stretch(kept) + (below - below.detach())
        return torch.where(self.is_skewed, self.floors + self.gains * std * stretched, values)


def stretch(above: Tensor) -> Tensor:
    """An output's standard deviations above the cut-off, as those of the physical value above the bound."""
    return above + _STRETCH * above.square()


def unstretch(stretched: Tensor) -> Tensor:
    """The inverse of `stretch`."""
    return ((1 + 4 * _STRETCH * stretched).sqrt() - 1) / (2 * _STRETCH)
