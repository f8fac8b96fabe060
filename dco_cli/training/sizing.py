"""Sizing an operator, and its training, to the budget and to the amount of independent weather.

Work is counted in *units*: the multiplications of one forward pass. A step takes about 6 floating-point operations for
each. The numbers here come from `benchmarks/scaling.py`, and docs/training.md gives the rule in words.
"""

import math
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from dco_cli.geometry.grid import Grid
from dco_cli.models.operators.base import Allowance
from dco_cli.models.operators.network import LEAST_FINE_WIDTH

# Widths and depths, from 0.03 to 90 million parameters.
LADDER = (
    *((16, 2), (32, 2), (32, 4), (32, 6), (48, 6), (64, 6), (80, 8), (96, 8)),
    *((128, 8), (160, 10), (192, 12), (256, 12), (384, 14), (512, 16)),
)
_USUAL = 64, 6  # one that is given with no other gets these, and a larger network gets layer normalisation
_POINTS_PER_PARAMETER = 33  # that a network should be trained on, to make the most of its time
_FREE_STEPS_FACTOR = 4  # under a budget in steps, a larger network costs no steps
_MOST_PARAMETERS_BY_STEPS = {"cpu": 7e5, "cuda": 1.1e7}  # so that a long budget in steps does not take weeks
_CHANNELS_PER_TARGET = 1.25  # of the network, at least

# Beside the network's own, for each point: the features, the coupling and the loss, which are bound by memory.
_UNITS_PER_POINT, _UNITS_PER_CHANNEL, _UNITS_OF_TRUTH, _UNITS_OF_FINE_GRID = 50_000, 3_000, 100_000, 25_000
_MAPS_PER_INPUT = 6  # two states, each with two IMFs
DEFAULT_UNITS = {"cpu": 3e13, "cuda": 3e15}  # in each process

_COARSEST_LATENT_DEG, _MOST_PATCH = 6.1, 4
_LEAST_GLOBAL_POINTS, _LEAST_REGIONAL_POINTS = 1500, 2500  # of a latent grid

# A day of weather on the whole globe is the measure of data. A region counts by its area or, if that is more, by its
# points: small scales are soon independent.
_POINTS_PER_GLOBE = 25_000
_SCARCE_GLOBE_DAYS, _PLENTIFUL_GLOBE_DAYS = 80, 800
_PARAMETERS_PER_GLOBE_DAY, _LEAST_MOST_PARAMETERS = 4_500, 170_000
_AUGMENTED_COPIES = 4
_MOST_DROPOUT, _FIRST_DROPOUT_EPOCH, _FULL_DROPOUT_EPOCH = 0.25, 2.5, 37.5

_LEAST_BATCH_POINTS, _BATCH_FACTOR = 4096, 2.3  # on the root of all the points that a run trains on
_BOOSTED_STEPS, _BOOSTED_WIDTH, _MOST_BOOST = 2000, 32, 3.3


class Network(NamedTuple):
    """The size of the convolutional network behind anchored slots."""

    width: int
    depth: int

    @property
    def parameters(self) -> int:
        """About so many: 19 times the width's square in each block, and twice that in the coarse one."""
        return self.width**2 * (19 * self.depth + 45)

    @property
    def needs_layer_norm(self) -> bool:
        """A small network is stable without it, and some 2% more accurate."""
        return self.parameters > Network(*_USUAL).parameters

    @classmethod
    def chosen(cls, settings: dict[str, Any]) -> "Network | None":
        """The user's, if they chose any part of it. A value that is no size is left for the config to refuse."""
        if not {"width", "depth", "blocks"} & set(settings):
            return None
        sizes = (settings.get(key) for key in cls._fields)
        return cls(
            *(size if isinstance(size, int) and size > 0 else usual for size, usual in zip(sizes, _USUAL, strict=True))
        )


def latent_patches(grid: Grid) -> list[int]:
    """The factors that take a grid to cells of up to some 680 km, so that a block reaches as far on any."""
    least_points = _LEAST_GLOBAL_POINTS if grid.wraps else _LEAST_REGIONAL_POINTS
    most = min(_COARSEST_LATENT_DEG / grid.spacing_deg, math.sqrt(grid.size / least_points), min(grid.shape) / 2)
    factor = 2 ** max(0, math.floor(math.log2(most)))
    patches = []
    while factor > 1:
        patches.append(min(factor, _MOST_PATCH))
        factor //= patches[-1]
    return patches


