"""Whether a step fits in a CPU's memory. Past it the system would swap, or kill the process without a word."""

import weakref

import psutil
import torch
from torch import Tensor

from dco_cli.errors import DcoError
from dco_cli.models.forecaster import Forecaster
from dco_cli.seeding import seeded
from dco_cli.storage.disk import format_bytes
from dco_cli.training.samples import Samples

_COPIES = 3  # of each weight, held all through a step: its average, the best of those, and at least one moment


def require_memory(model: Forecaster, samples: Samples, batch_size: int) -> None:
    """The figure is a lower bound, so that nothing that could run is refused."""
    one = _kept_bytes(model, samples, 1)
    each = _kept_bytes(model, samples, 2) - one if batch_size > 1 else 0
    needed = one + each * (batch_size - 1) + _COPIES * sum(weight.nbytes for weight in model.parameters())
    if needed > (held := psutil.virtual_memory().total):
        raise DcoError(
            f"A step of this model needs at least {format_bytes(needed)} of memory, and the machine has "
            f"{format_bytes(held)}. Lower batch_size ({batch_size}) or width ({model.config.width}) in a --config "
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
    with seeded(0), torch.autograd.graph.saved_tensors_hooks(tally, lambda _: torch.empty(0)):
        model(batch.states, model.queries(*model.task.grid.points()), model.mirrored if model.config.mirror else None)
    return total
