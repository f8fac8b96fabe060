"""Which samples each step trains on. They depend on the seed and the step alone, so a resumed run draws the same."""

import itertools
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

import numpy as np
import torch

from dco_cli.config import Config
from dco_cli.data.windows import GOLDEN_FRACTION, Windows
from dco_cli.models.augmentation import NORTH_SOUTH, TIME_REVERSAL
from dco_cli.models.batch import Batch
from dco_cli.training.distributed import Processes
from dco_cli.training.samples import Samples
from dco_cli.workers import Workers

_STEPS_AHEAD = 4


def draw(samples: Samples, config: Config, step: int) -> tuple[Windows, int]:
    """A step's windows, and the flip that they are seen in. Every second step flips north and south."""
    training = config.training
    is_reversed = len(samples.reversed_windows) > 0 and step * GOLDEN_FRACTION % 1 < training.reversal
    is_mirrored = config.model.mirror and step % 2 == 1
    windows = samples.reversed_windows if is_reversed else samples.windows
    chosen = []
    for number in range(step * training.batch_size, (step + 1) * training.batch_size):
        epoch, place = divmod(number, len(windows))
        chosen.append(_shuffled(training.seed, epoch, len(windows))[place])
    return windows[chosen], TIME_REVERSAL * is_reversed + NORTH_SOUTH * is_mirrored


@lru_cache(maxsize=8)
def _shuffled(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def batches(
    samples: Samples, config: Config, first_step: int, processes: Processes
) -> Generator[tuple[Batch, int], None, None]:
    """This process's share of each step's samples, with their flip, without end. Those on disk are read ahead."""
    device = processes.device

    def load(step: int) -> tuple[Batch, int]:
        windows, flip = draw(samples, config, step)
        return samples.batch(windows[processes.rank :: processes.count], device), flip

    steps = itertools.count(first_step)
    if config.training.keep_on_card and samples.keep_on(device):
        yield from map(load, steps)
        return
    if device.type == "cuda":  # a GPU needs several readers, and each must be told which GPU it serves
        pool = ThreadPoolExecutor(_STEPS_AHEAD, initializer=partial(torch.cuda.set_device, device))
    else:
        pool = ThreadPoolExecutor(1)
    with pool:
        yield from Workers(pool, _STEPS_AHEAD).map(load, steps)
