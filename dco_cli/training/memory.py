"""Whether a step fits in a CPU's memory. Past it the system would swap, or kill the process without a word."""

import weakref

import psutil
import torch
from torch import Tensor

from dco_cli.errors import DcoError
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.noise import TRAINING_MEMBERS
from dco_cli.models.query_points import QueryPoints
from dco_cli.models.rollout import rollout
from dco_cli.seeding import seeded
from dco_cli.storage.disk import format_bytes
from dco_cli.training.objective import MOST_QUERIES
from dco_cli.training.samples import Samples

_COPIES = 3  # of each weight, held all through a step: its EMA, the best of those, and at least one moment


def require_step_memory(model: Forecaster, samples: Samples, batch_size: int) -> None:
    """Refuse a step that cannot fit. The figure is a lower bound, so that nothing that could run is refused."""
    least = TRAINING_MEMBERS if model.noise else 1
    first = _kept_bytes(model, samples, least)
    each_further = _kept_bytes(model, samples, 2 * least) - first if batch_size > least else 0
    weights = _COPIES * sum(weight.nbytes for weight in model.parameters())
    needed = first + each_further * (batch_size // least - 1) + weights
    if needed > (available := psutil.virtual_memory().total):
        raise DcoError(
            f"A step of this model needs at least {format_bytes(needed)} of memory, and the machine has "
            f"{format_bytes(available)}. Lower batch_size ({batch_size}) or width in a --config "
            "file, or prepare a coarser scale."
        )


def _kept_bytes(model: Forecaster, samples: Samples, count: int) -> int:
    """What a forward pass would keep for the backward one. It is counted and let go."""
    total, seen = 0, weakref.WeakSet[torch.UntypedStorage]()

    def tally(tensor: Tensor) -> None:
        nonlocal total
        if (storage := tensor.untyped_storage()) not in seen:
            seen.add(storage)
            total += storage.nbytes()

    batch = samples.batch(samples.windows[[0] * count], model.device)
    points = QueryPoints.of(model.queries(*(degrees[:MOST_QUERIES] for degrees in model.task.grid.points())))
    with seeded(0), torch.autograd.graph.saved_tensors_hooks(tally, lambda _: torch.empty(0)):
        next(rollout(model, batch, points, flip=model.north_south_flip if model.spec.averages_flips else None))
    return total
