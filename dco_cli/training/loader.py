"""Which samples each step trains on. They depend on the seed and the step alone, so a resumed run draws the same."""

import itertools
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch

from dco_cli.config import Config
from dco_cli.data.windows import GOLDEN_FRACTION, Windows
from dco_cli.models.augmentation import NORTH_SOUTH, TIME_REVERSAL
from dco_cli.models.batch import Batch
from dco_cli.storage.manifests import RunManifest
from dco_cli.training.distributed import Processes
from dco_cli.training.samples import Samples
from dco_cli.training.trajectories import Lanes
from dco_cli.workers import Workers

_STEPS_AHEAD = 4
_LANES = 1  # in a seed, it sets the lanes' random numbers apart from the shuffles'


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


class Draw(NamedTuple):
    """What one step trains on."""

    windows: Windows
    flip: int
    passes: np.ndarray | None  # in a run that learns from rollouts, those that lie behind each window


def draws(samples: Samples, run: RunManifest, first_step: int) -> Iterator[Draw]:
    """Each step's draw, without end. The rollouts that are under way wait while a step runs time backwards."""
    config, task = run.config, run.spec.task
    if not task.rollout:
        yield from (Draw(*draw(samples, config, step), None) for step in itertools.count(first_step))
        return
    lanes = Lanes(samples.windows, len(task.learned_leads), config.training.batch_size)
    for step in itertools.count():  # a resumed run draws the earlier steps again, to find where each lane is
        windows, flip = draw(samples, config, step)
        passes = np.zeros(len(windows), int)
        if not flip & TIME_REVERSAL:
            windows, passes = lanes.advance(windows, np.random.default_rng([config.training.seed, step, _LANES]))
        if step >= first_step:
            yield Draw(windows, flip, passes)


def batches(
    samples: Samples, run: RunManifest, first_step: int, processes: Processes
) -> Generator[tuple[Batch, int], None, None]:
    """This process's share of each step's samples, with their flip, without end. Those on disk are read ahead."""
    config, device = run.config, processes.device
    share = processes.share(config.training.batch_size)

    def load(drawn: Draw) -> tuple[Batch, int]:
        passes = None if drawn.passes is None else drawn.passes[share]
        return samples.batch(drawn.windows[share], device, passes), drawn.flip

    steps = draws(samples, run, first_step)
    if config.training.keep_on_card and samples.keep_on(device):
        yield from map(load, steps)
        return
    if device.type == "cuda":  # a GPU needs several readers, and each must be told which GPU it serves
        pool = ThreadPoolExecutor(_STEPS_AHEAD, initializer=partial(torch.cuda.set_device, device))
    else:
        pool = ThreadPoolExecutor(1)
    with pool:
        yield from Workers(pool, _STEPS_AHEAD).map(load, steps)