@dataclass(frozen=True)
class Workload:
    """What is to be learned."""

    grid: Grid
    step: timedelta  # of the data
    windows: int  # in the training period
    inputs: int
    targets: int
    has_truth: bool
    is_augmented: bool
    patch: int  # the rows of the grid in one of the latent grid's
    networks: int = 1  # the operator's convolutional ones

    @property
    def globe_days(self) -> float:
        """The amount of independent weather."""
        south, north = np.sin(np.deg2rad(self.grid.lat_limits_deg))
        area = (north - south) / 2 * (1 if self.grid.wraps else float(np.ptp(self.grid.lon)) / 360)
        share = min(1, max(area, self.grid.size / _POINTS_PER_GLOBE))
        return float(self.windows * min(1, self.step / timedelta(days=1)) * share)

    @property
    def scarcity(self) -> float:
        """From 1 with some weeks of global weather, to 0 with two years or more."""
        return float(np.interp(math.log(self.globe_days), np.log([_SCARCE_GLOBE_DAYS, _PLENTIFUL_GLOBE_DAYS]), [1, 0]))

    @property
    def copies(self) -> int:
        """Of each window, that the augmentation makes."""
        return _AUGMENTED_COPIES if self.is_augmented else 1

    def units(self, network: Network) -> float:
        """Of one sample. An operator with no convolutional network counts as the usual one."""
        around = _UNITS_PER_POINT + _UNITS_PER_CHANNEL * (self.inputs + self.targets)
        around += _UNITS_OF_TRUTH * self.has_truth + _UNITS_OF_FINE_GRID * (self.patch > 1)
        parameters = self.networks * network.parameters or Network(*_USUAL).parameters
        return self.grid.size * (around + parameters / self.patch**2)

    def network_for_work(self, units: float, most_samples: float = math.inf) -> Network:
        """The one that makes the most of so much work."""

        def misfit(network: Network) -> float:
            samples = min(units / self.units(network), most_samples)
            return abs(math.log(network.parameters / self._parameters_for(samples)))

        return min(self._networks(), key=misfit)

    def network_for_samples(self, samples: int, hardware: str) -> Network:
        """The one for a budget in steps. It does not depend on the machine's speed, so a seed fixes the result."""
        best = self._parameters_for(samples)
        wanted = max(best, min(_FREE_STEPS_FACTOR * best, Network(*_USUAL).parameters))
        wanted = min(wanted, _MOST_PARAMETERS_BY_STEPS[hardware])
        return min(self._networks(), key=lambda network: abs(math.log(network.parameters / wanted)))

    def _parameters_for(self, samples: float) -> float:
        return samples * self.grid.size / self.patch / _POINTS_PER_PARAMETER

    def _networks(self) -> list[Network]:
        """Those that the data can bear, each wide enough to carry all the targets."""
        most = max(_LEAST_MOST_PARAMETERS, _PARAMETERS_PER_GLOBE_DAY * self.globe_days * self.copies * self.patch)
        ladder = [Network(*rung) for rung in LADDER]
        borne = min(ladder, key=lambda network: abs(math.log(network.parameters / most)))
        least_width = 16 * math.ceil(_CHANNELS_PER_TARGET * self.targets / 16)
        if self.patch > 1 and self.targets > LEAST_FINE_WIDTH:  # each grid above the latent one has half the channels
            least_width *= 2 if self.patch <= _MOST_PATCH else 4
        return [one._replace(width=max(one.width, least_width)) for one in ladder[: ladder.index(borne) + 1]]

    def dropout(self, network: Network, samples: float) -> float:
        """It grows as scarce weather is seen again and again. Until then, or in a narrow network, it slows learning."""
        epochs = samples / (self.windows * self.copies)
        ramp = np.interp(math.log(epochs), np.log([_FIRST_DROPOUT_EPOCH, _FULL_DROPOUT_EPOCH]), [0, 1])
        return round(_MOST_DROPOUT * self.scarcity * float(ramp) * min(1, network.width / _USUAL[0]), 3)

    def allowance(self, network: Network, patches: list[int], samples: float) -> Allowance:
        """What an operator is told, if `network` suits a run of so many samples."""
        return Allowance(
            grid=self.grid,
            windows=self.windows,
            input_values=_MAPS_PER_INPUT * self.inputs * self.grid.size,
            targets=self.targets,
            scarcity=self.scarcity,
            width=network.width,
            depth=network.depth,
            patches=patches,
            layer_norm=network.needs_layer_norm,
            dropout=self.dropout(network, samples),
        )

    def batch_points(self, samples: float) -> float:
        """A short run does better with many small steps."""
        return max(_LEAST_BATCH_POINTS, _BATCH_FACTOR * math.sqrt(samples * self.grid.size))


def rate_factor(network: Network, steps: float, may_boost: bool) -> float:
    """On Muon's usual rate: more with few steps, and less for a wide one's smaller weights."""
    boost = float(np.clip(math.sqrt(_BOOSTED_STEPS / steps * _BOOSTED_WIDTH / network.width), 1, _MOST_BOOST))
    return (boost if may_boost else 1) * min(1, math.sqrt(_USUAL[0] / network.width))
