"""Which samples each step trains on. They depend on the seed and the step alone, so a resumed run draws the same."""

import itertools
from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

import numpy as np
import torch

from dco_cli.config import Config
from dco_cli.models.symmetry import MIRRORED, REVERSED
from dco_cli.training.samples import Batch, Samples
from dco_cli.training.team import Team

_AHEAD = 4


def draw(samples: Samples, config: Config, step: int) -> tuple[np.ndarray, int]:
    """A step's windows, and the turn that they are seen in."""
    seed, size = config.training.seed, config.training.batch_size
    is_reversed = len(samples.reversed_windows) > 0 and step * (5**0.5 - 1) / 2 % 1 < config.training.reversal
    windows = samples.reversed_windows if is_reversed else samples.windows
    epochs, ranks = np.divmod(np.arange(step * size, (step + 1) * size), len(windows))
    chosen = [_order(seed, epoch, len(windows))[rank] for epoch, rank in zip(epochs.tolist(), ranks, strict=True)]
    return windows[chosen], REVERSED * is_reversed + MIRRORED * (config.model.mirror and step % 2)


@lru_cache(maxsize=8)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def feed(samples: Samples, config: Config, first_step: int, team: Team) -> Generator[tuple[Batch, int], None, None]:
    """This process's share of each step's samples, with their turn. Those on disk are read ahead."""

    def fetch(step: int) -> tuple[Batch, int]:
        windows, turn = draw(samples, config, step)
        return samples.batch(windows[team.rank :: team.size], team.device), turn

    steps = itertools.count(first_step)
    if config.training.keep_on_card and samples.keep_on(team.device):
        yield from map(fetch, steps)
        return
    # A card needs several readers, and each must be told which card it serves.
    readers, start = (_AHEAD, partial(torch.cuda.set_device, team.device)) if team.device.type == "cuda" else (1, None)
    with ThreadPoolExecutor(readers, initializer=start) as pool:
        coming = deque(pool.submit(fetch, next(steps)) for _ in range(_AHEAD))
        for step in steps:
            coming.append(pool.submit(fetch, step))
            yield coming.popleft().result()
